//! Guards against a clock that is set back or jumps ahead.

use std::time::Duration;

use headcount_protocol::SETTLE_TIME;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::{apart, since};
use super::units::Workers;

/// Another machine's time that is this near to ours is from a clock that is about right.
pub(crate) const NEAR: Duration = Duration::from_secs(60);
/// Two scalers' clocks may differ by this much without either being wrong.
const SKEW: Duration = Duration::from_secs(5);
/// A longer gap between ticks may be an outage or a jump of the clock, and nothing tells which.
const LONGEST_GAP: Duration = Duration::from_secs(600);

/// A stored time in the future was written by a wrong clock. It counts from now.
#[inline]
pub(crate) fn no_later_than(stored: &mut Option<Timestamp>, now: Timestamp) {
    *stored = stored.map(|at| at.min(now));
}

/// For how long something has been true. `start` holds the first reading at which it was, and is kept up to date.
#[inline]
pub(crate) fn true_for(start: &mut Option<Timestamp>, is_true: bool, now: Timestamp) -> Option<Duration> {
    *start = is_true.then(|| start.map_or(now, |start| start.min(now)));
    start.map(|start| since(start, now))
}

/// A time from one tick to the next that cannot be taken at face value.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Jump {
    from: Timestamp,
    to: Timestamp,
}

impl Jump {
    pub fn between(from: Timestamp, to: Timestamp, interval: Duration) -> Option<Self> {
        let went_back = since(to, from) > SKEW;
        let went_far_ahead = since(from, to) > LONGEST_GAP.max(2 * interval);
        (went_back || went_far_ahead).then_some(Self { from, to })
    }

    /// Whether every call from before it has landed by now.
    pub fn is_over(self, now: Timestamp) -> bool {
        apart(self.to, now) >= SETTLE_TIME
    }
}

/// Whether a call that was sent at `sent` may still land. A jump of the clock may have taken no time at all.
#[inline]
pub(crate) fn may_land(sent: Timestamp, jump: Option<Jump>, now: Timestamp) -> bool {
    apart(sent, now) < SETTLE_TIME || jump.is_some_and(|jump| apart(sent, jump.from) < SETTLE_TIME)
}

/// A size, and when it was asked for, needed or refused.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct SizeAt {
    pub at: Timestamp,
    pub size: Workers,
}

impl SizeAt {
    pub fn if_within(self, span: Duration, now: Timestamp) -> Option<Workers> {
        (apart(self.at, now) < span).then_some(self.size)
    }
}
