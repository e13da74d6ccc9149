//! Guards against a clock that is set back or jumps ahead.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::handshake::SETTLE_TIME;
use crate::time::since;

/// Two scalers' clocks may differ by this much without either being wrong.
const SKEW: Duration = Duration::from_secs(5);
/// A longer gap between ticks may be an outage or a jump of the clock, and nothing tells which.
const LONGEST_GAP: Duration = Duration::from_secs(600);

/// The time between two instants, whichever is first.
#[inline]
pub(crate) fn apart(one: Timestamp, other: Timestamp) -> Duration {
    one.duration_since(other).unsigned_abs()
}

/// A stored time in the future was written by a wrong clock. It counts from now.
#[inline]
pub(crate) fn no_later_than(stored: &mut Option<Timestamp>, now: Timestamp) {
    *stored = stored.map(|at| at.min(now));
}

/// Whether the time from one tick to the next cannot be taken at face value.
pub(crate) fn has_stepped(last: Timestamp, now: Timestamp, interval: Duration) -> bool {
    since(now, last) > SKEW || since(last, now) > LONGEST_GAP.max(2 * interval)
}

/// When the clock last stepped, for as long as that matters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Steps(Option<Timestamp>);

impl Steps {
    pub fn observe(&mut self, last_tick: Option<Timestamp>, now: Timestamp, interval: Duration) {
        // Two long gaps running are a slow schedule, under which calls must still settle.
        let is_slow = self.0.is_some_and(|at| Some(at) == last_tick && at < now);
        if last_tick.is_some_and(|last| has_stepped(last, now, interval)) && !is_slow {
            self.0 = Some(now);
        }
        self.0.take_if(|at| apart(*at, now) >= SETTLE_TIME);
    }

    /// Whether a call that was sent at `sent` may still land. After a step, any may.
    #[inline]
    pub fn may_land(self, sent: Timestamp, now: Timestamp) -> bool {
        self.0.is_some() || apart(sent, now) < SETTLE_TIME
    }
}
