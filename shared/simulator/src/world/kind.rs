//! How each kind of worker answers a drain, and what it says of its jobs.

use headcount_core::spec::WorkerMode;

use crate::clock::{Nanos, SECOND};

/// Sidekiq hears of a stop at one beat, and says so at the next.
const TWO_BEATS: Nanos = 10 * SECOND;
/// From a stopped program's last job to the first that it takes once it has been started again.
pub(super) const RESTART: Nanos = 15 * SECOND;

/// What `headcount-agent` does, in a pool that has it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Agent {
    /// It runs the jobs
    #[default]
    Run,
    /// It guards an SQS consumer, whose calls pass through it
    Proxy,
    /// It guards a worker whose jobs it cannot see
    Guard,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Kind {
    /// It says how many jobs it has, and since when.
    pub shows_jobs: bool,
    /// It adds up their waits and run times.
    pub times_jobs: bool,
    /// The least time from a drain to its confirmation.
    pub confirms_after: Nanos,
    /// Whether a drain that is cancelled costs a restart, if it found the worker idle and if it found it busy.
    pub restarts_if_idle: bool,
    pub restarts_if_busy: bool,
}

impl Kind {
    pub fn of(workers: WorkerMode, agent: Agent) -> Self {
        let is_guard = workers == WorkerMode::Agent && agent == Agent::Guard;
        let restarts_if_busy = is_guard || workers.stop_is_final();
        Self {
            shows_jobs: !is_guard,
            times_jobs: workers == WorkerMode::Agent && !is_guard,
            confirms_after: if workers == WorkerMode::Sidekiq { TWO_BEATS } else { 0 },
            restarts_if_idle: restarts_if_busy && !workers.exits_when_stopped(),
            restarts_if_busy,
        }
    }
}
