//! The second stage: learns from this tick's facts and earlier ones what no single reading shows.
//!
//! The boot time and stalls are estimated for every pool. The rest costs state, so only for a rule that reads it.

mod backlog;
mod boot;
mod meter;
mod overdue;
mod stalls;
#[cfg(test)]
mod tests;
mod traffic;

use std::time::Duration;

pub(crate) use backlog::Cohort;
use boot::BootTime;
use jiff::Timestamp;
use overdue::Overdue;
use serde::{Deserialize, Serialize};
use stalls::BacklogInterval;
pub(crate) use stalls::{Progress, Stalled};
use traffic::TrafficMemory;
pub(crate) use traffic::{ALLOWED_LATE, Flow, Timing, Traffic};

use crate::model::spec::Pool;
use crate::model::{Jobs, RuleTraits, is_default};
use crate::observe::Facts;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EstimateMemory {
    #[serde(skip_serializing_if = "is_default")]
    boot: BootTime,
    #[serde(skip_serializing_if = "is_default")]
    stalls: Option<BacklogInterval>,
    #[serde(skip_serializing_if = "is_default")]
    overdue: Option<Overdue>,
    #[serde(skip_serializing_if = "is_default")]
    traffic: TrafficMemory,
}

#[derive(Default)]
pub(crate) struct Estimates {
    /// From a launch to the first job.
    pub boot_time: Duration,
    pub progress: Progress,
    /// Workers that are older than the last one launched have been found to take no jobs.
    pub has_dead_workers: bool,
    /// The jobs that have waited for the rule's `max_wait`.
    pub overdue: Jobs,
    pub traffic: Option<Traffic>,
}

pub(crate) fn estimate(facts: &Facts, memory: &mut EstimateMemory) -> Estimates {
    memory.boot.learn(facts);
    let boot_time = memory.boot_time(facts.pool);
    if facts.found_guards {
        memory.traffic.forget_job_times();
    }
    let mut estimates = Estimates { boot_time, ..Estimates::default() };
    // A fleet that is left alone does not follow its queue, so it teaches nothing of what it could do.
    if facts.hands_off.is_none() && !facts.is_blind() {
        estimates.progress = stalls::observe(facts, boot_time, &mut memory.stalls);
        let work_is_hidden = estimates.progress.work_is_hidden;
        estimates.overdue = overdue::observe(facts, work_is_hidden, &mut memory.overdue);
        if let Some(target) = facts.rule.traffic {
            estimates.traffic = Some(memory.traffic.observe(target, facts, boot_time, work_is_hidden));
        }
    }
    estimates.has_dead_workers = memory.stalls.as_ref().is_some_and(BacklogInterval::has_dead_workers);
    estimates
}

impl EstimateMemory {
    /// The time after their launch by which most workers take jobs.
    pub fn boot_time(&self, pool: &Pool) -> Duration {
        self.boot.estimate().unwrap_or(pool.boot_time)
    }

    /// Whether the queues' own rates and ages would settle a doubt. `is_reported`: agents count the jobs.
    pub(crate) fn needs_queue_figures(&self, rule: RuleTraits, is_reported: bool, now: Timestamp) -> bool {
        let has_seen_no_work = self.stalls.as_ref().is_some_and(BacklogInterval::has_seen_no_work);
        let may_be_overdue = match (&self.overdue, rule.max_wait) {
            (Some(overdue), Some(max_wait)) => overdue.may_show(max_wait, now),
            _ => false,
        };
        may_be_overdue || (has_seen_no_work && !is_reported)
    }
}
