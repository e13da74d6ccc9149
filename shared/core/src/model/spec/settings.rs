//! A pool's settings, before they are checked.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backend::{FleetSpec, QueueSpec};
use super::profile::Profile;
use super::rule::Rule;
use super::schedule::SizeSchedule;
use crate::model::{HourlyPrice, Slots, Workers};

/// A pool's settings, with every default filled in.
#[derive(Debug, Clone)]
pub struct PoolSettings {
    pub name: String,
    /// The time between two ticks.
    pub interval: Duration,
    pub fleet: FleetSpec,
    pub queues: Vec<QueueSpec>,
    /// The queues, grouped by profile.
    pub lanes: Vec<Lane>,
    pub rule: Rule,
    pub min: Workers,
    pub max: Workers,
    /// Of one worker.
    pub slots: Slots,
    pub release: Release,
    pub workers: WorkerMode,
    /// How long a surplus must last under [`Release::WhenIdle`].
    pub idle_time: Duration,
    /// A first guess of the time from a launch to the first job.
    pub boot_time: Duration,
    /// A worker that is not up this long after its launch is replaced.
    pub boot_deadline: Duration,
    /// Growth is rounded up to a multiple of the fleet's zone count.
    pub round_to_zones: bool,
    /// The fewest workers while a queue cannot be read.
    pub unreadable_floor: Option<Workers>,
    pub schedule: Option<SizeSchedule>,
    /// The name of the budget that it shares.
    pub budget: Option<String>,
    /// Its share of the budget beside pools of the same priority.
    pub weight: u32,
    pub priority: u32,
    pub hourly_price: Option<HourlyPrice>,
    pub dry_run: bool,
}

impl PoolSettings {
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
