//! The waits of the jobs that started lately.

use headcount_protocol::WAIT_EDGES;
use serde::{Deserialize, Serialize};

use crate::model::ewma::{Ewma, decay};

/// The share of jobs that may start later than the target.
pub(crate) const ALLOWED_LATE: f64 = 0.05;
/// "Lately" is about this many seconds.
const MEMORY: f64 = 900.0;
/// With less than this much of a job left in memory, there is nothing to say.
const FEWEST_JOBS: f64 = 0.2;

/// A histogram with the buckets that agents use.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RecentWaits {
    buckets: Vec<Ewma>,
    late: Ewma,
}

impl RecentWaits {
    pub fn decay(&mut self, elapsed: f64) {
        let decay = decay(elapsed, MEMORY);
        for jobs in self.buckets.iter_mut().chain([&mut self.late]) {
            *jobs = Ewma::new(if jobs.get() > 1e-3 { jobs.get() * decay } else { 0.0 });
        }
        while self.buckets.last().is_some_and(|jobs| jobs.get() == 0.0) {
            self.buckets.pop();
        }
    }

    pub fn record(&mut self, bucket: usize, jobs: f64, late: f64) {
        self.buckets.resize(self.buckets.len().max(bucket + 1), Ewma::default());
        self.buckets[bucket].add(jobs);
        self.late.add(late);
    }

    /// The share that started within the target.
    pub fn on_target(&self) -> Option<f64> {
        Some((1.0 - self.late.get() / self.jobs()?).clamp(0.0, 1.0))
    }

    /// Takes each bucket's jobs to be spread evenly over it.
    pub fn p95(&self) -> Option<f64> {
        let mut rank = self.jobs()? * (1.0 - ALLOWED_LATE);
        let mut from = 0.0;
        for (jobs, to) in self.buckets.iter().zip(WAIT_EDGES.map(f64::from)) {
            if rank < jobs.get() {
                return Some(from + (to - from) * rank / jobs.get());
            }
            rank -= jobs.get();
            from = to;
        }
        Some(from)
    }

    fn jobs(&self) -> Option<f64> {
        let jobs: f64 = self.buckets.iter().map(|jobs| jobs.get()).sum();
        (jobs >= FEWEST_JOBS).then_some(jobs)
    }
}

/// The share of a bucket's waits that are longer than `limit`, taking them to be spread evenly over it.
pub(crate) fn share_above(bucket: usize, limit: f64) -> f64 {
    let from = bucket.checked_sub(1).map_or(0.0, |below| f64::from(WAIT_EDGES[below]));
    let to = WAIT_EDGES.get(bucket).map_or(2.0 * from, |&edge| f64::from(edge));
    ((to - limit) / (to - from)).clamp(0.0, 1.0)
}
