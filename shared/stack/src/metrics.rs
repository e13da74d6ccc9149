//! The stack's metrics. A figure that is not known is left out, never sent as zero.
//!
//! CloudWatch bills a series for each hour in which it has a value, so those that are nearly always zero are sent only
//! when they are not.

use headcount_aws::Metric;
use headcount_core::spec::Pool;
use headcount_core::time::{MINUTE, after};
use headcount_core::{Failure, Summary};
use headcount_engine::{Decision, PoolReport, timed};
use jiff::Timestamp;

use crate::Stack;
use crate::alarm_feed::Feed;

pub const NAMESPACE: &str = "Headcount";

/// The metrics of one run, to be sent together.
pub(crate) struct Batch {
    now: Timestamp,
    metrics: Vec<Metric>,
}

impl Batch {
    pub fn new(now: Timestamp) -> Self {
        Self { now, metrics: Vec::new() }
    }

    /// With no pool, it is the figure of the whole stack.
    pub fn add(&mut self, pool: Option<&Pool>, name: &'static str, value: impl Into<Option<f64>>) {
        let pool = pool.map(|pool| pool.name.clone());
        self.metrics.extend(value.into().map(|value| Metric { name, pool, value, at: self.now }));
    }

    fn add_unless_zero(&mut self, pool: Option<&Pool>, name: &'static str, value: impl Into<f64>) {
        self.add(pool, name, Some(value.into()).filter(|&value| value != 0.0));
    }

    pub fn add_reading(&mut self, pool: &Pool, summary: &Summary) {
        let pool = Some(pool);
        let count = |jobs: Option<u64>| jobs.map(|jobs| jobs as f64);
        self.add(pool, "JobsWaiting", count(summary.waiting));
        self.add(pool, "JobsRunning", count(summary.running));
        self.add(pool, "JobsDelayed", count(summary.delayed));
        self.add(pool, "WaitAge", summary.age_s);
        self.add_unless_zero(pool, "JobsHeld", summary.held as f64);
        let backlog = count(summary.waiting.map(|waiting| waiting - summary.held)).zip(summary.workers);
        self.add(pool, "BacklogPerWorker", backlog.map(|(jobs, workers)| jobs / f64::from(workers.max(1))));
    }

    /// An alarm with no new value goes on acting on its last. So an ask comes with a zero for the next minute, which
    /// ends the alarm if the publisher dies, and loses to the next ask if it lives, as the alarm takes the maximum.
    pub fn add_ask(&mut self, pool: &Pool, feed: &Feed) {
        self.add(Some(pool), "WorkersToAdd", f64::from(feed.workers_to_add));
        if let Some(ask) = self.metrics.last().filter(|ask| ask.value > 0.0) {
            self.metrics.push(Metric { value: 0.0, at: after(self.now, MINUTE), ..ask.clone() });
        }
    }

    /// `ticks` are those of one run, in order. A pool that another run held throughout is that run's to report.
    pub fn add_ticks(&mut self, pool: &Pool, ticks: &[PoolReport], has_dashboard: bool) {
        let decisions: Vec<&Decision> = ticks.iter().filter_map(|tick| tick.decision.as_ref()).collect();
        let beat = ticks.iter().any(PoolReport::is_heartbeat);
        let price = pool.hourly_price.map(|price| price.0);
        let pool = Some(pool);
        if beat || ticks.iter().any(PoolReport::failed) {
            self.add(pool, "Heartbeat", f64::from(beat));
        }
        let Some(last) = decisions.last().map(|decision| &decision.summary) else { return };
        self.add(pool, "Workers", last.workers.map(f64::from));
        self.add(pool, "WorkersWanted", last.wanted.map(f64::from));
        self.add_unless_zero(pool, "Released", decisions.iter().map(|decision| decision.released()).sum::<u32>());
        self.add_unless_zero(pool, "Surplus", last.surplus);
        self.add_unless_zero(pool, "StuckSurplus", last.stuck_surplus);
        self.add_unless_zero(pool, "AtMax", last.at_max);
        // One that is replaced at once shows in a single tick.
        let not_working = decisions.iter().map(|decision| decision.summary.not_working).max();
        self.add_unless_zero(pool, "WorkersNotWorking", not_working.unwrap_or(0));

        let mut idle_hours = last.idle.filter(|_| has_dashboard).map(|idle| f64::from(idle) / 60.0);
        if let Some(service) = &last.service {
            let services = decisions.iter().filter_map(|decision| decision.summary.service.as_ref());
            idle_hours = Some(services.map(|service| service.idle_worker_hours).sum());
            self.add(pool, "WaitP95", service.p95_wait_s);
            self.add(pool, "OnTargetShare", service.on_target);
            self.add_unless_zero(pool, "TargetUnreachable", service.unreachable);
        }
        self.add(pool, "IdleWorkerHours", idle_hours);
        self.add(pool, "IdleCost", idle_hours.zip(price).map(|(hours, price)| hours * price));
    }

    /// Adds the figure of the whole stack, which its alarms watch when the pools come from a file.
    pub fn roll_up(&mut self, name: &'static str, combine: fn(f64, f64) -> f64) {
        let values = self.metrics.iter().filter(|metric| metric.name == name).map(|metric| metric.value);
        self.add(None, name, values.reduce(combine));
    }

    /// Moves every value into the minute before.
    pub fn backdate(&mut self) {
        self.metrics.iter_mut().for_each(|metric| metric.at -= MINUTE);
    }

    pub async fn send(self, stack: &Stack) -> Result<(), Failure> {
        timed(stack.aws.put_metrics(NAMESPACE, &stack.name, &self.metrics)).await
    }
}
