//! A queue that tells what SQS and CloudWatch would: counts, and per-minute rates some minutes late.

use std::collections::VecDeque;

use headcount_core::{MinuteRates, QueueReading};
use jiff::Timestamp;

use crate::clock::{MINUTE, Nanos};

/// A minute's rates can be read this long after it ends.
const RATES_LATE: Nanos = 3 * MINUTE;
const RATES_SHOWN: usize = 12;

#[derive(Default)]
pub(super) struct Queue {
    pub lane: usize,
    waiting: VecDeque<u32>,
    running: u64,
    /// Waiting and running, taken for ticks that are yet to come.
    counts: VecDeque<(u64, u64)>,
    /// Sent and deleted in each minute from `first_minute`, which have not been shown yet.
    minutes: VecDeque<(u32, u32)>,
    first_minute: u64,
}

impl Queue {
    pub fn new(lane: usize) -> Self {
        Self { lane, ..Self::default() }
    }

    pub fn head(&self) -> Option<u32> {
        self.waiting.front().copied()
    }

    pub fn send(&mut self, job: u32, now: Nanos) {
        self.waiting.push_back(job);
        self.minute(now).0 += 1;
    }

    pub fn receive(&mut self) -> u32 {
        self.running += 1;
        self.waiting.pop_front().expect("a job is received only when the queue has a head")
    }

    pub fn put_back(&mut self, job: u32) {
        self.running -= 1;
        self.waiting.push_front(job);
    }

    pub fn delete(&mut self, now: Nanos) {
        self.running -= 1;
        self.minute(now).1 += 1;
    }

    fn minute(&mut self, now: Nanos) -> &mut (u32, u32) {
        let index = (now / MINUTE - self.first_minute) as usize;
        self.minutes.resize(self.minutes.len().max(index + 1), (0, 0));
        &mut self.minutes[index]
    }

    pub fn take_counts(&mut self) {
        self.counts.push_back((self.waiting.len() as u64, self.running));
    }

    /// Brings the last tick's reading up to date.
    pub fn read(&mut self, reading: &mut QueueReading, now: Nanos, start: Timestamp) {
        let (waiting, running) = self.counts.pop_front().expect("counts are taken for every tick");
        (reading.waiting, reading.running) = (waiting, Some(running));
        while (self.first_minute + 1) * MINUTE + RATES_LATE <= now {
            let (sent, deleted) = self.minutes.pop_front().unwrap_or_default();
            let start = super::timestamp(start, self.first_minute * MINUTE);
            reading.rates.push(MinuteRates { start, sent: sent.into(), deleted: deleted.into() });
            self.first_minute += 1;
        }
        reading.rates.drain(..reading.rates.len().saturating_sub(RATES_SHOWN));
    }
}
