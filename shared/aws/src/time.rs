//! The SDK's times as ours, and the age of what is cached.
#![allow(dead_code, reason = "each feature uses a different part")]

use std::time::Duration;

use aws_smithy_types::DateTime;
use jiff::Timestamp;

pub(crate) fn from_sdk(time: Option<&DateTime>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::from_nanosecond(time.as_nanos()).ok())
}

pub(crate) fn to_sdk(time: Timestamp) -> DateTime {
    DateTime::from_secs(time.as_second())
}

/// The distance either way, so that a clock that was set back does not keep a cache alive.
pub(crate) fn apart(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).unsigned_abs()
}
