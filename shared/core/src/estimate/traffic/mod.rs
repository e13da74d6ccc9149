//! How jobs arrive, run and wait, measured against a wait target.
//!
//! These are means and rates, so they are real numbers: times in seconds, capacity in slots.

mod flow;
pub(super) mod forecast;
mod from_counts;
pub(super) mod job_times;
pub(super) mod occupancy;
pub(super) mod timing;
pub(super) mod waits;

use std::time::Duration;

pub(crate) use flow::Flow;
use flow::FlowMeter;
use forecast::{Arrivals, Forecast};
use jiff::Timestamp;
use job_times::{JobTimeLearner, JobTimes};
use occupancy::Occupancy;
use serde::{Deserialize, Serialize};
pub(crate) use timing::Timing;
pub(crate) use waits::ALLOWED_LATE;
use waits::RecentWaits;

use super::backlog::Backlog;
use crate::model::ServiceLevel;
use crate::model::clock::Jump;
use crate::model::spec::WaitTarget;
use crate::model::time::since;
use crate::observe::Facts;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TrafficMemory {
    at: Option<Timestamp>,
    flow: FlowMeter,
    job_times: JobTimeLearner,
    forecast: Forecast,
    waits: RecentWaits,
}

pub(crate) struct Traffic {
    pub timing: Timing,
    pub slots: Occupancy,
    pub flow: Flow,
    pub backlog: Backlog,
    pub job_times: JobTimes,
    /// Whether the job times are more than the first guess.
    pub is_measured: bool,
    pub arrivals: Arrivals,
    pub service: ServiceLevel,
}

impl TrafficMemory {
    pub fn observe(
        &mut self,
        target: &WaitTarget,
        facts: &Facts,
        boot_time: Duration,
        work_is_hidden: bool,
    ) -> Traffic {
        let elapsed = self.time_passed(facts);
        let timing = Timing::new(target, facts, boot_time, elapsed, self.flow.lag());
        let slots = Occupancy::count(facts, &timing, work_is_hidden);
        let flow = self.flow.observe(facts, &timing, &slots, &mut self.job_times, &mut self.waits);
        let job_times = self.flow.bound(self.job_times.estimate(&timing));
        self.forecast.observe(flow.arrived, elapsed, job_times.fill_time(&timing));

        let is_measured = self.job_times.is_measured() || self.flow.has_seen_work();
        let service = ServiceLevel {
            p95_wait_s: self.waits.p95(),
            on_target: self.waits.on_target(),
            waits_are_estimated: !facts.job_signal.is_reported() || facts.pool.has_profiles(),
            job_time_is_estimated: facts.job_signal.is_inferred(),
            // After a gap nobody knows what the workers did.
            idle_worker_hours: idle_workers(facts) * elapsed.min(2.0 * timing.tick) / 3600.0,
            job_time_s: is_measured.then_some(job_times.mean),
            unreachable: false,
        };
        let backlog = self.flow.backlog().clone();
        Traffic { timing, slots, flow, backlog, job_times, is_measured, arrivals: self.forecast.arrivals(), service }
    }

    /// For when what was taken for a count of jobs turns out to be none.
    pub fn forget_job_times(&mut self) {
        self.job_times = JobTimeLearner::default();
    }

    /// The seconds since the last estimate. Nothing is learned from a gap, in which nobody saw what the workers did.
    fn time_passed(&mut self, facts: &Facts) -> f64 {
        let interval = facts.pool.interval;
        let Some(last) = self.at.replace(facts.now) else { return 0.0 };
        let elapsed = since(last, facts.now);
        if Jump::between(last, facts.now, interval).is_none() {
            return elapsed.as_secs_f64();
        }
        self.flow.skip(elapsed.saturating_sub(interval).as_secs_f64());
        interval.as_secs_f64()
    }
}

/// Those that are paid for and run no job.
fn idle_workers(facts: &Facts) -> f64 {
    let census = &facts.census;
    let at_work = if facts.knows_who_is_busy() {
        census.live - census.booting - census.not_working() - census.idle
    } else {
        facts.workers_for(facts.running())
    };
    (census.live.max(facts.in_service()) - at_work).as_f64()
}
