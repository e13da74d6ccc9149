//! The life of one message: hidden from its receipt on, run, and then deleted, left for a retry or handed back.

use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use backon::Retryable;
use headcount_protocol::Failure;
use headcount_protocol::time::Friendly;
use headcount_store::timed;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::batch::Batched;
use super::ports::is_permanent;
use super::{Message, RunError, Runner};
use crate::backoff::jittered;

/// SQS hides no message for more than 12 hours from its receipt, and refuses a renewal that would.
const MAX_VISIBILITY: Duration = Duration::from_secs(12 * 3600 - 60);
/// A delete that is given up means that a finished job runs again, so it is tried for long.
const DELETE_RETRY_TIME: Duration = Duration::from_secs(300);
const HAND_BACK_RETRY_TIME: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// How long a delete or a renewal waits for others to share its call.
const LINGER: Duration = Duration::from_millis(100);
/// The same, for a call that somebody is waiting for.
const BRIEF_LINGER: Duration = Duration::from_millis(2);
pub(super) const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Job {
    calls: Arc<Batched>,
    pub message: Arc<Message>,
    pub received: Instant,
    /// Whether it came in a full batch, whose deletes will fill a call.
    in_full_batch: bool,
    /// The message stays hidden until this is dropped.
    renewals: Option<DropGuard>,
    /// When to try to start it again, after a try that failed.
    restart_at: Option<Instant>,
    seed: u64,
}

pub(super) enum Ending {
    /// The message is yet to be deleted, which takes no slot.
    Done { job: Job, ran: Duration },
    /// The message is the queue's again.
    Failed { ran: Duration },
    /// The worker still holds the message, and must run it again or hand it back.
    NotStarted { job: Job, why: String },
}

enum Outcome {
    Done,
    Failed(String),
    NotStarted(String),
    Evacuated,
}

impl Job {
    pub fn new(calls: Arc<Batched>, message: Message, in_full_batch: bool, seed: u64) -> Self {
        let message = Arc::new(message);
        let received = Instant::now();
        let stop = CancellationToken::new();
        let renew = keep_hidden(Arc::clone(&calls), Arc::clone(&message), received);
        tokio::spawn(stop.clone().run_until_cancelled_owned(renew));
        Self { calls, message, received, in_full_batch, renewals: Some(stop.drop_guard()), restart_at: None, seed }
    }

    pub async fn run(
        mut self,
        runner: Arc<dyn Runner>,
        limit: Option<Duration>,
        evacuation: CancellationToken,
    ) -> Ending {
        if let Some(at) = self.restart_at {
            sleep_until(at).await;
        }
        let started = Instant::now();
        let outcome = self.execute(&*runner, limit, &evacuation).await;
        let ran = started.elapsed();
        match outcome {
            Outcome::Done => return Ending::Done { job: self, ran },
            Outcome::NotStarted(why) => {
                self.restart_at = Some(Instant::now() + RESTART_PAUSE);
                return Ending::NotStarted { job: self, why };
            }
            Outcome::Failed(why) => {
                let queue = self.calls.queue.name();
                let Message { id, receives, .. } = &*self.message;
                tracing::warn!(queue, id, receives, "job failed and is left for retry: {why}");
                if let Some(delay) = self.calls.queue.retry_delay() {
                    self.show_after(delay).await;
                }
            }
            Outcome::Evacuated => self.hand_back().await,
        }
        Ending::Failed { ran }
    }

    pub async fn delete(self, ran: Duration) {
        let queue = self.calls.queue.name();
        let id = self.message.id.as_str();
        // The next message of a FIFO group waits for this delete.
        let linger = if self.calls.queue.is_fifo() && !self.in_full_batch { BRIEF_LINGER } else { LINGER };
        if let Err(failure) = self.retry(DELETE_RETRY_TIME, || self.calls.delete(&self.message, linger)).await {
            tracing::error!(queue, id, %failure, "the job is done, but its message could not be deleted");
        }
        tracing::info!(queue, id, seconds = ran.as_secs_f32(), "job done");
    }

    pub async fn hand_back(self) {
        tracing::info!(queue = self.calls.queue.name(), id = self.message.id, "handing the message back");
        self.show_after(Duration::ZERO).await;
    }

    /// A job that was told to stop has not done its work, whatever it then exits with.
    async fn execute(&self, runner: &dyn Runner, limit: Option<Duration>, evacuation: &CancellationToken) -> Outcome {
        let stop = CancellationToken::new();
        let mut run = pin!(runner.run(self.calls.queue.name(), &self.message, stop.clone()));
        let outcome = tokio::select! {
            biased;
            result = &mut run => return match result {
                Ok(()) => Outcome::Done,
                Err(RunError::Failed(why)) => Outcome::Failed(why),
                Err(RunError::NotStarted(why)) => Outcome::NotStarted(why),
            },
            () = evacuation.cancelled() => Outcome::Evacuated,
            Some(limit) = async { sleep(limit?).await; limit } => {
                Outcome::Failed(format!("it ran past the job timeout of {}", Friendly(limit)))
            }
        };
        stop.cancel();
        let _ = run.await;
        outcome
    }

    async fn show_after(mut self, delay: Duration) {
        self.renewals = None;
        let hide = || self.calls.hide(&self.message, delay, BRIEF_LINGER);
        if let Err(failure) = self.retry(HAND_BACK_RETRY_TIME, hide).await {
            tracing::warn!(id = self.message.id, %failure, "the message will come back only when its lease ends");
        }
    }

    async fn retry<F>(&self, time_limit: Duration, call: impl Fn() -> F) -> Result<(), Failure>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        let deadline = Instant::now() + time_limit;
        let warning = Once::new();
        (|| timed(call()))
            .retry(jittered(MAX_BACKOFF).with_jitter_seed(self.seed))
            .when(|failure| !is_permanent(failure) && Instant::now() < deadline)
            .notify(|failure, _| {
                let id = &self.message.id;
                warning.call_once(|| tracing::warn!(id, %failure, "the queue did not take a call; trying again"));
            })
            .await
    }
}

/// Renews a third of the way through each lease, which leaves time for a call to hang and for several to fail.
async fn keep_hidden(calls: Arc<Batched>, message: Arc<Message>, received: Instant) {
    let id = message.id.as_str();
    let lease = calls.queue.lease();
    let mut pause = lease / 3;
    loop {
        sleep(pause).await;
        let left = MAX_VISIBILITY.saturating_sub(received.elapsed());
        let renewal = timeout(lease / 4, calls.hide(&message, lease.min(left), LINGER)).await;
        pause = match renewal.unwrap_or_else(|_| Err(Failure::uncertain("no answer in time"))) {
            _ if left < lease / 3 => return,
            Ok(()) if left <= lease => return,
            Ok(()) => lease / 3,
            Err(failure) if is_permanent(&failure) => {
                tracing::error!(id, %failure, "the message's lease cannot be renewed, so its job may run twice");
                return;
            }
            Err(failure) => {
                tracing::warn!(id, %failure, "the message's lease could not be renewed; trying again");
                (lease / 15).min(MAX_BACKOFF)
            }
        };
    }
}
