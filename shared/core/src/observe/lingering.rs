//! Workers that have been released and are still finishing jobs.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::clock::SizeAt;
use crate::model::time::apart;
use crate::model::{FleetReading, Jobs, WorkerState, Workers};

/// A worker with no job has gone within this time of its stop signal.
const SHUTDOWN_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Lingering {
    /// The workers on their way out at the latest count.
    counted: Option<SizeAt>,
    /// As many of them as were also at the count before.
    workers: Workers,
    /// When one last joined them.
    rose_at: Option<Timestamp>,
}

impl Lingering {
    /// The fewest jobs that they have between them.
    pub fn jobs(&mut self, fleet: &FleetReading, grace: Duration, now: Timestamp) -> Jobs {
        let going = Workers::count(fleet.workers.iter().filter(|worker| worker.state == WorkerState::Out));
        if going.is_zero() || self.counted.is_none_or(|counted| apart(counted.at, now) >= SHUTDOWN_TIME) {
            let before = self.counted.map_or(Workers::ZERO, |counted| counted.size);
            self.workers = before.min(going);
            self.rose_at = if going > before { Some(now) } else { self.rose_at.filter(|_| going.any()) };
            self.counted = going.any().then_some(SizeAt { at: now, size: going });
        }
        // What outstays the grace period is out for another cause, such as standby.
        let may_be_finishing = self.rose_at.is_some_and(|at| apart(at, now) <= grace);
        if may_be_finishing { Jobs(self.workers.min(going).0.into()) } else { Jobs::ZERO }
    }
}
