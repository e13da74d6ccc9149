//! Learns the time from a launch to the first job.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::FleetReading;
use crate::clock::no_later_than;
use crate::fading::Fading;
use crate::liveness::NEAR;
use crate::load::Load;
use crate::spec::Pool;
use crate::time::{after, apart, since};

/// The weight of each new boot in the mean and the deviation.
const GAIN: f64 = 1.0 / 8.0;
/// With this many mean deviations on top of the mean, about nine workers in ten are up.
const MARGIN: f64 = 1.5;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BootTime {
    mean_s: Option<Fading>,
    deviation_s: Fading,
    /// Workers that were ready by then have been counted.
    counted_to: Timestamp,
    /// Without agents: the last reading at which jobs were waiting for a fleet that had run none.
    unserved_at: Option<Timestamp>,
}

impl BootTime {
    /// The time after their launch by which most workers take jobs.
    pub fn estimate(&self, pool: &Pool) -> Duration {
        let seconds = self.mean_s.map(|mean| mean.get() + MARGIN * self.deviation_s.get());
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(pool.boot_time)
    }

    pub(crate) fn learn(&mut self, pool: &Pool, fleet: &FleetReading, load: &Load, now: Timestamp) {
        self.counted_to = self.counted_to.min(after(now, NEAR));
        no_later_than(&mut self.unserved_at, now);
        if pool.has_agents() {
            self.learn_from_agents(pool, fleet, now)
        } else {
            self.learn_from_counts(pool, fleet, load, now)
        }
    }

    /// Time runs from the launch, so a wait for capacity is never taken for booting.
    fn learn_from_agents(&mut self, pool: &Pool, fleet: &FleetReading, now: Timestamp) {
        let counted_to = self.counted_to;
        for worker in &fleet.workers {
            let (Some(launched), Some(report)) = (worker.launched, &worker.agent.report) else { continue };
            // A worker that is back from a warm pool may still show the report of its last life.
            // An agent whose clock is far from ours cannot time a boot against its launch.
            if report.ready_at > counted_to && report.ready_at >= launched && apart(report.at, now) <= NEAR {
                self.count(pool, since(launched, report.ready_at));
                self.counted_to = self.counted_to.max(report.ready_at);
            }
        }
    }

    /// Counts show a boot only when jobs wait for an empty fleet: it ends when the first of them runs.
    fn learn_from_counts(&mut self, pool: &Pool, fleet: &FleetReading, load: &Load, now: Timestamp) {
        let live = || fleet.workers.iter().filter(|worker| worker.is_live());
        let unserved = load.complete && load.waiting > 0 && load.running == 0;
        let before = self.unserved_at.take();
        if unserved && (before.is_some() || live().next().is_none()) {
            self.unserved_at = Some(now);
        } else if let Some(before) = before.filter(|&at| load.running > 0 && since(at, now) <= 2 * pool.interval)
            && let Some(launched) = live().filter_map(|worker| worker.launched).min().filter(|&at| at <= before)
        {
            self.count(pool, since(launched, now));
        }
    }

    fn count(&mut self, pool: &Pool, took: Duration) {
        if took <= pool.boot_deadline {
            let mean = self.mean_s.get_or_insert(Fading::new(took.as_secs_f64()));
            let error = took.as_secs_f64() - mean.get();
            mean.add(1.0, GAIN * error);
            self.deviation_s.add(1.0 - GAIN, GAIN * error.abs());
        }
    }
}
