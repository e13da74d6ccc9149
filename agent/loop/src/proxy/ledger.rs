//! The messages that the worker holds, and what its calls show of its jobs.
//!
//! The worker is taken to run its oldest messages, as many as it has slots. The others wait inside it.

use std::collections::VecDeque;
use std::time::Duration;

use headcount_protocol::Tally;
use jiff::Timestamp;
use tokio::time::Instant;

use super::Delivery;
use crate::wait;

/// A delete this soon after the receive may have come before the job.
const EARLY_DELETE: Duration = Duration::from_secs(1);
const MAX_LAPSED: usize = 1000;

pub(super) struct Ledger {
    slots: usize,
    deletes_last: bool,
    /// Oldest first.
    held: VecDeque<Held>,
    /// Messages whose visibility ran out with no delete. The job has failed, or is still running.
    lapsed: VecDeque<Lapsed>,
    /// The last lapse that no delete can clear: it no longer fits there, or its message was handed back.
    forgotten_lapse: Option<Instant>,
    /// Since the worker last started, a job may have outlived its message.
    pub may_delete_first: bool,
    /// The worker is Celery, with its early acknowledgement. Nothing shows when its jobs end.
    pub hides_jobs: bool,
    pub tally: Tally,
    /// When a message last came or went.
    pub changed_at: Instant,
}

struct Held {
    queue: usize,
    delivery: Delivery,
    received: Instant,
    /// `None` once it is deleted.
    expires: Option<Instant>,
    deleted_early: bool,
    /// `None` while it waits for a slot.
    start: Option<Start>,
}

#[derive(Clone, Copy)]
struct Start {
    at: Instant,
    time: Timestamp,
}

struct Lapsed {
    receipt: String,
    at: Instant,
}

impl Held {
    fn is_hidden(&self) -> bool {
        self.expires.is_some_and(|at| Instant::now() < at)
    }
}

impl Ledger {
    pub fn new(slots: u32, deletes_last: bool) -> Self {
        Self {
            slots: slots as usize,
            deletes_last,
            held: VecDeque::new(),
            lapsed: VecDeque::new(),
            forgotten_lapse: None,
            may_delete_first: false,
            hides_jobs: false,
            tally: Tally::default(),
            changed_at: Instant::now(),
        }
    }

    pub fn deliver(&mut self, queue: usize, delivery: Delivery, visibility: Duration, now: Timestamp) {
        // Celery deletes a prefetched or scheduled task late, and yet before it runs it.
        self.may_delete_first |= delivery.is_celery && !self.deletes_last;
        let received = Instant::now();
        let expires = Some(received + visibility);
        self.held.push_back(Held { queue, delivery, received, expires, deleted_early: false, start: None });
        self.changed_at = received;
        self.fill_slots(now);
    }

    pub fn deleting(&mut self, receipt: &str) {
        let Some(index) = self.find(receipt) else { return };
        let held = &mut self.held[index];
        if !self.deletes_last && held.received.elapsed() < EARLY_DELETE {
            held.deleted_early = true;
            self.may_delete_first = true;
            self.hides_jobs |= held.delivery.is_celery;
        }
    }

    /// After an early delete the job counts as running until the worker asks for more. That times it rightly, whether
    /// it was short or had yet to begin.
    pub fn deleted(&mut self, receipt: &str, now: Timestamp) {
        match self.find(receipt) {
            Some(index) if self.held[index].deleted_early => self.held[index].expires = None,
            Some(index) => drop(self.end(index, true, now)),
            None => self.lapsed.retain(|lapsed| lapsed.receipt != receipt),
        }
    }

    pub fn hidden(&mut self, receipt: &str, span: Duration, now: Timestamp) {
        match self.find(receipt) {
            Some(index) if span.is_zero() => drop(self.end(index, false, now)),
            Some(index) => self.held[index].expires = Some(Instant::now() + span),
            None => {}
        }
    }

    /// The worker is asking for more, so a message that is no longer hidden no longer keeps a slot.
    pub fn sweep(&mut self, now: Timestamp) {
        while let Some(index) = self.held.iter().position(|held| !held.is_hidden()) {
            let is_deleted = self.held[index].expires.is_none();
            let Some(held) = self.end(index, is_deleted, now).filter(|_| !is_deleted) else { continue };
            self.lapsed.push_back(Lapsed { receipt: held.delivery.receipt, at: Instant::now() });
            if self.lapsed.len() > MAX_LAPSED {
                self.forgotten_lapse = self.lapsed.pop_front().map(|lapsed| lapsed.at);
            }
        }
    }

    /// Counts every job as over, although it may run on. Returns the queue and the receipt of each message that is still hidden.
    pub fn give_up(&mut self, now: Timestamp) -> Vec<(usize, String)> {
        let mut hidden = Vec::new();
        while let Some(is_deleted) = self.held.front().map(|held| held.expires.is_none()) {
            self.forgotten_lapse = Some(Instant::now());
            let held = self.end(0, is_deleted, now).filter(Held::is_hidden);
            hidden.extend(held.map(|held| (held.queue, held.delivery.receipt)));
        }
        hidden
    }

    /// The worker has stopped, so nothing that it received can still be running.
    pub fn clear_doubts(&mut self) {
        self.lapsed.clear();
        self.forgotten_lapse = None;
        self.may_delete_first = false;
    }

    pub fn last_lapse(&self) -> Option<Instant> {
        self.lapsed.back().map(|lapsed| lapsed.at).max(self.forgotten_lapse)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn has_hidden_messages(&self) -> bool {
        self.held.iter().any(Held::is_hidden)
    }

    pub fn held_from(&self, queue: usize) -> u32 {
        self.held.iter().filter(|held| held.queue == queue).count() as u32
    }

    /// Of the running jobs, the oldest first.
    pub fn starts(&self) -> impl Iterator<Item = Timestamp> {
        self.held.iter().map_while(|held| Some(held.start?.time))
    }

    fn find(&self, receipt: &str) -> Option<usize> {
        self.held.iter().position(|held| held.expires.is_some() && held.delivery.receipt == receipt)
    }

    fn end(&mut self, index: usize, succeeded: bool, now: Timestamp) -> Option<Held> {
        let mut held = self.held.remove(index)?;
        // A worker that runs more at once than its slots ends jobs that had none. Their time is in the others'.
        let start = start(&mut held, &mut self.tally, now);
        self.tally.end(start.at.elapsed(), succeeded);
        self.changed_at = Instant::now();
        self.fill_slots(now);
        Some(held)
    }

    fn fill_slots(&mut self, now: Timestamp) {
        for held in self.held.iter_mut().take(self.slots) {
            start(held, &mut self.tally, now);
        }
    }
}

fn start(held: &mut Held, tally: &mut Tally, now: Timestamp) -> Start {
    *held.start.get_or_insert_with(|| {
        let Delivery { sent, receives, delay, .. } = held.delivery;
        tally.start(wait::Delivery { sent, receives, delay, empty_ago: None }.wait(now));
        Start { at: Instant::now(), time: now }
    })
}
