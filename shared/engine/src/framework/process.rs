//! What a framework must do to be asked.

use async_trait::async_trait;
use headcount_core::spec::WorkerMode;
use headcount_core::{Failure, Timestamp};

use crate::advice::Advice;

/// The workers' own framework, as reached through their broker. The engine puts a time limit on every call.
#[async_trait]
pub trait Framework: Send + Sync {
    /// Which it is. That says whether its stop can be undone.
    fn kind(&self) -> WorkerMode;

    /// Every process that may be alive, whichever queues it serves. `queues` are the names of the pool's.
    async fn roster(&self, queues: &[&str]) -> Result<Roster, Failure>;

    /// Has the process take no more jobs, from any queue. It must be safe to repeat.
    async fn stop(&self, process: &Process) -> Result<(), Failure>;

    /// Has a process that was stopped take jobs from these queues again. It must be safe to repeat.
    ///
    /// Where the stop is final, this is called only for a process that holds no job, and has it exit so that whatever
    /// started it starts another.
    async fn resume(&self, process: &Process, queues: &[String]) -> Result<(), Failure>;

    /// What will go wrong with these processes, for `headcount check`. It changes nothing.
    async fn inspect(&self, _processes: &[&Process]) -> Vec<Advice> {
        Vec::new()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    pub processes: Vec<Process>,
    /// The jobs of the pool's queues that have ended since some beginning, where one counter says just that.
    pub finished: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Process {
    /// The framework's name for it.
    pub id: String,
    /// Empty if it is not known.
    pub host: String,
    pub pid: Option<u32>,
    /// Those that it takes jobs from, or did until it was stopped. Empty if they are not known.
    pub queues: Vec<String>,
    /// `None` if it has not been heard from lately, and so may be doing anything.
    pub activity: Option<Activity>,
}

/// What a process has just said of itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Activity {
    pub slots: u32,
    pub running: u32,
    /// Of the running jobs, as far as they are known.
    pub job_starts: Vec<Timestamp>,
    /// Jobs that it has taken and will soon start.
    pub reserved: u32,
    /// It takes no more jobs, and that was so before its jobs were counted.
    pub is_stopped: bool,
    /// The jobs that it has ended since it started.
    pub finished: Option<u64>,
}

impl Process {
    pub(crate) fn is_idle(&self) -> bool {
        self.activity.as_ref().is_some_and(|activity| activity.running == 0 && activity.reserved == 0)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.activity.as_ref().is_some_and(|activity| activity.is_stopped)
    }

    /// It has no job, and can begin none.
    pub(crate) fn is_drained(&self) -> bool {
        self.is_stopped() && self.is_idle()
    }

    pub(crate) fn takes_jobs(&self) -> bool {
        self.activity.is_some() && !self.is_stopped()
    }

    pub fn may_serve(&self, queues: &[&str]) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|queue| queues.contains(&queue.as_str()))
    }
}
