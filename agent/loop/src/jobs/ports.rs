//! What the worker needs of a queue, and of whatever runs a job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use headcount_protocol::{Failure, FailureKind};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

/// The most messages in one call.
pub(super) const BATCH: u32 = 10;

/// How each entry of a batch went, in their order.
pub type Outcomes = Vec<Result<(), Failure>>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    pub id: String,
    /// Names this delivery to the queue.
    pub receipt: String,
    pub body: String,
    pub sent: Option<Timestamp>,
    /// Counting this one.
    pub receives: u32,
    /// If it goes back now, it goes to the dead-letter queue.
    pub last_chance: bool,
    /// Its FIFO group.
    pub group: Option<String>,
    pub attributes: BTreeMap<String, String>,
}

/// A queue that hides each message it delivers for a time. The worker puts a time limit on every call.
///
/// A failure that is `Denied`, `Missing` or `Refused` is taken to be the queue's last word on that call.
#[async_trait]
pub trait JobQueue: Send + Sync {
    /// The short name, as grants give it.
    fn name(&self) -> &str;

    /// How long a receive hides a message.
    fn lease(&self) -> Duration;

    /// How long a failed job waits for its next try, where that is not simply the rest of its lease.
    fn retry_delay(&self) -> Option<Duration> {
        None
    }

    /// Whether it holds each message back until the one before it in its group is deleted.
    fn is_fifo(&self) -> bool {
        false
    }

    /// Whether each receive counts toward a dead-letter limit.
    fn counts_receives(&self) -> bool {
        true
    }

    /// How long it holds a new message back.
    fn delay(&self) -> Duration {
        Duration::ZERO
    }

    /// Waits at most `wait` for a message, and returns at most `most`.
    async fn receive(&self, most: u32, wait: Duration) -> Result<Vec<Message>, Failure>;

    /// Hides the message for `span` from now. Zero hands it back.
    async fn hide(&self, message: &Message, span: Duration) -> Result<(), Failure>;

    async fn delete(&self, message: &Message) -> Result<(), Failure>;

    /// Up to ten at once. A queue that can does it in one call.
    async fn hide_all(&self, entries: &[(Arc<Message>, Duration)]) -> Result<Outcomes, Failure> {
        Ok(join_all(entries.iter().map(|(message, span)| self.hide(message, *span))).await)
    }

    /// As [`Self::hide_all`].
    async fn delete_all(&self, messages: &[Arc<Message>]) -> Result<Outcomes, Failure> {
        Ok(join_all(messages.iter().map(|message| self.delete(message))).await)
    }
}

/// Whether trying the call again soon is of no use.
pub(super) fn is_permanent(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Denied | FailureKind::Missing | FailureKind::Refused)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunError {
    /// How the job failed.
    Failed(String),
    /// Why the worker could not start it, which is no fault of the message.
    NotStarted(String),
}

#[async_trait]
pub trait Runner: Send + Sync {
    /// Runs one job. When `stop` is cancelled it must end the job within a few seconds.
    async fn run(&self, queue: &str, message: &Message, stop: CancellationToken) -> Result<(), RunError>;

    /// Why no job could be started now, where that can be told without trying one.
    fn trouble(&self) -> Option<String> {
        None
    }
}
