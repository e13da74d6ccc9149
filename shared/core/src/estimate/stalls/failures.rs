//! Jobs that all fail.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::{COUNTS_SETTLE, Stalled};
use crate::estimate::meter::Delta;
use crate::model::ewma::Ewma;
use crate::model::time::since;
use crate::model::{Jobs, Stall, Workers};
use crate::observe::Facts;

const FEWEST_FAILURES: f64 = 5.0;

/// The jobs that have failed since the last one completed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Failures {
    since: Timestamp,
    jobs: Ewma,
    /// The run time of the failed jobs, less half that of all jobs.
    excess_s: Ewma,
    held_at: Option<Workers>,
}

impl Failures {
    pub fn observe(streak: &mut Option<Self>, facts: &Facts, delta: Option<Delta>, elapsed_s: f64) -> Option<Stalled> {
        match delta {
            Some(delta) if delta.completed > 0.0 => *streak = None,
            Some(delta) if delta.failed > 0.0 || streak.is_some() => {
                let streak = streak.get_or_insert(Self { since: facts.now, ..Self::default() });
                streak.jobs.add(delta.failed);
                // A message that keeps failing beside slow, healthy jobs takes little of the workers' time.
                streak.excess_s.add(delta.busy_s - facts.census.reported_jobs.as_f64() * elapsed_s / 2.0);
            }
            _ => {}
        }
        let streak = streak.as_mut()?;
        streak.since = streak.since.min(facts.now);
        let all_fail = streak.jobs.get() >= FEWEST_FAILURES
            && streak.excess_s.get() >= 0.0
            && since(streak.since, facts.now) >= COUNTS_SETTLE / 2;
        streak.held_at = all_fail.then(|| streak.held_at.unwrap_or(facts.capacity().max(Workers::ONE)));
        Some(Stalled { stall: Stall::JobsFail { failed: Jobs(streak.jobs.get() as u64) }, ceiling: streak.held_at? })
    }
}
