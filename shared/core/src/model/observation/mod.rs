//! What one tick sees. A reading that is not known is `None` or a [`Failure`], never zero.
//!
//! Back ends fill these in, so their counts are plain numbers. They get their units in the `observe` stage.

mod fleet;
mod queue;

use std::sync::Arc;
use std::time::Duration;

pub use fleet::*;
use headcount_protocol::{Failure, Tally};
use jiff::Timestamp;
pub use queue::*;
use serde::{Deserialize, Serialize};

use super::time::{apart, since};
use super::units::Workers;

/// A queue's per-minute figures that are older than this say nothing of the present.
const RATES_GOOD_FOR: Duration = Duration::from_secs(600);

/// Everything that the decision knows of one pool's surroundings.
#[derive(Debug, Clone, PartialEq)]
pub struct Observation {
    /// In the order of the pool's `queues`.
    pub queues: Vec<Result<QueueReading, Failure>>,
    pub fleet: Result<FleetReading, Failure>,
    /// All that the pool's agents have ever reported, summed. `None` where no worker has a report. A failure means that no
    /// worker's `agent` is known either.
    pub work: Option<Result<Tally, Failure>>,
    pub framework: FrameworkReading,
    pub pause: Option<Pause>,
    pub step_policy: StepPolicy,
    /// Who is deciding: a stack's id, or the daemon.
    pub owner: Arc<str>,
}

impl Observation {
    /// An observation with no agents, pause or step policy.
    pub fn new(queues: Vec<Result<QueueReading, Failure>>, fleet: Result<FleetReading, Failure>) -> Self {
        Self {
            queues,
            fleet,
            work: None,
            framework: FrameworkReading::default(),
            pause: None,
            step_policy: StepPolicy::default(),
            owner: DAEMON.into(),
        }
    }

    /// In the latest minute that each queue has figures for.
    pub(crate) fn deletions_per_s(&self, now: Timestamp) -> f64 {
        let latest = self.queues.iter().flatten().filter_map(|queue| queue.rates.last());
        latest.filter(|minute| since(minute.start, now) < RATES_GOOD_FOR).map(|minute| minute.deleted / 60.0).sum()
    }

    /// The jobs that have ended since some beginning, if the framework or every queue counts them.
    pub(crate) fn finished(&self) -> Option<u64> {
        let add =
            |sum: u64, queue: &Result<QueueReading, Failure>| Some(sum.saturating_add(queue.as_ref().ok()?.finished?));
        self.framework.finished.or_else(|| self.queues.iter().try_fold(0, add))
    }
}

/// What the workers' framework says, beyond each worker's report.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FrameworkReading {
    /// The host name of a process that serves the pool's queues and is on none of its workers.
    pub unmatched_host: Option<String>,
    /// Such a process has a job, or does not say.
    pub unmatched_may_be_busy: bool,
    /// The jobs that its processes have ended since some beginning.
    pub finished: Option<u64>,
}

/// Something beside the scaler that adds workers to the fleet when it is told to, a minute or two later.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct StepPolicy {
    /// When it was last given its turn.
    pub fed_at: Option<Timestamp>,
    /// The most workers that it has been asked for and may yet add.
    pub pending: Workers,
}

impl StepPolicy {
    /// The policy's feed and the scaler each take the other for dead after this long.
    pub const STALE_AFTER: Duration = Duration::from_secs(180);

    pub(crate) fn is_active(self, now: Timestamp) -> bool {
        self.fed_at.is_some_and(|at| apart(at, now) <= Self::STALE_AFTER)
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
