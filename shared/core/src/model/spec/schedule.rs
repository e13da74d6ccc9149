//! Another min and max for some hours of the week.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClockTime, Days, Hours, Zone};

/// Another min and max for some hours of the week.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SizeSchedule {
    /// The zone of the periods' times, as in "Europe/London".
    #[serde(default)]
    #[schemars(extend("default" = "UTC"))]
    pub time_zone: Zone,
    /// The first period that matches wins. When none does, the pool's own min and max hold.
    pub periods: Vec<SizePeriod>,
}

/// Hours in which a pool has another min or max.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SizePeriod {
    /// The days on which it starts. The default is every day.
    #[serde(default)]
    pub days: Days,
    /// Local time, as in "9:00". Workers are launched one boot time earlier.
    pub start: ClockTime,
    /// An end that is not after the start is on the next day.
    pub end: ClockTime,
    /// The fewest workers.
    pub min: Option<u32>,
    /// The most workers.
    pub max: Option<u32>,
}

impl From<&SizePeriod> for Hours {
    fn from(period: &SizePeriod) -> Self {
        Self { days: period.days, start: period.start, end: period.end }
    }
}

impl SizePeriod {
    /// The period's (min, max), given the pool's own. A max that the period gives also lowers a min that it inherits.
    pub fn bounds(&self, min: u32, max: u32) -> (u32, u32) {
        let max = self.max.unwrap_or(max);
        (self.min.unwrap_or(min.min(max)), max)
    }
}
