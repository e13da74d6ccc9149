//! Days, times of day and time zones, as people write them.

use std::fmt;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values::as_text;

const DAY_NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Days of the week, as in ["mon", "Tuesday"], "mon-fri", "weekdays", "weekends" or "daily".
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(with = "OneOrMore")]
pub struct Days(u8);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected days, as in [\"mon\", \"tue\"] or \"mon-fri\"")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl Default for Days {
    fn default() -> Self {
        Self(0b111_1111)
    }
}

impl Days {
    /// Monday is 0.
    pub fn contains(self, day: u32) -> bool {
        self.0 >> (day % 7) & 1 == 1
    }

    fn parse(text: &str) -> Option<u8> {
        let day = |name: &str| {
            let name = name.trim().trim_end_matches('.');
            let stem = name.strip_suffix('s').filter(|stem| stem.len() >= 3).unwrap_or(name);
            DAY_NAMES.iter().position(|full| stem.len() >= 2 && full.starts_with(stem))
        };
        let (first, last) = match text.trim().to_lowercase().as_str() {
            "daily" | "all" | "every day" | "everyday" => (0, 6),
            "weekday" | "weekdays" => (0, 4),
            "weekend" | "weekends" => (5, 6),
            text => match text.split_once(['-', '–']).or_else(|| text.split_once(" to ")) {
                Some((first, last)) => (day(first)?, day(last)?),
                None => (day(text)?, day(text)?),
            },
        };
        // A range may wrap around the week's end, as in "fri-mon".
        let last = if last < first { last + 7 } else { last };
        Some((first..=last).map(|day| 1 << (day % 7)).sum())
    }
}

impl<'de> Deserialize<'de> for Days {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let texts = match OneOrMore::deserialize(from)? {
            OneOrMore::One(text) => vec![text],
            OneOrMore::More(texts) => texts,
        };
        let mut days = 0;
        for text in texts.iter().flat_map(|text| text.split(',')) {
            days |= Self::parse(text).ok_or_else(|| {
                D::Error::custom(format!("{text:?} is not a day; write it as in \"mon\", \"Monday\" or \"mon-fri\""))
            })?;
        }
        if days == 0 {
            return Err(D::Error::custom("the list of days is empty; name some, or leave it out for every day"));
        }
        Ok(Self(days))
    }
}

/// A time of day, from "0:00" to "24:00".
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct ClockTime {
    pub minutes: u32,
}

impl ClockTime {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        let (digits, half) = match (text.strip_suffix("am"), text.strip_suffix("pm")) {
            (Some(digits), _) => (digits, Some(0)),
            (_, Some(digits)) => (digits, Some(12)),
            _ => (text.as_str(), None),
        };
        let (hour, minute) = match digits.trim().split(':').collect::<Vec<_>>()[..] {
            [hour] if half.is_some() => (hour, "00"),
            [hour, minute] | [hour, minute, "00"] if minute.len() == 2 => (hour, minute),
            _ => return None,
        };
        let hour = u32::from(hour.parse::<u8>().ok()?);
        let minute = u32::from(minute.parse::<u8>().ok()?);
        let hour = match half {
            Some(half) if (1..=12).contains(&hour) => hour % 12 + half,
            Some(_) => return None,
            None => hour,
        };
        let minutes = hour * 60 + minute;
        (minute < 60 && minutes <= 24 * 60).then_some(Self { minutes })
    }
}

impl<'de> Deserialize<'de> for ClockTime {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = as_text(from)?;
        Self::parse(&text).ok_or_else(|| {
            D::Error::custom(format!("{text:?} is not a time of day; write it as in \"9:00\", \"22:30\" or \"24:00\""))
        })
    }
}

impl fmt::Display for ClockTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.minutes / 60, self.minutes % 60)
    }
}

/// An IANA time zone, as in "Europe/London". The zone data is built in.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let zone = TimeZone::get(&name.trim().replace(' ', "_")).ok().filter(|zone| zone.iana_name().is_some());
        zone.map(Self).ok_or_else(|| format!("{name:?} is not a time zone; use an IANA name such as \"Europe/London\""))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}
