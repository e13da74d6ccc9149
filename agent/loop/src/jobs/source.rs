//! A queue, and what this worker has going on with it.

use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::Failure;
use tokio::time::Instant;

use super::JobQueue;
use super::polls::QueueView;
use super::ports::is_permanent;
use crate::Orders;
use crate::backoff::Backoff;

const MAX_BACKOFF: Duration = Duration::from_secs(20);
/// After this many failed jobs in a row the worker itself may be broken, and must not race through the queue.
const SUSPECT_FAILURES: u32 = 10;
const MAX_JOB_BACKOFF: Duration = Duration::from_secs(5);
/// An empty answer older than this says nothing of the queue now.
const EMPTY_TTL: Duration = Duration::from_secs(45);
/// Polls that fail for this long are the worker's trouble, whatever the cause.
const LONG_OUTAGE: Duration = Duration::from_secs(60);
/// Longer than a poll that hangs and the pause after it. An older failure says nothing of the queue now.
const FAILURE_TTL: Duration = Duration::from_secs(90);

pub(super) struct Source {
    pub queue: Arc<dyn JobQueue>,
    /// The last lane that a grant put it in. Its jobs count there even after the lane has closed.
    pub lane: Option<Arc<str>>,
    pub running: u32,
    pub polls: u32,
    /// Slots promised to those polls.
    pub promised: u32,
    pub polled_at: Option<Instant>,
    pub delivered_at: Instant,
    pub empty_at: Option<Instant>,
    pub paused_until: Option<Instant>,
    outage: Option<Outage>,
    poll_backoff: Backoff,
    failed_jobs: u32,
    job_backoff: Backoff,
}

/// Polls that failed in a row.
struct Outage {
    first: Instant,
    last: Instant,
    /// Set once the outage counts as trouble.
    cause: Option<String>,
}

impl Source {
    pub fn new(queue: Arc<dyn JobQueue>, rng: &mut fastrand::Rng) -> Self {
        Self {
            queue,
            lane: None,
            running: 0,
            polls: 0,
            promised: 0,
            polled_at: None,
            delivered_at: Instant::now(),
            empty_at: None,
            paused_until: None,
            outage: None,
            poll_backoff: Backoff::new(MAX_BACKOFF, rng.u64(..)),
            failed_jobs: 0,
            job_backoff: Backoff::new(MAX_JOB_BACKOFF, rng.u64(..)),
        }
    }

    pub fn view(&self, orders: &Orders, now: Instant) -> QueueView {
        QueueView {
            allowance: orders.allowance(self.queue.name(), Duration::ZERO),
            in_use: self.running + self.promised,
            polls: self.polls,
            promised: self.promised,
            fifo: self.queue.is_fifo(),
            polled_ago: self.polled_at.map_or(Duration::MAX, |at| now - at),
            empty_ago: self.empty_at.map(|at| now - at).filter(|&ago| ago < EMPTY_TTL),
            paused: self.paused_until.is_some_and(|until| now < until),
        }
    }

    pub fn poll_answered(&mut self, is_empty: bool, now: Instant) {
        self.poll_backoff.reset();
        self.outage = None;
        self.empty_at = is_empty.then_some(now);
    }

    pub fn poll_failed(&mut self, failure: &Failure, now: Instant) {
        self.empty_at = Some(now);
        self.paused_until = Some(now + self.poll_backoff.next_pause());
        self.outage.take_if(|outage| now - outage.last >= FAILURE_TTL);
        let outage = self.outage.get_or_insert(Outage { first: now, last: now, cause: None });
        outage.last = now;
        if is_permanent(failure) || now - outage.first >= LONG_OUTAGE {
            outage.cause.get_or_insert_with(|| format!("queue {} cannot be polled: {failure}", self.queue.name()));
        } else {
            tracing::warn!(queue = self.queue.name(), %failure, "the poll failed; trying again");
        }
    }

    /// Why no job can be had from it.
    pub fn trouble(&self) -> Option<String> {
        self.outage.as_ref().filter(|outage| outage.last.elapsed() < FAILURE_TTL)?.cause.clone()
    }

    pub fn job_ended(&mut self, succeeded: bool, now: Instant) {
        self.running -= 1;
        self.failed_jobs = if succeeded { 0 } else { self.failed_jobs.saturating_add(1) };
        if succeeded {
            self.job_backoff.reset();
        } else if self.failed_jobs >= SUSPECT_FAILURES {
            self.paused_until = Some(now + self.job_backoff.next_pause());
        }
    }
}
