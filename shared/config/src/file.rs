//! The file as it is written. The doc comments here are the manual's reference and the schema's descriptions.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use headcount_core::spec::{NodeGroup, Profile, Release, Rule, SizeSchedule, Span, WorkerMode, number, some_word};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Table;

use crate::StateLocation;

pub const DEFAULT_MIN: u32 = 1;
pub const DEFAULT_MAX: u32 = 20;
pub const DEFAULT_SLOTS: u32 = 1;
pub(crate) const FIRST_BOOT_GUESS: Duration = Duration::from_secs(90);

fn first_boot_guess() -> Span {
    Span(FIRST_BOOT_GUESS)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Headcount", description = "These settings come before the file's first table.")]
pub(crate) struct File {
    /// How often every pool is checked.
    #[serde(default = "Span::seconds::<10>")]
    pub interval: Span,
    /// Where memory, leases and agents' reports are kept: a file's path, "dynamodb://TABLE", a "redis://", "rediss://" or
    /// "postgres://" URL, or a secret that holds such a URL, as in "env:REDIS_URL".
    #[serde(default)]
    #[schemars(with = "String", extend("default" = "headcount.state"))]
    pub state: StateLocation,
    /// Where the daemon serves /metrics and /health. The default is 127.0.0.1:9464, or a free port if that is taken.
    pub listen: Option<SocketAddr>,
    /// Each pool is one fleet, the queues that it serves, and one rule.
    #[serde(default)]
    pub pools: BTreeMap<String, PoolTable>,
    /// Named sets of workers, for profiles.
    #[serde(default)]
    pub node_groups: BTreeMap<String, NodeGroup>,
    /// When, where and with how many slots a queue may be processed.
    #[serde(default)]
    pub profiles: BTreeMap<String, Profile>,
    /// Numbers of workers that several pools share.
    #[serde(default)]
    pub budgets: BTreeMap<String, Budget>,
}

/// A number of workers that several pools share.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budget {
    /// The most workers that its pools may have between them.
    pub max: u32,
}

/// One fleet, the queues that it serves, and one rule.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Pool")]
pub(crate) struct PoolTable {
    /// What is resized.
    pub fleet: FleetConfig,
    /// Where its jobs wait.
    pub queues: Vec<QueueConfig>,
    /// How many workers it wants. The default is queue-size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Rule")]
    pub rule: Option<Table>,
    /// The fewest workers; 0 is allowed.
    #[serde(default = "number::<DEFAULT_MIN>")]
    pub min: u32,
    /// The most workers.
    #[serde(default = "number::<DEFAULT_MAX>")]
    pub max: u32,
    /// The jobs that one worker runs at once.
    #[serde(default = "number::<DEFAULT_SLOTS>")]
    pub slots: u32,
    /// When a surplus worker may go. The default is auto under wait-target, otherwise minute-55 on EC2 fleets whose
    /// victim Headcount picks, and when-idle elsewhere.
    #[serde(default, deserialize_with = "some_word")]
    pub release: Option<Release>,
    /// How the scaler knows that a worker may go. No guess is safe, so the only default is the framework that the
    /// queues' layout names.
    #[serde(default, deserialize_with = "some_word")]
    pub workers: Option<WorkerMode>,
    /// Under "graceful": how long a worker has for its jobs after the stop signal. The default is what the fleet says,
    /// or else 30s.
    pub grace_period: Option<Span>,
    /// How long a surplus must last under when-idle.
    #[serde(default = "Span::seconds::<300>")]
    pub idle_time: Span,
    /// A first guess of the time from a launch to the first job, until it has been measured.
    #[schemars(with = "Span", default = "first_boot_guess")]
    pub boot_time: Option<Span>,
    /// A worker that is not up this long after its launch stops counting, and is replaced.
    #[serde(default = "Span::seconds::<900>")]
    pub boot_deadline: Span,
    /// Round scale-out up to a multiple of the fleet's zone count. The default is true for a Spot Fleet alone.
    pub round_to_zones: Option<bool>,
    /// The fewest workers while a queue cannot be read.
    pub unreadable_floor: Option<u32>,
    /// Another min and max for some hours of the week.
    pub schedule: Option<SizeSchedule>,
    /// The budget of workers that this pool shares.
    pub budget: Option<String>,
    /// Its share of the budget beside pools of the same priority.
    #[serde(default = "number::<1>")]
    pub weight: u32,
    /// A pool with a higher number takes from one with a lower, down to that pool's min.
    #[serde(default)]
    pub priority: u32,
    /// What a worker costs an hour, to show idle time as money.
    pub hourly_price: Option<f64>,
    /// An SQS queue that is sent one JSON entry for every action.
    pub audit_queue: Option<String>,
    /// Decide and report, but change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// Its kind reads it, and adds its own schema.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FleetConfig(#[schemars(with = "()")] pub Table);

/// Its kind reads it, and adds its own schema.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct QueueConfig(#[schemars(with = "()")] pub Table);

/// The settings that every kind of queue has.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct QueueShare {
    /// The profile that says when and where it may be processed.
    pub profile: Option<String>,
    /// Its share of the pool's slots beside the other queues. A queue with a profile takes the profile's weight.
    pub weight: Option<u32>,
}
