//! The SDK's times as ours.

use aws_smithy_types::DateTime;
use jiff::Timestamp;

pub fn from_sdk(time: Option<&DateTime>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::from_nanosecond(time.as_nanos()).ok())
}

pub fn to_sdk(time: Timestamp) -> DateTime {
    DateTime::from_secs(time.as_second())
}
