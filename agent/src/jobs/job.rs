//! The life of one message: hidden while its job runs, then deleted, left for a retry or handed back.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use headcount_core::time::Friendly;
use headcount_core::{Failure, FailureKind};
use headcount_engine::timed;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{JobQueue, Message, Runner};
use crate::backoff::Backoff;

/// SQS hides no message for more than 12 hours from its receipt, and refuses a renewal that would.
const LONGEST_HIDDEN: Duration = Duration::from_secs(12 * 3600 - 60);
/// A delete that is given up means that a finished job runs again, so it is tried for long.
const DELETE_PATIENCE: Duration = Duration::from_secs(300);
const HAND_BACK_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Job {
    queue: Arc<dyn JobQueue>,
    message: Message,
    received: Instant,
    seed: u64,
}

pub(super) struct Ending {
    pub ran: Duration,
    pub succeeded: bool,
}

enum Outcome {
    Done,
    Failed(String),
    Evacuated,
}

impl Job {
    pub fn new(queue: Arc<dyn JobQueue>, message: Message, seed: u64) -> Self {
        Self { queue, message, received: Instant::now(), seed }
    }

    pub async fn run(self, runner: Arc<dyn Runner>, limit: Option<Duration>, evacuation: CancellationToken) -> Ending {
        let (queue, id) = (self.queue.name(), self.message.id.as_str());
        let work = async {
            let outcome = self.execute(&*runner, limit, &evacuation).await;
            let ran = self.received.elapsed();
            if matches!(outcome, Outcome::Done)
                && let Err(failure) = self.insist(DELETE_PATIENCE, || self.queue.delete(&self.message)).await
            {
                tracing::error!(queue, id, %failure, "the job is done, but its message could not be deleted");
            }
            (outcome, ran)
        };
        let (outcome, ran) = tokio::select! {
            biased;
            ended = work => ended,
            never = self.keep_hidden() => match never {},
        };
        match &outcome {
            Outcome::Done => tracing::info!(queue, id, seconds = ran.as_secs_f32(), "job done"),
            Outcome::Failed(why) => {
                tracing::warn!(queue, id, receives = self.message.receives, "job failed and is left for retry: {why}");
                if let Some(delay) = self.queue.retry_delay() {
                    self.show_after(delay).await;
                }
            }
            Outcome::Evacuated => self.hand_back().await,
        }
        Ending { ran, succeeded: matches!(outcome, Outcome::Done) }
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
            result = &mut run => return result.map_or_else(Outcome::Failed, |()| Outcome::Done),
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
    async fn keep_hidden(&self) -> Infallible {
        let lease = self.queue.lease();
        let mut pause = lease / 3;
        loop {
            sleep(pause).await;
            let left = LONGEST_HIDDEN.saturating_sub(self.received.elapsed());
            let renewal = timeout(lease / 4, timed(self.queue.hide(&self.message, lease.min(left)))).await;
            pause = match renewal.unwrap_or_else(|_| Err(Failure::uncertain("no answer in time"))) {
                _ if left < lease / 3 => return std::future::pending().await,
                Ok(()) if left <= lease => return std::future::pending().await,
                Ok(()) => lease / 3,
                Err(failure) => {
                    tracing::warn!(id = self.message.id, %failure, "the message's lease could not be renewed");
                    (lease / 15).min(LONGEST_PAUSE)
                }
            };
        }
    }

    async fn show_after(&self, delay: Duration) {
        if let Err(failure) = self.insist(HAND_BACK_PATIENCE, || self.queue.hide(&self.message, delay)).await {
            tracing::warn!(id = self.message.id, %failure, "the message will come back only when its lease ends");
        }
    }

    async fn insist<F>(&self, patience: Duration, call: impl Fn() -> F) -> Result<(), Failure>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        let (began, mut backoff) = (Instant::now(), Backoff::new(LONGEST_PAUSE, self.seed));
        loop {
            match timed(call()).await {
                Err(failure) if failure.kind != FailureKind::Missing && began.elapsed() < patience => {
                    sleep(backoff.next_pause()).await;
                }
                result => return result,
            }
        }
    }
}
