//! Checks a file as a whole, and joins each pool to the profiles and the budget that it names.

use std::collections::BTreeMap;
use std::sync::Arc;

use headcount_core::Workers;
use headcount_core::redact::{quoted, shown};
use headcount_core::spec::*;

use crate::file::{File, PoolTable};
use crate::kinds::{FleetSettings, Kinds};
use crate::pool::Reader;
use crate::{Config, ConfigError, wording};

pub const MAX_POOLS: usize = 20_000;
/// More problems than this are one mistake repeated.
const MAX_PROBLEMS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    User,
    /// A stack stored it, perhaps in a release with fewer checks.
    Stored,
}

pub(crate) fn file<K: Kinds>(file: File, origin: Origin) -> Result<Config<K>, ConfigError> {
    if file.pools.len() > MAX_POOLS {
        let problem = format!("{} pools are too many", file.pools.len());
        return Err(Problem::new(&["pools"], problem, format!("use at most {MAX_POOLS} in one file")).into());
    }
    let mut problems = Problems::default();
    problems.check_interval(file.interval.0);
    if !problems.0.is_empty() {
        // Every pool would say it again.
        return Err(problems.0.into());
    }
    for (name, group) in &file.node_groups {
        problems.within(Step::entry("node_groups", name), |problems| check_node_group(group, problems));
    }
    let profiles = join_profiles(file.profiles, &file.node_groups, &mut problems);
    let budgets = file.budgets.into_iter().map(|(name, budget)| (name, Workers(budget.max))).collect();

    let reader = Reader::<K> {
        queue_kinds: K::queues(),
        fleet_kinds: K::fleets(),
        interval: file.interval.0,
        profiles: &profiles,
    };
    let mut claims = Claims::default();
    let mut pools = BTreeMap::new();
    let mut backends = BTreeMap::new();
    for (name, mut table) in file.pools {
        if origin == Origin::Stored {
            excuse_older_checks(&mut table);
        }
        problems.within(Step::entry("pools", &name), |problems| {
            let (settings, reached_by) = match reader.pool(&name, table, problems) {
                Ok(read) => read,
                Err(problem) => return problems.0.push(problem),
            };
            let fleet = match origin {
                Origin::User => format!("{} {}", settings.fleet.kind, reached_by.fleet.canonical()),
                Origin::Stored => settings.fleet.identity.clone(),
            };
            claims.add(&settings, fleet, &budgets, problems);
            backends.insert(name.clone(), Arc::new(reached_by));
            match settings.check() {
                Ok(pool) => {
                    pools.insert(name.clone(), pool);
                }
                Err(found) => problems.0.extend(found),
            }
        });
    }
    claims.check_budgets(&budgets, &mut problems);

    let mut problems = problems.0;
    if problems.len() > MAX_PROBLEMS {
        let more = problems.split_off(MAX_PROBLEMS).len();
        problems.push(Problem::new(&[], format!("and {more} more"), ""));
    }
    if !problems.is_empty() {
        return Err(ConfigError { problems });
    }
    Ok(Config { interval: file.interval, state: file.state, listen: file.listen, pools, backends, profiles, budgets })
}

fn excuse_older_checks(pool: &mut PoolTable) {
    pool.workers.get_or_insert(WorkerMode::Unknown);
    if let Some(boot_time) = pool.boot_time.filter(|time| time.0 > pool.boot_deadline.0) {
        pool.boot_deadline = Span(2 * boot_time.0);
    }
}

fn check_node_group(group: &NodeGroup, problems: &mut Problems) {
    let settings = &["include", "exclude"];
    if group.include.is_some() && group.exclude.is_some() {
        problems.add(settings, "it has both include and exclude", "keep one");
    }
    if group.selectors().any(|selector| *selector == Selector::default()) {
        problems.add(settings, "an entry is empty", "give it an id, name, tag, zone or instance_type");
    }
}

/// Checks each profile, and gives it the node group that it names.
fn join_profiles(
    profiles: BTreeMap<String, Profile>,
    groups: &BTreeMap<String, NodeGroup>,
    problems: &mut Problems,
) -> BTreeMap<String, Arc<Profile>> {
    let mut joined = BTreeMap::new();
    for (name, mut profile) in profiles {
        problems.within(Step::entry("profiles", &name), |problems| {
            problems.unless_in_range("weight", profile.weight, 1, MAX_WEIGHT);
            problems.check_period_count(profile.periods.len());
            let Some(group) = &profile.node_group else { return };
            profile.group = groups.get(group).cloned();
            if profile.group.is_none() {
                problems.0.push(wording::undefined("node_group", group, "node_groups"));
            }
        });
        joined.insert(name, Arc::new(profile));
    }
    joined
}

/// What the pools so far have taken for themselves.
#[derive(Default)]
struct Claims {
    /// The pool that steers each fleet.
    fleets: BTreeMap<String, String>,
    /// The pool that uses each profile with a cap on all its workers together.
    capped_profiles: BTreeMap<Arc<str>, String>,
    /// The sum of the mins in each budget.
    mins: BTreeMap<String, Workers>,
}

impl Claims {
    /// Two pools with the same `fleet` text steer one fleet.
    fn add(
        &mut self,
        pool: &PoolSettings,
        fleet: String,
        budgets: &BTreeMap<String, Workers>,
        problems: &mut Problems,
    ) {
        if let Some(other) = self.fleets.insert(fleet, pool.name.clone()) {
            let problem = format!("pool {} also steers the fleet {}", quoted(&other), shown(&pool.fleet.identity));
            problems.add(&["fleet"], problem, "put their queues in one pool");
        }
        for lane in &pool.lanes {
            if !lane.profile.as_ref().is_some_and(|profile| profile.has_cluster_cap()) {
                continue;
            }
            if let Some(other) = self.capped_profiles.insert(Arc::clone(&lane.name), pool.name.clone()) {
                let problem = format!(
                    "pool {} also uses profile {}, whose max_cluster_threads is kept within one pool",
                    quoted(&other),
                    quoted(&lane.name)
                );
                problems.add(&["queues"], problem, "give each pool its own profile");
            }
        }
        match &pool.budget {
            Some(budget) if budgets.contains_key(budget) => *self.mins.entry(budget.clone()).or_default() += pool.min,
            Some(budget) => problems.0.push(wording::undefined("budget", budget, "budgets")),
            None => {}
        }
    }

    fn check_budgets(&self, budgets: &BTreeMap<String, Workers>, problems: &mut Problems) {
        for (name, mins) in &self.mins {
            let max = budgets[name];
            if *mins > max {
                let problem = format!("its pools' mins add up to {}, over max ({})", mins.0, max.0);
                let problem = Problem::new(&["max"], problem, "lower them or raise max");
                problems.0.push(problem.within(Step::entry("budgets", name)));
            }
        }
    }
}
