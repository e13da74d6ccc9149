//! The settings of node groups, profiles and scheduled sizes.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::number;
use crate::profiles::{ClockTime, Days, Hours, Zone};

/// A named set of workers.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeGroup {
    /// A disabled group processes nothing.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// Only these workers.
    pub include: Option<Vec<Selector>>,
    /// All workers but these, so that new ones join on their own.
    pub exclude: Option<Vec<Selector>>,
}

fn yes() -> bool {
    true
}

/// Picks the workers that match every key given.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    /// A worker's id.
    pub id: Option<String>,
    /// A pattern for its name, with * and ?.
    pub name: Option<String>,
    /// "key=value", or "key" for any value.
    pub tag: Option<String>,
    /// Its availability zone.
    pub zone: Option<String>,
    /// Its instance type.
    pub instance_type: Option<String>,
}

/// When, on which workers and with how many slots a queue may be processed.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// The workers that may process it. The default is every worker.
    pub node_group: Option<String>,
    /// The zone of the periods' times, as in "Europe/London".
    #[serde(default)]
    #[schemars(extend("default" = "UTC"))]
    pub time_zone: Zone,
    /// The first period that matches wins. When none does, the profile is closed.
    #[serde(default)]
    pub periods: Vec<Period>,
    /// Its share of a pool's slots beside the other profiles.
    #[serde(default = "number::<1>")]
    pub weight: u32,

    /// The group that `node_group` names.
    #[serde(skip)]
    pub group: Option<NodeGroup>,
}

/// Hours in which a profile is open.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// The days on which it starts. The default is every day.
    #[serde(default)]
    pub days: Days,
    /// Local time, as in "9:00".
    pub start: ClockTime,
    /// An end that is not after the start is on the next day.
    pub end: ClockTime,
    /// The most jobs at once on one worker.
    pub max_node_threads: Option<u32>,
    /// The most jobs at once on all workers together.
    pub max_cluster_threads: Option<u32>,
}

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

impl From<&Period> for Hours {
    fn from(period: &Period) -> Self {
        Self { days: period.days, start: period.start, end: period.end }
    }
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
