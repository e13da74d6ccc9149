//! Running totals of the work that agents report. Their size does not grow with the number of jobs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Where each bucket of waits ends, in seconds. They are the targets that people pick, so that a wait just within
/// its target never shares a bucket with one just past it. One more bucket holds all longer waits.
pub const WAIT_EDGES: [u32; 42] = [
    1, 2, 3, 5, 10, 15, 20, 25, 30, 40, 45, 50, 60, 75, 90, 100, 120, 150, 180, 210, 240, 300, 360, 420, 480, 600, 720,
    900, 1200, 1500, 1800, 2400, 2700, 3600, 5400, 7200, 10_800, 14_400, 21_600, 28_800, 43_200, 86_400,
];

/// The bucket that holds a wait of this many seconds.
pub fn bucket_of(wait_s: f64) -> usize {
    WAIT_EDGES.partition_point(|&edge| f64::from(edge) < wait_s)
}

/// Totals since some beginning. Two of them are subtracted to learn what happened in between.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub started: u64,
    pub completed: u64,
    pub failed: u64,
    /// The run time of the jobs that have ended, well or badly.
    pub busy_ms: u64,
    /// Of the jobs started whose sent time is known.
    pub waits: Histogram,
    pub waited_ms: u64,
}

impl Tally {
    pub fn start(&mut self, wait: Option<Duration>) {
        self.started += 1;
        if let Some(wait) = wait {
            self.waits.record(wait);
            self.waited_ms = self.waited_ms.saturating_add(wait.as_millis() as u64);
        }
    }

    pub fn end(&mut self, ran: Duration, succeeded: bool) {
        if succeeded {
            self.completed += 1;
        } else {
            self.failed += 1;
        }
        self.busy_ms += ran.as_millis() as u64;
    }

    pub fn add(&mut self, other: &Self) {
        self.started = self.started.saturating_add(other.started);
        self.completed = self.completed.saturating_add(other.completed);
        self.failed = self.failed.saturating_add(other.failed);
        self.busy_ms = self.busy_ms.saturating_add(other.busy_ms);
        self.waits.add(&other.waits);
        self.waited_ms = self.waited_ms.saturating_add(other.waited_ms);
    }
}

/// Counts of waits, shortest bucket first. Empty buckets at the end are left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(pub Vec<u64>);

impl Histogram {
    pub const BUCKETS: usize = WAIT_EDGES.len() + 1;

    pub fn record(&mut self, span: Duration) {
        let bucket = bucket_of(span.as_secs_f64());
        self.0.resize(self.0.len().max(bucket + 1), 0);
        self.0[bucket] += 1;
    }

    fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len().min(Self::BUCKETS)), 0);
        for (sum, count) in self.0.iter_mut().zip(&other.0) {
            *sum = sum.saturating_add(*count);
        }
    }
}
