//! What a pool's workers are.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the scaler knows that a worker may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorkerMode {
    /// It does not, so it releases workers only while the queues are quiet.
    Unknown,
    /// The worker's agent confirms that it takes no more jobs and has none left.
    Agent,
    /// Sidekiq is told to be quiet, and then says that it has no job.
    Sidekiq,
    /// Celery is told to stop consuming, and then says that it has no task.
    Celery,
    /// An RQ worker is told to shut down, and then says that it has.
    Rq,
    /// It need not: a worker finishes its jobs after the fleet's stop signal.
    Graceful,
    /// Each worker sets and drops its own scale-in protection.
    SelfProtecting,
    /// It need not: a job may be cut off and delivered again.
    Interruptible,
}

impl WorkerMode {
    /// The values of `workers` that suit any queue, and the workers that each is for, in their owner's terms.
    pub const CHOICES: [(&str, &str); 5] = [
        ("agent", "they run under headcount-agent, whose guard wraps any SQS consumer or other worker, unchanged"),
        ("graceful", "they finish their jobs on the fleet's stop signal, within its grace period"),
        ("unknown", "they leave a job in its queue until it is done, which stock Celery does not"),
        ("interruptible", "a job may be cut off, and the queue then delivers it again"),
        ("self-protecting", "each sets its own scale-in protection while it has a job"),
    ];
    pub const FRAMEWORKS: [Self; 3] = [Self::Sidekiq, Self::Celery, Self::Rq];

    /// As it is written in the file.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Agent => "agent",
            Self::Sidekiq => "sidekiq",
            Self::Celery => "celery",
            Self::Rq => "rq",
            Self::Graceful => "graceful",
            Self::SelfProtecting => "self-protecting",
            Self::Interruptible => "interruptible",
        }
    }

    /// Whether the scaler asks the workers' own framework who is busy, and stops intake through it.
    pub fn is_framework(self) -> bool {
        Self::FRAMEWORKS.contains(&self)
    }

    /// Whether a process whose intake has been stopped must be restarted to take jobs again.
    pub fn stop_is_final(self) -> bool {
        matches!(self, Self::Sidekiq | Self::Rq)
    }

    /// Whether a process exits once its intake has been stopped and its job is done.
    pub fn exits_when_stopped(self) -> bool {
        self == Self::Rq
    }
}
