//! Running totals of the work that agents report. Their size does not grow with the number of jobs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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
    /// Of the jobs that have ended.
    pub job_times: Histogram,
}

impl Tally {
    pub fn start(&mut self, wait: Option<Duration>) {
        self.started += 1;
        wait.into_iter().for_each(|wait| self.waits.record(wait));
    }

    pub fn end(&mut self, ran: Duration, succeeded: bool) {
        *(if succeeded { &mut self.completed } else { &mut self.failed }) += 1;
        self.busy_ms += ran.as_millis() as u64;
        self.job_times.record(ran);
    }

    pub fn add(&mut self, other: &Self) {
        self.started = self.started.saturating_add(other.started);
        self.completed = self.completed.saturating_add(other.completed);
        self.failed = self.failed.saturating_add(other.failed);
        self.busy_ms = self.busy_ms.saturating_add(other.busy_ms);
        self.waits.add(&other.waits);
        self.job_times.add(&other.job_times);
    }
}

/// Counts of durations in buckets that each end √2 times later than the last, from one second up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(pub Vec<u64>);

impl Histogram {
    const BUCKETS: usize = 36;

    pub fn record(&mut self, span: Duration) {
        let bucket = ((2.0 * span.as_secs_f64().log2()).ceil().max(0.0) as usize).min(Self::BUCKETS - 1);
        self.0.resize(self.0.len().max(bucket + 1), 0);
        self.0[bucket] += 1;
    }

    fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len().min(Self::BUCKETS)), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(sum, count)| *sum = sum.saturating_add(*count));
    }
}
