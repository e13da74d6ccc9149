//! Settings that are valid but will not do what they seem to.

use headcount_core::redact::quoted;
use headcount_core::spec::*;
use headcount_core::time::MINUTE;

use crate::{Config, Kinds};

impl<K: Kinds> Config<K> {
    /// Settings that are valid, but will not do what they seem to.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Problems::default();
        for (name, profile) in &self.profiles {
            if let Some(why) = profile.never_opens() {
                let problem = format!("profile {} never opens: {}", quoted(name), why.problem);
                warnings.0.push(Problem { problem, ..why });
            }
            warnings
                .within(Step::entry("profiles", name), |warnings| hidden(hidden_periods(&profile.periods), warnings));
        }
        for (name, pool) in &self.pools {
            warnings.within(Step::entry("pools", name), |warnings| of_pool(pool, warnings));
        }
        warnings.0
    }
}

fn hidden(periods: Vec<usize>, warnings: &mut Problems) {
    for index in periods {
        let problem = format!("period {} is hidden by earlier ones, as the first match wins", index + 1);
        warnings.add(&["periods"], problem, "move it up or remove it");
    }
}

fn of_pool(pool: &Pool, warnings: &mut Problems) {
    if let Rule::ItemAge(rule) = &pool.rule {
        of_sampling(rule, &pool.queues, warnings);
    }
    if pool.has_profiles() && !matches!(pool.workers, WorkerMode::Agent | WorkerMode::Interruptible) {
        warnings.add(
            &["workers"],
            "when its profile closes no workers are added, but those that exist go on taking jobs until the queue is \
             empty",
            "set workers = \"agent\" to stop them",
        );
    }
    if pool.release == Release::Minute55 && pool.interval > 2 * MINUTE {
        warnings.add(&["release"], "an interval of over 2m can miss the release window at minute 55", "shorten it");
    }
    match &pool.schedule {
        Some(schedule) => {
            warnings.within(Step::key("schedule"), |warnings| hidden(hidden_periods(&schedule.periods), warnings));
        }
        None if pool.max.is_zero() => warnings.add(&["max"], "max is 0, so no job will run", "raise max"),
        None => {}
    }
}

fn of_sampling(rule: &ItemAge, queues: &[QueueSpec], warnings: &mut Problems) {
    if rule.samples() {
        for queue in queues.iter().filter(|queue| !queue.abilities.can_be_sampled) {
            let name = quoted(&queue.name);
            let problem =
                format!("sample, algorithm and regexp have no effect on queue {name}, which cannot be sampled");
            warnings.add(&["rule"], problem, "remove them");
        }
    } else if rule.algorithm.is_some() {
        warnings.add(&["rule"], "algorithm has no effect, as no messages are read", "set sample = true or remove it");
    }
}
