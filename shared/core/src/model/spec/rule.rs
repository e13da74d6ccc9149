//! The settings of each rule.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::values::{Bands, Pattern, Span, as_text, number};

/// How many workers a pool wants.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(tag = "kind")]
pub enum Rule {
    /// One worker for so many waiting jobs, and more for jobs that have waited long.
    QueueSize(QueueSize),
    /// More workers when jobs have waited too long.
    ItemAge(ItemAge),
    /// More workers, in steps, while jobs wait.
    Steps(Steps),
    /// A fixed number of workers for each band of waiting plus running jobs.
    Ratios(Ratios),
    /// One more or one fewer, to hold the queue at a length.
    AddRemove(AddRemove),
    /// The fewest idle workers that start 95% of jobs within a wait.
    WaitTarget(WaitTarget),
}

impl Default for Rule {
    fn default() -> Self {
        Self::QueueSize(QueueSize { items_per_instance: 10, max_wait: MaxWait::default(), count_running: false })
    }
}

impl Rule {
    pub const KINDS: [&str; 6] = ["queue-size", "item-age", "steps", "ratios", "add-remove", "wait-target"];

    pub fn kind(&self) -> &'static str {
        match self {
            Self::QueueSize(_) => "queue-size",
            Self::ItemAge(_) => "item-age",
            Self::Steps(_) => "steps",
            Self::Ratios(_) => "ratios",
            Self::AddRemove(_) => "add-remove",
            Self::WaitTarget(_) => "wait-target",
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueSize {
    /// Waiting jobs for each worker.
    #[serde(default = "number::<10>")]
    pub items_per_instance: u32,
    /// Jobs that have waited this long with no slot free get workers of their own; or "off".
    #[serde(default)]
    pub max_wait: MaxWait,
    /// Divide the waiting plus the running jobs, as KEDA does.
    #[serde(default)]
    pub count_running: bool,
}

/// A duration with its unit, as in "5m", or "off".
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct MaxWait(pub Option<Span>);

impl Default for MaxWait {
    fn default() -> Self {
        Self(Some(Span::seconds::<300>()))
    }
}

impl<'de> Deserialize<'de> for MaxWait {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = as_text(from)?;
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        match Span::parse(&text) {
            Ok(span) => Ok(Self(Some(span))),
            Err(problem) => Err(D::Error::custom(format!("{problem}, or write \"off\""))),
        }
    }
}

impl Serialize for MaxWait {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(span) => span.serialize(to),
            None => to.serialize_str("off"),
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemAge {
    /// Workers are added when the age is at or over this.
    pub max_age: Span,
    /// How the ages of sampled messages become one: "avg_10" (the default) or "max_10".
    #[serde(default, deserialize_with = "super::values::some_word")]
    pub algorithm: Option<Algorithm>,
    /// Workers to add at a time, and the most to remove at a time under when-idle.
    #[serde(default = "number::<1>")]
    pub resize_by: u32,
    /// How long the size holds after a change.
    #[serde(default = "Span::seconds::<300>")]
    pub calm_time: Span,
    /// Receive up to 10 messages to read their ages. Never done on a FIFO queue or one with a redrive policy.
    #[serde(default)]
    pub sample: bool,
    /// Finds the job's own timestamp in a sampled message. It implies `sample`.
    pub regexp: Option<Pattern>,
}

impl ItemAge {
    pub fn samples(&self) -> bool {
        self.sample || self.regexp.is_some()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Algorithm {
    #[default]
    #[serde(rename = "avg_10")]
    Average,
    #[serde(rename = "max_10")]
    Maximum,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Steps {
    /// From this many waiting jobs, add this many workers.
    #[serde(default = "default_steps")]
    pub steps: Bands,
    /// The time between two steps.
    #[serde(default = "Span::seconds::<60>")]
    pub cooldown: Span,
}

fn default_steps() -> Bands {
    Bands([(1, 1), (10, 10)].into())
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ratios {
    /// From this many waiting plus running jobs, run this many workers.
    #[serde(default = "default_ratios")]
    pub ratios: Bands,
}

fn default_ratios() -> Bands {
    Bands([(1, 1), (10, 2), (30, 5)].into())
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddRemove {
    /// The number of waiting jobs to hold.
    pub length: u32,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitTarget {
    /// 95% of jobs start within this time.
    #[serde(default = "default_wait")]
    pub wait: Span,
    /// A first guess of the mean job time, until it has been measured.
    pub job_time: Option<Span>,
    /// The cap on spare workers: the most time that they may stand idle, as a multiple of the time that jobs run.
    #[serde(default = "default_spare_cap")]
    pub spare_cap: f64,
}

pub fn default_wait() -> Span {
    Span::seconds::<120>()
}

fn default_spare_cap() -> f64 {
    5.0
}
