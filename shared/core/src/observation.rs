//! What one tick sees. A reading that is not known is `None` or a [`Failure`], never zero.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::{AgentRecord, Tally};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::budget::Share;
use crate::{Control, Failure};

pub type WorkerId = Arc<str>;

/// Everything that [`decide`](crate::decide) knows of the outside world.
#[derive(Debug, Clone, PartialEq)]
pub struct Observation {
    /// In the order of the pool's `queues`.
    pub queues: Vec<Result<QueueReading, Failure>>,
    pub fleet: Result<FleetReading, Failure>,
    /// All that the pool's agents have ever reported, summed. `None` without agents. A failure means that no worker's
    /// `agent` is known either.
    pub work: Option<Result<Tally, Failure>>,
    pub pause: Option<Pause>,
    /// When the publisher last fed the alarm whose step policies grow this fleet.
    pub alarm_fed_at: Option<Timestamp>,
    /// The most workers that those policies have been asked for and may yet add.
    pub alarm_pending: u32,
    /// The pool's part of its budget.
    pub share: Option<Share>,
    /// Who is deciding: a stack's id, or the daemon.
    pub owner: Arc<str>,
}

impl Observation {
    /// An observation with no agents, pause, alarm or budget.
    pub fn new(queues: Vec<Result<QueueReading, Failure>>, fleet: Result<FleetReading, Failure>) -> Self {
        Self {
            queues,
            fleet,
            work: None,
            pause: None,
            alarm_fed_at: None,
            alarm_pending: 0,
            share: None,
            owner: DAEMON.into(),
        }
    }
}

/// How an owner's name begins when no stack is deciding.
pub const DAEMON: &str = "daemon";

/// An operator's order to leave a pool alone, or to hold it at one size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub size: Option<u32>,
    pub until: Option<Timestamp>,
}

impl Pause {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueReading {
    pub waiting: u64,
    /// `None` where the queue cannot tell, as with a Redis list, whose jobs vanish when a worker takes them.
    pub running: Option<u64>,
    /// Jobs that may not start yet.
    pub delayed: u64,
    /// Of the delayed jobs, those that are not known to be due within minutes. They hold up no release.
    pub due_later: u64,
    /// It holds work that only a live worker can recover or begin, such as the task of a Celery worker that died.
    pub needs_worker: bool,
    /// Why a worker may be busy although no count shows it, as in "a Sidekiq process is busy on queue reports".
    pub may_be_busy: Option<String>,
    /// Why the counts are only lower bounds, such as a node that did not answer.
    pub partial: Option<String>,
    /// The queue delivers nothing for now, so more workers would not help.
    pub paused: bool,
    /// The service's own word on its oldest message, when fresh.
    pub age: Option<OldestAge>,
    pub sampling: Sampling,
    /// Recent whole minutes, oldest first. They arrive some minutes late.
    pub rates: Vec<MinuteRates>,
}

impl QueueReading {
    pub fn counts(waiting: u64, running: u64) -> Self {
        Self { waiting, running: Some(running), ..Self::default() }
    }

    /// The delayed jobs that could start on a worker just as it is released.
    pub fn due_soon(&self) -> u64 {
        self.delayed.saturating_sub(self.due_later)
    }

    pub fn is_quiet(&self) -> bool {
        (self.waiting == 0 || self.paused)
            && self.running.unwrap_or(0) == 0
            && self.due_soon() == 0
            && self.may_be_busy.is_none()
            && self.partial.is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OldestAge {
    /// Of the oldest waiting message.
    Exact(Duration),
    /// Of the oldest message, which may be a running one.
    AtMost(Duration),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Sampling {
    #[default]
    NotAsked,
    /// Why no messages were read, as in "it has a redrive policy".
    Skipped(String),
    Messages(Vec<Sample>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    pub sent: Timestamp,
    pub body: String,
}

/// Messages sent and deleted in the minute from `start`. Retries are counted too, so these are rough.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MinuteRates {
    pub start: Timestamp,
    pub sent: f64,
    pub deleted: f64,
}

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
    /// Put before a worker's id, it makes the key of its agent's record: for EC2, the start of the instance's ARN.
    /// `None` means the pool's name and a slash.
    pub agent_key_prefix: Option<String>,
}

impl FleetReading {
    /// The desired size, or the live workers if there are more of those.
    pub fn size(&self) -> u32 {
        let live = self.workers.iter().filter(|worker| worker.is_live()).count();
        self.desired.max(live as u32)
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

/// The settings of an Auto Scaling group that Headcount changes.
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
