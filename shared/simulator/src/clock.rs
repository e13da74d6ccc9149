//! Virtual time. It is whole nanoseconds, so that sums are exact and events at one instant compare equal.

use std::time::Duration;

/// An instant since the replay began, or a span.
pub(crate) type Nanos = u64;

pub(crate) const SECOND: Nanos = 1_000_000_000;
pub(crate) const MINUTE: Nanos = 60 * SECOND;
pub(crate) const HOUR: Nanos = 60 * MINUTE;
pub(crate) const DAY: Nanos = 24 * HOUR;
pub(crate) const NEVER: Nanos = Nanos::MAX;

pub(crate) fn from_seconds(seconds: f64) -> Nanos {
    (seconds * 1e9).round() as Nanos
}

pub(crate) fn from_duration(span: Duration) -> Nanos {
    span.as_nanos().try_into().unwrap_or(NEVER)
}

pub(crate) fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}
