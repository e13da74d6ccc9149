//! Two questions with separate answers: how we know that a worker may go, and how we know about jobs.

use headcount_protocol::Tally;

use super::load::Load;
use crate::model::Observation;
use crate::model::spec::{Pool, WorkerMode};

/// How we know that a worker may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdleProof {
    /// Its agent or its framework stops intake, and confirms that it holds no job. A drain can be cancelled at no cost.
    Handshake,
    /// The same handshake, with a guard that signals its worker to stop. The signal cannot be taken back.
    StopSignal,
    /// Its framework stops intake for good, and then says that it holds no job.
    FinalStop,
    /// It finishes its jobs after the fleet's stop signal, if they are short enough.
    Graceful,
    /// It drops its own protection, and the fleet ends it.
    SelfProtected,
    /// The queues have shown no job for a while.
    Quiet,
    /// The user allows jobs to be cut off.
    NotNeeded,
}

impl IdleProof {
    pub(super) fn of(pool: &Pool, records: Records, has_guards: bool) -> Self {
        match pool.workers {
            mode if mode.is_framework() && records == Records::NotUsed => Self::Quiet,
            mode if mode.stop_is_final() => Self::FinalStop,
            WorkerMode::Agent if has_guards => Self::StopSignal,
            WorkerMode::Agent | WorkerMode::Sidekiq | WorkerMode::Celery | WorkerMode::Rq => Self::Handshake,
            WorkerMode::Graceful => Self::Graceful,
            WorkerMode::SelfProtecting => Self::SelfProtected,
            WorkerMode::Unknown => Self::Quiet,
            WorkerMode::Interruptible => Self::NotNeeded,
        }
    }

    /// Whether a busy worker can be told to finish its jobs and take no more.
    pub fn is_by_drain(self) -> bool {
        matches!(self, Self::Handshake | Self::StopSignal | Self::FinalStop)
    }
}

/// How we know about running jobs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum JobSignal<'a> {
    /// Agents run the jobs, and these are their totals.
    Reported(&'a Tally),
    /// They do, but their records cannot be read just now.
    ReportsMissing,
    /// The broker or the framework counts the jobs that have ended, and this is its total.
    Counters(u64),
    /// The queues count the running jobs, and no more.
    CountsOnly,
    /// A job vanishes when a worker takes it, as from a Redis list.
    Hidden,
}

impl<'a> JobSignal<'a> {
    pub(super) fn of(pool: &Pool, observation: &'a Observation, load: &Load, has_guards: bool) -> Self {
        let agents_run_jobs = pool.has_agents() && !has_guards;
        match &observation.work {
            Some(Ok(tally)) if agents_run_jobs => Self::Reported(tally),
            _ if agents_run_jobs => Self::ReportsMissing,
            _ if load.hides_running => Self::Hidden,
            _ => observation.finished().map_or(Self::CountsOnly, Self::Counters),
        }
    }

    pub fn tally(self) -> Option<&'a Tally> {
        match self {
            Self::Reported(tally) => Some(tally),
            Self::ReportsMissing | Self::Counters(_) | Self::CountsOnly | Self::Hidden => None,
        }
    }

    pub fn is_reported(self) -> bool {
        self.tally().is_some()
    }

    /// Whether there are only the queues' counts to go by, and not just for now.
    pub fn is_inferred(self) -> bool {
        matches!(self, Self::CountsOnly | Self::Hidden)
    }
}

/// Whether this tick has the workers' records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Records {
    Read,
    Unreadable,
    /// The pool has no agents, and no framework whose processes match its workers.
    NotUsed,
}

impl Records {
    pub(super) fn of(pool: &Pool, observation: &Observation) -> Self {
        match observation.work {
            _ if !pool.has_reports() => Self::NotUsed,
            None if !pool.has_agents() => Self::NotUsed,
            Some(Ok(_)) => Self::Read,
            _ => Self::Unreadable,
        }
    }
}
