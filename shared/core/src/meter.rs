//! Turns agents' running totals into what happened since the last tick.

use headcount_protocol::Tally;
use serde::{Deserialize, Serialize};

/// A tally's counts as they were last read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meter(Option<[u64; 5]>);

/// What a tally gained between two readings.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Gain {
    pub started: f64,
    pub completed: f64,
    pub failed: f64,
    pub busy_s: f64,
    pub waited_s: f64,
}

impl Meter {
    /// `None` unless both this reading and the last are known, and the totals have not begun anew.
    pub fn read(&mut self, tally: Option<&Tally>) -> Option<Gain> {
        let now = tally.map(|tally| [tally.started, tally.completed, tally.failed, tally.busy_ms, tally.waited_ms]);
        let (before, now) = std::mem::replace(&mut self.0, now).zip(now)?;
        let gain = |index: usize| Some(now[index].checked_sub(before[index])? as f64);
        let (busy_s, waited_s) = (gain(3)? / 1000.0, gain(4)? / 1000.0);
        Some(Gain { started: gain(0)?, completed: gain(1)?, failed: gain(2)?, busy_s, waited_s })
    }
}
