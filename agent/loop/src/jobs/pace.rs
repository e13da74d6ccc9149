//! How fast a queue's jobs go, and so how many messages and polls keep the slots full. Pure.

use std::time::Duration;

use super::ports::BATCH;

/// Only behind jobs as short as this may a message wait for its slot.
const SHORT_JOB: Duration = Duration::from_millis(500);
/// What is taken ahead lasts the slots for this long, which is a slow round trip.
const HORIZON: Duration = Duration::from_millis(50);
/// Polls of one queue that may run side by side. Each takes an open file.
pub const MAX_POLL_WIDTH: u32 = 64;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// Short jobs that have succeeded in a row.
    streak: u32,
    /// A moving average of their times.
    job_time: Duration,
    /// Polls that may run beside the first. It grows while they come back full, so a trickle is served by one or two.
    extra_polls: u32,
}

impl Pace {
    pub fn job_ended(&mut self, ran: Duration, succeeded: bool) {
        if !succeeded || ran > SHORT_JOB {
            return self.forget_jobs();
        }
        self.streak = self.streak.saturating_add(1);
        let weight = self.streak.min(BATCH);
        self.job_time = (self.job_time * (weight - 1) + ran) / weight;
    }

    pub fn forget_jobs(&mut self) {
        self.streak = 0;
    }

    pub fn poll_answered(&mut self, asked: u32, got: u32) {
        self.extra_polls = match got {
            0 => self.extra_polls / 2,
            _ if got < asked => self.extra_polls.saturating_sub(1),
            _ => (self.extra_polls + 1).min(MAX_POLL_WIDTH - 1),
        };
    }

    pub fn width(&self) -> u32 {
        1 + self.extra_polls
    }

    /// With a value, every poll is for a full batch, and one may begin while fewer messages than this are on hand beyond
    /// the slots. `None` means that only free slots are polled for.
    pub fn read_ahead(&self, slots: u32, is_fifo: bool, counts_receives: bool) -> Option<u32> {
        let batch_a_slot = slots * (BATCH - 1);
        match (is_fifo, counts_receives) {
            _ if slots < BATCH || self.streak < BATCH => None,
            // A batch may be all of one group, and behind a job that failed the rest would each lose a receive.
            (true, true) => None,
            (true, false) => Some(batch_a_slot),
            // What is taken is never handed back for waiting too long, so little is taken.
            (false, true) => Some(0),
            (false, false) => {
                let jobs = f64::from(slots) * HORIZON.div_duration_f64(self.job_time);
                Some((jobs as u32).min(batch_a_slot))
            }
        }
    }
}
