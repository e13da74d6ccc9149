//! Guards against a clock that is set back or jumps ahead.

use std::time::Duration;

use headcount_protocol::SETTLE_TIME;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::time::{apart, since};

/// Two scalers' clocks may differ by this much without either being wrong.
const SKEW: Duration = Duration::from_secs(5);
/// A longer gap between ticks may be an outage or a jump of the clock, and nothing tells which.
const LONGEST_GAP: Duration = Duration::from_secs(600);

/// A stored time in the future was written by a wrong clock. It counts from now.
#[inline]
pub(crate) fn no_later_than(stored: &mut Option<Timestamp>, now: Timestamp) {
    *stored = stored.map(|at| at.min(now));
}

/// Whether the time from one tick to the next cannot be taken at face value.
pub(crate) fn has_stepped(last: Timestamp, now: Timestamp, interval: Duration) -> bool {
    since(now, last) > SKEW || since(last, now) > LONGEST_GAP.max(2 * interval)
}

/// The clock's last step, for as long as a call from before it may still land.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Steps(Option<Step>);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Step {
    from: Timestamp,
    to: Timestamp,
}

impl Steps {
    pub fn observe(&mut self, last_tick: Option<Timestamp>, now: Timestamp, interval: Duration) {
        if let Some(from) = last_tick.filter(|&last| has_stepped(last, now, interval)) {
            self.0 = Some(Step { from, to: now });
        }
        self.0.take_if(|step| apart(step.to, now) >= SETTLE_TIME);
    }

    /// Whether a call that was sent at `sent` may still land. A step of the clock may have taken no time at all.
    #[inline]
    pub fn may_land(self, sent: Timestamp, now: Timestamp) -> bool {
        apart(sent, now) < SETTLE_TIME || self.0.is_some_and(|step| apart(sent, step.from) < SETTLE_TIME)
    }
}
