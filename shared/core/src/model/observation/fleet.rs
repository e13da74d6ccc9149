//! A reading of one fleet and its workers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::AgentRecord;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::units::Workers;

pub type WorkerId = Arc<str>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FleetReading {
    /// The size that the fleet is trying to have, in workers.
    pub desired: u32,
    /// The fleet's own limits.
    pub min: u32,
    pub max: Option<u32>,
    /// How many zones it spreads over; 0 if that means nothing here.
    pub zones: u32,
    /// Empty if the fleet cannot list them. Warm pool members are left out.
    pub workers: Vec<Worker>,
    pub victims: Victims,
    pub owner: Owner,
    /// Settings of the fleet as a whole, where it has them.
    pub controls: Option<Controls>,
    /// Why the fleet must not be changed just now, such as a deployment in progress.
    pub settling: Option<String>,
    /// The cause of the latest launch's failure, while the fleet is short of `desired`.
    pub launch_failure: Option<String>,
    /// How long a released worker has between its stop signal and its end, if the fleet knows.
    pub grace_period: Option<Duration>,
    /// Put before a worker's id, it makes the key of its agent's record: for EC2, the start of the instance's ARN.
    /// `None` means the pool's name and a slash.
    pub agent_key_prefix: Option<String>,
}

impl FleetReading {
    /// The workers that it has or has been asked for.
    pub fn size(&self) -> Workers {
        Workers(self.desired).max(Workers::count(self.live_workers()))
    }

    pub fn live_workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(|worker| worker.is_live())
    }

    /// The owner whose mark the fleet bears, if that is not `us`.
    pub fn other_owner(&self, us: &str) -> Option<&str> {
        self.owner.name().filter(|name| *name != us)
    }

    /// What a change of a setting does to the reading.
    pub fn apply(&mut self, control: Control) {
        match (control, &mut self.controls) {
            (Control::Owner(name), _) => self.owner = Owner::from_mark(name),
            (Control::SuspendRebalancing(on), Some(controls)) => controls.rebalancing_suspended = on,
            (Control::ProtectNew(on), Some(controls)) => controls.protects_new = on,
            (Control::DrainHook(on), Some(controls)) => controls.drain_hook = on,
            (_, None) => {}
        }
    }
}

/// Who steers a fleet, by the mark that it bears: a tag, a label or an annotation. [`Control::Owner`] sets it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Owner {
    /// The fleet has no place for a mark, or we may not write there.
    #[default]
    Unmarkable,
    Nobody,
    Named(String),
}

impl Owner {
    /// For a fleet that has a place for a mark.
    pub fn from_mark(mark: Option<String>) -> Self {
        mark.map_or(Self::Nobody, Self::Named)
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            Self::Unmarkable | Self::Nobody => None,
        }
    }
}

/// Who picks the worker that goes when a fleet shrinks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Victims {
    /// Headcount names it.
    Named,
    /// The fleet removes the last in `workers` first.
    Last,
    /// The fleet picks any.
    #[default]
    Any,
}

/// A setting of the fleet as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Owner(Option<String>),
    SuspendRebalancing(bool),
    ProtectNew(bool),
    DrainHook(bool),
}

/// The settings of a fleet that Headcount changes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Controls {
    pub rebalancing_suspended: bool,
    pub protects_new: bool,
    pub drain_hook: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Worker {
    pub id: WorkerId,
    pub state: WorkerState,
    pub launched: Option<Timestamp>,
    /// Why the fleet says that it cannot work, as in "ImagePullBackOff". Such a worker is no capacity, and goes first.
    pub trouble: Option<String>,
    pub billing: Billing,
    /// Scale-in protection; `None` where the fleet has no such thing.
    pub protected: Option<bool>,
    /// A rollout or a maximum lifetime is waiting to replace it.
    pub outdated: bool,
    /// Its highest recent CPU use, from 0 to 100. Read only just before a release.
    pub cpu: Option<f64>,
    /// `None` if they could not be read.
    pub labels: Option<Box<Labels>>,
    /// What a program on it may give as its host name, beside its id.
    pub host_names: Vec<String>,
    /// Its processes, where workers share a host.
    pub process_ids: Vec<u32>,
    /// In a framework's pool, this is made from what its processes say.
    pub agent: AgentRecord,
}

/// What node groups select by.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Labels {
    pub name: Option<String>,
    pub zone: Option<String>,
    pub instance_type: Option<String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Booting,
    #[default]
    InService,
    /// Being terminated, but held by Headcount's drain hook.
    Leaving,
    /// Terminating, on standby, or in a state that we do not know: neither capacity nor a victim.
    Out,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Billing {
    #[default]
    PerSecond,
    Hourly,
}

impl Worker {
    /// Whether it counts toward the fleet's desired size.
    #[inline]
    pub fn is_live(&self) -> bool {
        matches!(self.state, WorkerState::Booting | WorkerState::InService)
    }
}
