//! What each rule needs of the stages, so that none of them has to ask which rule it has.

use std::time::Duration;

use super::observation::QueueExtras;
use super::spec::{ItemAge, Pool, Rule, WaitTarget, WorkerMode};

const USUAL_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RuleTraits<'a> {
    /// It reads the jobs' age, and this says how sampled messages become one.
    pub age: Option<&'a ItemAge>,
    /// It needs to know how many jobs have waited this long.
    pub max_wait: Option<Duration>,
    /// It needs arrivals, job times and waits, measured against this target.
    pub traffic: Option<&'a WaitTarget>,
    /// How long nothing may run beside waiting jobs before the workers are suspected to be dead.
    pub patience: Option<Duration>,
    /// It names a size, and so asks for no more while launches fail.
    pub names_a_size: bool,
    /// A step policy can apply it in the scaler's place.
    pub suits_step_policy: bool,
    /// It has weighed what keeping a worker is worth, so its surplus need not wait.
    pub times_releases: bool,
}

impl<'a> RuleTraits<'a> {
    #[inline]
    pub fn of(rule: &'a Rule) -> Self {
        let usual = Self { patience: Some(USUAL_PATIENCE), ..Self::default() };
        match rule {
            Rule::QueueSize(rule) => {
                let max_wait = rule.max_wait.0.map(|span| span.0);
                Self { max_wait, patience: max_wait, names_a_size: true, ..usual }
            }
            Rule::ItemAge(rule) => {
                Self { age: Some(rule), patience: Some(USUAL_PATIENCE + rule.max_age.0 + rule.calm_time.0), ..usual }
            }
            Rule::Steps(_) => Self { suits_step_policy: true, ..usual },
            Rule::Ratios(_) => Self { names_a_size: true, ..usual },
            Rule::AddRemove(_) => usual,
            Rule::WaitTarget(rule) => {
                let patience = Some(USUAL_PATIENCE.max(rule.wait.0));
                Self { traffic: Some(rule), patience, times_releases: true, ..usual }
            }
        }
    }
}

impl QueueExtras {
    /// What the pool uses at every tick.
    pub fn for_pool(pool: &Pool) -> Self {
        let rule = RuleTraits::of(&pool.rule);
        let times_jobs = pool.workers == WorkerMode::Graceful;
        Self {
            age: rule.age.is_some() || times_jobs,
            running_age: times_jobs,
            rates: times_jobs || (rule.traffic.is_some() && !pool.has_agents()),
            sample: rule.age.is_some_and(ItemAge::samples),
        }
    }
}
