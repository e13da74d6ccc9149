//! Learns the time from a launch to the first job.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::clock::NEAR;
use crate::model::ewma::Ewma;
use crate::model::time::{after, apart, since};
use crate::observe::{Facts, IdleProof, Records};

/// The weight of each new boot in the mean and the deviation.
const WEIGHT: f64 = 1.0 / 8.0;
/// With this many mean deviations on top of the mean, about nine workers in ten are up.
const MARGIN: f64 = 1.5;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct BootTime {
    mean_s: Option<Ewma>,
    deviation_s: Ewma,
    /// Workers that were ready by then have been counted.
    counted_to: Timestamp,
    /// Without agents: the last reading at which jobs were waiting for a fleet that had run none.
    unserved_at: Option<Timestamp>,
}

impl BootTime {
    /// `None` until a boot has been timed.
    pub fn estimate(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.mean_s?.get() + MARGIN * self.deviation_s.get()).ok()
    }

    pub fn learn(&mut self, facts: &Facts) {
        self.counted_to = self.counted_to.min(after(facts.now, NEAR));
        match facts.records {
            Records::NotUsed => self.learn_from_counts(facts),
            // A guard reports before its worker's program has loaded.
            _ if facts.idle_proof == IdleProof::StopSignal => self.learn_from_counts(facts),
            Records::Read | Records::Unreadable => self.learn_from_reports(facts),
        }
    }

    /// Time runs from the launch, so a wait for capacity is never taken for booting.
    fn learn_from_reports(&mut self, facts: &Facts) {
        let counted_to = self.counted_to;
        for worker in &facts.fleet.workers {
            let (Some(launched), Some(report)) = (worker.launched, &worker.agent.report) else { continue };
            // A worker that is back from a warm pool may still show the report of its last life.
            let is_new = !report.loading && report.ready_at > counted_to && report.ready_at >= launched;
            // A worker from before the pool had agents may have been given its own long after it came up.
            let is_whole = facts.reports_since.is_some_and(|since| after(launched, NEAR) >= since);
            // An agent whose clock is far from ours cannot time a boot against its launch.
            if is_new && is_whole && apart(report.at, facts.now) <= NEAR {
                self.record(since(launched, report.ready_at), facts.pool.boot_deadline);
                self.counted_to = self.counted_to.max(report.ready_at);
            }
        }
    }

    /// Counts show a boot only when jobs wait for an empty fleet: it ends when the first of them runs.
    fn learn_from_counts(&mut self, facts: &Facts) {
        let Facts { pool, fleet, load, now, .. } = facts;
        let is_unserved = load.is_complete && load.waiting.any() && load.running.is_zero();
        let unserved_at = self.unserved_at.take().map(|at| at.min(*now));
        if is_unserved && (unserved_at.is_some() || facts.census.live.is_zero()) {
            self.unserved_at = Some(*now);
            return;
        }
        let Some(unserved_at) = unserved_at else { return };
        let has_just_begun = load.running.any() && since(unserved_at, *now) <= 2 * pool.interval;
        let first_launch = fleet.live_workers().filter_map(|worker| worker.launched).min();
        if let Some(launched) = first_launch.filter(|&launched| has_just_begun && launched <= unserved_at) {
            self.record(since(launched, *now), pool.boot_deadline);
        }
    }

    /// A boot that missed its deadline is a failure, and no sample.
    pub fn record(&mut self, took: Duration, deadline: Duration) {
        if took <= deadline {
            let mean = self.mean_s.get_or_insert(Ewma::new(took.as_secs_f64()));
            let error = took.as_secs_f64() - mean.get();
            mean.add(WEIGHT * error);
            self.deviation_s.update(1.0 - WEIGHT, WEIGHT * error.abs());
        }
    }
}
