//! Settings that are valid but will not do what they seem to.

use super::*;
use crate::profiles::hidden_periods;

impl Config {
    /// One sentence for each, with its fix.
    pub fn warnings(&self) -> Vec<String> {
        let mut all = Vec::new();
        for (name, profile) in &self.profiles {
            if let Some(why) = profile.never_opens() {
                all.push(format!("profile {name:?} never opens: {why}"));
            }
            all.extend(hidden(&format!("profile {name:?}"), hidden_periods(&profile.periods)));
        }
        for (name, pool) in &self.pools {
            all.extend(pool_warnings(pool).into_iter().map(|warning| format!("pool {name:?}: {warning}")));
            if let Some(schedule) = &pool.schedule {
                all.extend(hidden(&format!("pool {name:?}: schedule"), hidden_periods(&schedule.periods)));
            }
        }
        all
    }
}

fn hidden(place: &str, periods: Vec<usize>) -> impl Iterator<Item = String> {
    periods.into_iter().map(move |index| {
        format!(
            "{place}: period {} is hidden by earlier ones, as the first match wins; move it up or remove it",
            index + 1
        )
    })
}

fn pool_warnings(pool: &Pool) -> Vec<String> {
    let mut all = Vec::new();
    if let Rule::ItemAge(rule) = &pool.rule {
        if rule.algorithm.is_some() && !rule.samples() {
            all.push("algorithm has no effect, as no messages are read; set sample = true or remove it".to_owned());
        }
        let unread = pool.queues.iter().filter(|queue| {
            rule.samples() && (!matches!(queue.source, QueueSource::Sqs(_)) || queue.source.name().ends_with(".fifo"))
        });
        all.extend(unread.map(|queue| {
            format!(
                "sample, algorithm and regexp have no effect on queue {:?}, as only standard SQS queues are sampled; \
                 remove them",
                queue.source.name()
            )
        }));
    }
    if pool.has_profiles() && matches!(pool.workers, WorkerMode::Unknown | WorkerMode::SelfProtecting) {
        all.push(
            "when its profile closes no workers are added, but those that exist go on taking jobs until the queue is \
             empty; set workers = \"agent\" to stop them"
                .to_owned(),
        );
    }
    if pool.release() == Release::Minute55 && pool.interval > 2 * crate::time::MINUTE {
        all.push("an interval of over 2m can miss the release window at minute 55; shorten it".to_owned());
    }
    if pool.max == 0 && pool.schedule.is_none() {
        all.push("max is 0, so no job will run; raise max".to_owned());
    }
    all
}
