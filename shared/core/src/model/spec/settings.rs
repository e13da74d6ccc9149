//! A pool's settings, before they are checked.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backend::{FleetSpec, QueueSpec};
use super::profile::Profile;
use super::rule::Rule;
use super::schedule::SizeSchedule;
use super::workers::WorkerMode;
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
    /// How long a worker has for its jobs after the stop signal, in place of what the fleet says.
    pub grace_period: Option<Duration>,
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

    /// Whether each worker says if it is busy, through an agent or its framework.
    pub fn has_reports(&self) -> bool {
        self.has_agents() || self.workers.is_framework()
    }

    pub fn queue_names(&self) -> Vec<&str> {
        self.queues.iter().map(|queue| queue.name.as_str()).collect()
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
