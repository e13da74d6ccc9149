//! A pool: one fleet, the queues that it serves, and one rule.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Span, by_kind, number, some_word};
use super::{FleetConfig, Profile, QueueConfig, Rule, SizeSchedule};

/// One fleet, the queues that it serves, and one rule.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// What is resized.
    #[serde(deserialize_with = "by_kind")]
    pub fleet: FleetConfig,
    /// Where its jobs wait.
    pub queues: Vec<QueueConfig>,
    /// How many workers it wants. The default is queue-size.
    #[serde(default, deserialize_with = "by_kind")]
    pub rule: Rule,
    /// The fewest workers; 0 is allowed.
    #[serde(default = "number::<1>")]
    pub min: u32,
    /// The most workers.
    #[serde(default = "number::<20>")]
    pub max: u32,
    /// The jobs that one worker runs at once.
    #[serde(default = "number::<1>")]
    pub slots: u32,
    /// When a surplus worker may go. The default is auto under wait-target, otherwise minute-55 on EC2 fleets whose
    /// victim Headcount picks, and when-idle elsewhere.
    #[serde(default, deserialize_with = "some_word")]
    pub release: Option<Release>,
    /// How the scaler knows that a worker has no job. It has no default, as no guess is safe.
    #[serde(rename = "workers", default, deserialize_with = "some_word")]
    #[schemars(with = "WorkerMode", !default)]
    pub stated_workers: Option<WorkerMode>,
    /// How long a surplus must last under when-idle.
    #[serde(default = "Span::seconds::<300>")]
    pub idle_time: Span,
    /// A first guess of the time from a launch to the first job, until it has been measured.
    #[serde(rename = "boot_time")]
    #[schemars(with = "Span", default = "Span::seconds::<90>")]
    pub stated_boot_time: Option<Span>,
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

    /// What `workers` says.
    #[serde(skip)]
    pub workers: WorkerMode,
    /// What `boot_time` says, or else its default.
    #[serde(skip, default = "Span::seconds::<90>")]
    pub boot_time: Span,
    /// The pool's key in the file.
    #[serde(skip)]
    pub name: String,
    /// The file's interval.
    #[serde(skip)]
    pub interval: Duration,
    /// The queues, grouped by profile.
    #[serde(skip)]
    pub lanes: Vec<Lane>,
}

/// Queues that share one allowance of slots: all those with one profile, or a single queue with none.
#[derive(Debug, Clone)]
pub struct Lane {
    pub name: Arc<str>,
    /// Positions in the pool's `queues`.
    pub queues: Vec<usize>,
    pub profile: Option<Arc<Profile>>,
    pub weight: u32,
}

/// When a surplus worker may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Release {
    /// From 55:00 to 59:00 of each hour since its launch.
    #[serde(rename = "minute-55")]
    Minute55,
    /// Once the surplus has lasted `idle_time`.
    WhenIdle,
    /// By how each worker is billed.
    Auto,
}

/// How the scaler knows that a worker has no job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorkerMode {
    /// It does not, so it releases workers only while the queues are quiet.
    #[default]
    Unknown,
    /// The worker's agent confirms that it takes no more jobs and has none left.
    Agent,
    /// Each worker sets and drops its own scale-in protection.
    SelfProtecting,
    /// It need not: a job may be cut off and delivered again.
    Interruptible,
}

impl WorkerMode {
    /// Each value of `workers`, and the workers that it is for, in their owner's terms.
    pub const CHOICES: [(&str, &str); 4] = [
        ("agent", "they run under headcount-agent, whose guard wraps any worker that stops gracefully on a signal"),
        ("unknown", "they leave a job in its queue until it is done, which stock Celery does not"),
        ("interruptible", "a job may be cut off, and the queue then delivers it again"),
        ("self-protecting", "each sets its own scale-in protection while it has a job"),
    ];
}

impl Pool {
    /// The release in force.
    pub fn release(&self) -> Release {
        self.release.unwrap_or(match self.rule {
            _ if self.workers == WorkerMode::SelfProtecting => Release::WhenIdle,
            Rule::WaitTarget(_) => Release::Auto,
            _ if self.fleet.is_ec2() => Release::Minute55,
            _ => Release::WhenIdle,
        })
    }

    pub fn rounds_to_zones(&self) -> bool {
        self.round_to_zones.unwrap_or(matches!(self.fleet, FleetConfig::SpotFleet(_)))
    }

    pub fn has_agents(&self) -> bool {
        self.workers == WorkerMode::Agent
    }

    pub fn has_profiles(&self) -> bool {
        self.lanes.iter().any(|lane| lane.profile.is_some())
    }

    /// Whether its agents are told which queues they may take jobs from.
    pub fn grants_slots(&self) -> bool {
        self.has_agents() && (self.lanes.len() > 1 || self.has_profiles())
    }
}
