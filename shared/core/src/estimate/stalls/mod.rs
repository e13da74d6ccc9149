//! Notices when more workers bring no more work done.
//!
//! A slow job is never evidence: every stall needs a slot that stands free, a launch that came to nothing, or jobs that
//! fail.

mod failures;
mod free_slots;
mod launches;
mod progress;
mod trial;

use std::time::Duration;

use failures::Failures;
use free_slots::FreeSlots;
use jiff::Timestamp;
use launches::Launches;
pub(crate) use progress::{Progress, Stalled};
use serde::{Deserialize, Serialize};
use trial::Trial;

use super::meter::Meter;
use crate::model::time::since;
use crate::model::{Jobs, Stall, is_default};
use crate::observe::Facts;

/// What has been seen over an unbroken time in which jobs wait. All is forgotten when that ends.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct BacklogInterval {
    at: Timestamp,
    waiting: Jobs,
    meter: Meter,
    free_slots: FreeSlots,
    failures: Option<Failures>,
    launches: Launches,
    #[serde(skip_serializing_if = "is_default")]
    trial: Trial,
}

pub(super) fn observe(facts: &Facts, boot_time: Duration, memory: &mut Option<BacklogInterval>) -> Progress {
    let Facts { load, census, .. } = facts;
    // A failed job is hidden for a while before it waits again, which does not end the interval.
    let has_hidden_failures = facts.job_signal.is_reported() && load.running > census.reported_jobs;
    let has_open_question = memory.as_ref().is_some_and(|seen| seen.failures.is_some() || seen.trial.has_suspects());
    let goes_on = load.waiting.any() || has_hidden_failures || (has_open_question && load.running.any());
    if !goes_on {
        *memory = None;
        return Progress::default();
    }
    let begin = || BacklogInterval { at: facts.now, launches: Launches::begin(facts), ..BacklogInterval::default() };
    memory.get_or_insert_with(begin).observe(facts, boot_time)
}

impl BacklogInterval {
    /// Whether growth is stopped for want of any sign of work, which the queue's own rates could give.
    pub fn has_seen_no_work(&self) -> bool {
        self.free_slots.has_seen_no_work()
    }

    pub fn has_dead_workers(&self) -> bool {
        self.trial.dead_workers().any()
    }

    fn observe(&mut self, facts: &Facts, boot_time: Duration) -> Progress {
        let elapsed_s = since(self.at, facts.now).as_secs_f64();
        let fall = self.waiting - facts.load.waiting;
        self.at = facts.now;
        self.waiting = facts.load.waiting;
        let delta = self.meter.read(facts.job_signal, facts.running());
        let starts_per_s = match delta {
            Some(delta) => delta.started / elapsed_s.max(1.0),
            None => (fall.as_f64() / elapsed_s.max(1.0)).max(facts.observation.deletions_per_s(facts.now)),
        };

        let failing = Failures::observe(&mut self.failures, facts, delta, elapsed_s);
        if facts.load.waiting.is_zero() {
            self.free_slots = FreeSlots::default();
            self.launches = Launches::begin(facts);
            self.trial.pause(facts);
            return Progress { stalled: failing, ..Progress::default() };
        }
        self.trial.observe(facts, boot_time, starts_per_s > 0.0);
        let trial_size = self.trial.size();
        let dead_workers = self.trial.dead_workers();
        let Progress { stalled: blocked, work_is_hidden, .. } =
            self.free_slots.observe(facts, boot_time, starts_per_s, elapsed_s, dead_workers);
        let fruitless = self.launches.observe(facts, boot_time, work_is_hidden && starts_per_s > 0.0);

        let stalled = fruitless.or(failing).or(blocked).or_else(|| lack_of_capacity(facts));
        let stalled = stalled.map(|stalled| Stalled { ceiling: stalled.ceiling.max(trial_size), ..stalled });
        Progress { stalled, work_is_hidden, trial_size, dead_workers }
    }
}

fn lack_of_capacity(facts: &Facts) -> Option<Stalled> {
    let missing = facts.desired() - facts.census.live;
    let is_short = missing.any() && facts.fleet.launch_failure.is_some();
    is_short.then(|| Stalled { stall: Stall::NoCapacity { missing }, ceiling: facts.capacity() })
}
