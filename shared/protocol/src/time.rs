//! Arithmetic on instants that come from different clocks.

use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// The time from `then` to `now`; zero if another machine's clock put `then` in the future.
#[inline]
pub fn since(then: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(then)).unwrap_or_default()
}

/// The time between two instants, whichever is first, so that a clock that was set back keeps nothing fresh.
#[inline]
pub fn apart(one: Timestamp, other: Timestamp) -> Duration {
    one.duration_since(other).unsigned_abs()
}

/// `span` after `start`, or the end of time.
#[inline]
pub fn after(start: Timestamp, span: Duration) -> Timestamp {
    start.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Prints a duration to the second, as in `1h 30m`.
#[derive(Debug, Clone, Copy)]
pub struct Friendly(pub Duration);

impl fmt::Display for Friendly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = if self.0.as_secs() == 0 { self.0 } else { Duration::from_secs(self.0.as_secs()) };
        write!(f, "{:#}", SignedDuration::try_from(whole).unwrap_or(SignedDuration::MAX))
    }
}
