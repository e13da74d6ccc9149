//! The life of one message: hidden while its job runs, then deleted, left for a retry or handed back.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use backon::Retryable;
use headcount_protocol::Failure;
use headcount_protocol::time::Friendly;
use headcount_store::timed;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::ports::is_permanent;
use super::{JobQueue, Message, RunError, Runner};
use crate::backoff::jittered;

/// SQS hides no message for more than 12 hours from its receipt, and refuses a renewal that would.
const MAX_VISIBILITY: Duration = Duration::from_secs(12 * 3600 - 60);
/// A delete that is given up means that a finished job runs again, so it is tried for long.
const DELETE_RETRY_TIME: Duration = Duration::from_secs(300);
const HAND_BACK_RETRY_TIME: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
pub(super) const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Job {
    queue: Arc<dyn JobQueue>,
    message: Message,
    received: Instant,
    /// `None` once the lease can be renewed no more.
    renew_at: Option<Instant>,
    /// When to try to start it again, after a try that failed.
    restart_at: Option<Instant>,
    seed: u64,
}

pub(super) enum Ending {
    Over {
        ran: Duration,
        succeeded: bool,
    },
    /// The worker still holds the message, and must run it again or hand it back.
    NotStarted {
        job: Box<Job>,
        why: String,
    },
}

enum Outcome {
    Done,
    Failed(String),
    NotStarted(String),
    Evacuated,
}

impl Job {
    pub fn new(queue: Arc<dyn JobQueue>, message: Message, seed: u64) -> Self {
        let received = Instant::now();
        let renew_at = Some(received + queue.lease() / 3);
        Self { queue, message, received, renew_at, restart_at: None, seed }
    }

    pub fn is_last_chance(&self) -> bool {
        self.message.last_chance
    }

    pub async fn run(
        mut self,
        runner: Arc<dyn Runner>,
        limit: Option<Duration>,
        evacuation: CancellationToken,
    ) -> Ending {
        let queue = self.queue.name();
        let id = self.message.id.as_str();
        let work = async {
            if let Some(at) = self.restart_at {
                sleep_until(at).await;
            }
            let outcome = self.execute(&*runner, limit, &evacuation).await;
            let ran = self.received.elapsed();
            if matches!(outcome, Outcome::Done)
                && let Err(failure) = self.retry(DELETE_RETRY_TIME, || self.queue.delete(&self.message)).await
            {
                tracing::error!(queue, id, %failure, "the job is done, but its message could not be deleted");
            }
            (outcome, ran)
        };
        let mut renew_at = self.renew_at;
        let (outcome, ran) = tokio::select! {
            biased;
            ended = work => ended,
            never = self.keep_hidden(&mut renew_at) => match never {},
        };
        let succeeded = matches!(outcome, Outcome::Done);
        match outcome {
            Outcome::Done => tracing::info!(queue, id, seconds = ran.as_secs_f32(), "job done"),
            Outcome::Failed(why) => {
                tracing::warn!(queue, id, receives = self.message.receives, "job failed and is left for retry: {why}");
                if let Some(delay) = self.queue.retry_delay() {
                    self.show_after(delay).await;
                }
            }
            Outcome::NotStarted(why) => {
                self.renew_at = renew_at;
                self.restart_at = Some(Instant::now() + RESTART_PAUSE);
                return Ending::NotStarted { job: Box::new(self), why };
            }
            Outcome::Evacuated => self.hand_back().await,
        }
        Ending::Over { ran, succeeded }
    }

    pub async fn hand_back(&self) {
        tracing::info!(queue = self.queue.name(), id = self.message.id, "handing the message back");
        self.show_after(Duration::ZERO).await;
    }

    /// A job that was told to stop has not done its work, whatever it then exits with.
    async fn execute(&self, runner: &dyn Runner, limit: Option<Duration>, evacuation: &CancellationToken) -> Outcome {
        let stop = CancellationToken::new();
        let mut run = pin!(runner.run(self.queue.name(), &self.message, stop.clone()));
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

    /// Renews a third of the way through each lease, which leaves time for a call to hang and for several to fail.
    async fn keep_hidden(&self, renew_at: &mut Option<Instant>) -> Infallible {
        let id = self.message.id.as_str();
        let lease = self.queue.lease();
        while let Some(at) = *renew_at {
            sleep_until(at).await;
            let left = MAX_VISIBILITY.saturating_sub(self.received.elapsed());
            let renewal = timeout(lease / 4, timed(self.queue.hide(&self.message, lease.min(left)))).await;
            let pause = match renewal.unwrap_or_else(|_| Err(Failure::uncertain("no answer in time"))) {
                _ if left < lease / 3 => None,
                Ok(()) if left <= lease => None,
                Ok(()) => Some(lease / 3),
                Err(failure) if is_permanent(&failure) => {
                    tracing::error!(id, %failure, "the message's lease cannot be renewed, so its job may run twice");
                    None
                }
                Err(failure) => {
                    tracing::warn!(id, %failure, "the message's lease could not be renewed; trying again");
                    Some((lease / 15).min(MAX_BACKOFF))
                }
            };
            *renew_at = pause.map(|pause| Instant::now() + pause);
        }
        std::future::pending().await
    }

    async fn show_after(&self, delay: Duration) {
        if let Err(failure) = self.retry(HAND_BACK_RETRY_TIME, || self.queue.hide(&self.message, delay)).await {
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
