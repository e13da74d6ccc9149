//! Times as people write and read them.

use std::time::Duration;

pub use headcount_protocol::time::{Friendly, after, apart, since};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use super::redact::quoted;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Reads `90s`, `2m`, `1h 30m` or `14d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    text.trim()
        .to_lowercase()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok())
        .ok_or_else(|| {
            format!("{} is not a duration; write a number with its unit, as in 90s, 2m or 1h30m", quoted(text))
        })
}

/// Reads RFC 3339, RFC 2822, `2027-01-02 10:00:00 UTC` or Unix time from seconds to nanoseconds. No offset means UTC.
pub fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    if let Ok(number) = text.parse::<f64>() {
        // 1e11 of one unit is in the year 5138, and of the next smaller one in 1973.
        let seconds = [1.0, 1e3, 1e6, 1e9].map(|per_second| number / per_second).into_iter().find(|&s| s < 1e11)?;
        return Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok();
    }
    let iso = text.to_uppercase().replace('/', "-").replace(" +", "+").replace(" -", "-");
    let iso = iso.trim_end_matches("UTC").trim_end_matches("GMT").trim_end();
    iso.parse::<Timestamp>()
        .or_else(|_| iso.parse::<DateTime>().and_then(|civil| Offset::UTC.to_timestamp(civil)))
        .or_else(|_| jiff::fmt::rfc2822::parse(text).map(|zoned| zoned.timestamp()))
        .ok()
}

/// Stores a duration as a number of seconds: `#[serde(with = "seconds")]`.
pub mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(span.as_millis() as f64 / 1000.0)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(D::Error::custom)
    }
}
