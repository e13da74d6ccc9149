//! Turns running totals and per-minute figures into what happened since the last tick.

use std::time::Duration;

use headcount_protocol::Tally;
use serde::{Deserialize, Serialize};

use crate::model::time::since;
use crate::observe::Facts;

/// A queue's per-minute figures that are older than this say nothing of the present.
const RATES_GOOD_FOR: Duration = Duration::from_secs(600);

/// The agents' totals as they were last read, in the order of [`Delta`]'s fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Meter(Option<[u64; 5]>);

/// What the totals gained between two readings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Delta {
    pub started: f64,
    pub completed: f64,
    pub failed: f64,
    pub busy_s: f64,
    pub waited_s: f64,
}

impl Meter {
    /// `None` unless both this reading and the last are known, and the totals have not begun anew.
    pub fn read(&mut self, tally: Option<&Tally>) -> Option<Delta> {
        let before = self.0;
        self.0 = tally.map(|tally| [tally.started, tally.completed, tally.failed, tally.busy_ms, tally.waited_ms]);
        let (before, now) = before.zip(self.0)?;
        let gain = |index: usize| Some(now[index].checked_sub(before[index])? as f64);
        Some(Delta {
            started: gain(0)?,
            completed: gain(1)?,
            failed: gain(2)?,
            busy_s: gain(3)? / 1000.0,
            waited_s: gain(4)? / 1000.0,
        })
    }
}

/// In the latest minute that each queue has figures for.
pub(super) fn deletions_per_s(facts: &Facts) -> f64 {
    let latest = facts.queues().filter_map(|queue| queue.rates.last());
    latest.filter(|minute| since(minute.start, facts.now) < RATES_GOOD_FOR).map(|minute| minute.deleted / 60.0).sum()
}
