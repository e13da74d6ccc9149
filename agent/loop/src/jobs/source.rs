//! A queue, and what this worker has going on with it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::Failure;
use jiff::Timestamp;
use tokio::time::Instant;

use super::batch::Batched;
use super::job::Job;
use super::pace::Pace;
use super::polls::{PROBE, Poll, QueueView};
use super::ports::{BATCH, is_permanent};
use super::{JobQueue, Message};
use crate::backoff::Backoff;
use crate::{Delivery, Orders};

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
/// A delete that takes longer holds a slot, so that a worker that cannot delete does not run through the queue.
const SLOW_DELETE: Duration = Duration::from_secs(1);
/// A message that has had no slot for this long is behind jobs that were not short after all.
const MAX_HOLD: Duration = Duration::from_secs(10);

pub(super) struct Source {
    pub queue: Arc<dyn JobQueue>,
    calls: Arc<Batched>,
    /// The last lane that a grant put it in. Its jobs count there even after the lane has closed.
    pub lane: Option<Arc<str>>,
    /// Received, and not yet started or handed back. The oldest is first.
    pub held: VecDeque<Job>,
    pub running: u32,
    /// The FIFO groups of the running jobs.
    pub busy_groups: BTreeSet<String>,
    /// Since when each finished job's message has been waiting for its delete, by the job's serial number.
    pub deleting: BTreeMap<u64, Instant>,
    pub polls: u32,
    /// Slots promised to those polls.
    pub promised: u32,
    pub polled_at: Option<Instant>,
    pub delivered_at: Instant,
    pub empty_at: Option<Instant>,
    pub paused_until: Option<Instant>,
    /// When it last had nothing to give. Unlike `empty_at`, this outlasts the next message, and no failure sets it.
    last_empty: Option<Instant>,
    pace: Pace,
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
            calls: Arc::new(Batched::new(Arc::clone(&queue))),
            queue,
            lane: None,
            held: VecDeque::new(),
            running: 0,
            busy_groups: BTreeSet::new(),
            deleting: BTreeMap::new(),
            polls: 0,
            promised: 0,
            polled_at: None,
            delivered_at: Instant::now(),
            empty_at: None,
            paused_until: None,
            last_empty: None,
            pace: Pace::default(),
            outage: None,
            poll_backoff: Backoff::new(MAX_BACKOFF, rng.u64(..)),
            failed_jobs: 0,
            job_backoff: Backoff::new(MAX_JOB_BACKOFF, rng.u64(..)),
        }
    }

    /// The slots that its jobs have, or could take without another poll.
    pub fn in_use(&self) -> u32 {
        self.running + self.held.len() as u32 + self.promised
    }

    pub fn view(&self, orders: &Orders, slots: u32, now: Instant) -> QueueView {
        let allowance = orders.allowance(self.queue.name(), Duration::ZERO);
        let read_ahead = self.pace.read_ahead(slots, self.queue.is_fifo(), self.queue.counts_receives());
        // A lone slot is most likely after the next message of the group that its delete still holds back.
        let follows_delete = slots == 1 && self.queue.is_fifo();
        let holds_slot = |since: &&Instant| follows_delete || now - **since > SLOW_DELETE;
        let slow_deletes = self.deleting.values().filter(holds_slot).count() as u32;
        QueueView {
            // Under a cap, a message on hand may never be allowed to start.
            read_ahead: read_ahead.filter(|_| allowance.limit >= slots && slow_deletes == 0),
            allowance,
            in_use: self.in_use() + slow_deletes,
            width: self.pace.width(),
            polls: self.polls,
            promised: self.promised,
            fifo: self.queue.is_fifo(),
            polled_ago: self.polled_at.map_or(Duration::MAX, |at| now - at),
            empty_ago: self.empty_at.map(|at| now - at).filter(|&ago| ago < EMPTY_TTL),
            paused: self.paused_until.is_some_and(|until| now < until),
        }
    }

    pub fn poll_answered(&mut self, poll: Poll, began: Instant, messages: Vec<Message>, rng: &mut fastrand::Rng) {
        let now = Instant::now();
        let was_watching = self.last_empty.is_some_and(|at| began < at + PROBE);
        if messages.is_empty() {
            self.last_empty = Some(now);
        } else if was_watching && now - began > PROBE {
            // A waiting poll is answered as soon as there is a message.
            self.last_empty = self.last_empty.max(Some(now - PROBE));
        }
        self.poll_backoff.reset();
        self.outage = None;
        self.empty_at = messages.is_empty().then_some(now);
        self.pace.poll_answered(poll.slots, messages.len() as u32);
        let is_full = messages.len() == BATCH as usize;
        for message in messages {
            self.held.push_back(Job::new(Arc::clone(&self.calls), message, is_full, rng.u64(..)));
        }
    }

    /// The group in which the job must keep its turn. A standard queue's groups have no order.
    pub fn group_of<'a>(&self, job: &'a Job) -> Option<&'a String> {
        job.message.group.as_ref().filter(|_| self.queue.is_fifo())
    }

    pub fn wait_of(&self, job: &Job, now: Timestamp) -> Option<Duration> {
        let Message { sent, receives, .. } = *job.message;
        let empty_ago = self.last_empty.map(|at| at.min(job.received).elapsed());
        Delivery { sent, receives, delay: self.queue.delay(), empty_ago }.wait(now)
    }

    /// When the messages on hand had better go to another worker. Never, if that would cost them a receive.
    pub fn hold_ends(&self) -> Option<Instant> {
        self.held.front().filter(|_| !self.queue.counts_receives()).map(|job| job.received + MAX_HOLD)
    }

    /// Gives up all the messages on hand if one has been held too long, so that none overtakes another of its group.
    pub fn take_stale(&mut self, now: Instant) -> VecDeque<Job> {
        if self.hold_ends().is_none_or(|end| now < end) {
            return VecDeque::new();
        }
        self.pace.forget_jobs();
        std::mem::take(&mut self.held)
    }

    /// Gives up the messages on hand that are behind a failed job of this group.
    pub fn take_group(&mut self, group: &String) -> VecDeque<Job> {
        let held = std::mem::take(&mut self.held);
        let (behind, others) = held.into_iter().partition(|job| job.message.group.as_ref() == Some(group));
        self.held = others;
        behind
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

    pub fn job_ended(&mut self, ran: Duration, succeeded: bool, now: Instant) {
        self.running -= 1;
        self.pace.job_ended(ran, succeeded);
        self.failed_jobs = if succeeded { 0 } else { self.failed_jobs.saturating_add(1) };
        if succeeded {
            self.job_backoff.reset();
        } else if self.failed_jobs >= SUSPECT_FAILURES {
            self.paused_until = Some(now + self.job_backoff.next_pause());
        }
    }
}
