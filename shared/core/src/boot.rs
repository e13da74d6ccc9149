//! Learns the time from a launch to the first job.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::FleetReading;
use crate::config::Pool;
use crate::time::since;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BootTime {
    mean_s: Option<f64>,
    /// Workers that were ready by then have been counted.
    counted_to: Timestamp,
}

impl BootTime {
    pub fn estimate(&self, pool: &Pool) -> Duration {
        self.mean_s.and_then(|mean| Duration::try_from_secs_f64(mean).ok()).unwrap_or(pool.boot_time.0)
    }

    pub(crate) fn learn(&mut self, pool: &Pool, fleet: &FleetReading) {
        let counted_to = self.counted_to;
        for worker in &fleet.workers {
            let (Some(launched), Some(report)) = (worker.launched, &worker.agent.report) else { continue };
            if report.ready_at > counted_to && since(launched, report.ready_at) <= pool.boot_deadline.0 {
                let took = since(launched, report.ready_at).as_secs_f64();
                self.mean_s = Some(self.mean_s.map_or(took, |mean| mean + (took - mean) / 8.0));
                self.counted_to = self.counted_to.max(report.ready_at);
            }
        }
    }
}
