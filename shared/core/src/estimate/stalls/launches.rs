//! Launches that end with no work done.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::{COUNTS_SETTLE, Stalled};
use crate::model::time::since;
use crate::model::{Jobs, Stall, Workers};
use crate::observe::{Facts, IdleProof, Records};

const FRUITLESS_LAUNCHES: u32 = 3;

/// The launches since a new worker last showed that it can work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Launches {
    since: Timestamp,
    running_then: Jobs,
    counted_to: Timestamp,
    count: u32,
}

impl Launches {
    /// A launch that this tick asks for may bear this tick's time.
    pub fn begin(facts: &Facts) -> Self {
        let since = facts.now.checked_sub(Duration::from_nanos(1)).unwrap_or(facts.now);
        Self { since, running_then: facts.running(), counted_to: since, count: 0 }
    }

    pub fn observe(&mut self, facts: &Facts, boot_time: Duration, hidden_work_starts: bool) -> Option<Stalled> {
        self.since = self.since.min(facts.now);
        let counted_to = self.counted_to;
        let more_are_running = !facts.job_signal.is_reported() && facts.running() > self.running_then;
        let mut any_works = hidden_work_starts || more_are_running;
        let mut may_yet_work = 0;
        for worker in &facts.fleet.workers {
            let Some(launched) = worker.launched.filter(|&at| at > self.since) else { continue };
            self.count = self.count.saturating_add(u32::from(launched > counted_to));
            self.counted_to = self.counted_to.max(launched);
            let age = since(launched, facts.now);
            if let Some(report) = &worker.agent.report {
                any_works |= report.tally.started > 0 || report.busy > Some(0);
                // A guard cannot say that its worker has had a job. That it has stayed up has to do.
                any_works |= facts.idle_proof == IdleProof::StopSignal && age > boot_time + COUNTS_SETTLE;
            }
            // One that is up and gets no job is a free slot, not a failed launch.
            let is_up = facts.records != Records::Read || worker.agent.report.is_some();
            may_yet_work += u32::from(worker.is_live() && (is_up || age <= facts.pool.boot_deadline));
        }
        if any_works {
            *self = Self::begin(facts);
        }
        let launches = self.count.saturating_sub(may_yet_work);
        // One worker beyond those at work keeps trying, so that a mended image is noticed.
        let ceiling = facts.workers_for(facts.running()) + Workers::ONE;
        (launches >= FRUITLESS_LAUNCHES).then_some(Stalled { stall: Stall::LaunchesEnd { launches }, ceiling })
    }
}
