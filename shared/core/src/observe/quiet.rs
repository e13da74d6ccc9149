//! For how long the queues have shown no job.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::time::since;

/// A queue's counts can take over a minute to settle.
pub(crate) const QUIET_TIME: Duration = Duration::from_secs(120);
const QUIET_READINGS: u32 = 3;

/// An unbroken run of readings with nothing waiting, running or soon due.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Quiet {
    since: Timestamp,
    readings: u32,
}

impl Quiet {
    pub(super) fn extend(run: Option<Self>, now: Timestamp) -> Self {
        let run = run.unwrap_or(Self { since: now, readings: 0 });
        Self { since: run.since.min(now), readings: run.readings.saturating_add(1) }
    }

    pub fn is_long_enough(self, now: Timestamp) -> bool {
        self.readings >= QUIET_READINGS && since(self.since, now) >= QUIET_TIME
    }
}
