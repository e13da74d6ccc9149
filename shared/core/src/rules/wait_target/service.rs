//! The figures that say how the target is being met.

use headcount_protocol::WAIT_EDGES;
use serde::{Deserialize, Serialize};

use super::price::ALLOWED;
use super::terms::Terms;
use crate::fading::{Fading, kept};
use crate::load::workers_for;
use crate::situation::Situation;

/// "Lately" is about this many seconds.
const MEMORY: f64 = 900.0;
/// With less than this much of a job left in memory, there is nothing to say.
const FEWEST_JOBS: f64 = 0.2;

/// How the target is being met.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// Of the jobs that started lately.
    pub p95_wait_s: Option<f64>,
    /// Their share that started within the target, from 0 to 1.
    pub on_target: Option<f64>,
    /// Paid for and not used, since the last tick.
    pub idle_worker_hours: f64,
    /// The mean job time, as learned.
    pub job_time_s: Option<f64>,
    /// The spending cap or the max keeps the target out of reach.
    pub unreachable: bool,
}

impl Service {
    pub(super) fn is_missed(&self) -> bool {
        self.on_target.is_some_and(|share| share < 1.0 - ALLOWED)
    }
}

/// The waits of the jobs that started lately.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Waits {
    buckets: Vec<Fading>,
    late: Fading,
}

impl Waits {
    pub fn fade(&mut self, elapsed: f64) {
        let kept = kept(elapsed, MEMORY);
        for jobs in self.buckets.iter_mut().chain([&mut self.late]) {
            *jobs = Fading::new(if jobs.get() > 1e-3 { jobs.get() * kept } else { 0.0 });
        }
        while self.buckets.pop_if(|jobs| jobs.get() == 0.0).is_some() {}
    }

    pub fn record(&mut self, bucket: usize, jobs: f64, late: f64) {
        self.buckets.resize(self.buckets.len().max(bucket + 1), Fading::default());
        self.buckets[bucket].add(1.0, jobs);
        self.late.add(1.0, late);
    }

    pub fn service(&self, situation: &Situation, terms: &Terms) -> Service {
        let Situation { census, load, .. } = situation;
        let at_work = match situation.agents_count_jobs() {
            true => census.live - census.booting - census.not_working() - census.idle,
            false => workers_for(situation.running(), load.slots),
        };
        let idle = census.live.max(situation.in_service()).saturating_sub(at_work);
        let jobs = Some(self.buckets.iter().map(|jobs| jobs.get()).sum::<f64>()).filter(|&jobs| jobs >= FEWEST_JOBS);
        Service {
            p95_wait_s: jobs.map(|jobs| self.wait_of(jobs * (1.0 - ALLOWED))),
            on_target: jobs.map(|jobs| (1.0 - self.late.get() / jobs).clamp(0.0, 1.0)),
            // After a gap nobody knows what the workers did.
            idle_worker_hours: f64::from(idle) * terms.elapsed.min(2.0 * terms.tick) / 3600.0,
            ..Service::default()
        }
    }

    /// The wait of the job with this rank, taking each bucket's jobs to be spread evenly.
    fn wait_of(&self, mut rank: f64) -> f64 {
        let mut from = 0.0;
        for (jobs, to) in self.buckets.iter().zip(WAIT_EDGES.map(f64::from)) {
            if rank < jobs.get() {
                return from + (to - from) * rank / jobs.get();
            }
            (rank, from) = (rank - jobs.get(), to);
        }
        from
    }
}
