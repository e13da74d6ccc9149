//! The price of a late job: the idle time that it is worth paying to start one more job on target.
//!
//! One price for all moments is the cheapest way to a given share of late jobs, as it spends the allowed misses where
//! they save most. It starts from how uncertain the load is, and then moves until the share is right.

use serde::{Deserialize, Serialize};

use super::flow::Flow;
use super::terms::Terms;
use crate::fading::{Fading, kept};

/// The share of jobs that may be late, and the share to aim at.
pub(super) const ALLOWED: f64 = 0.05;
const AIM: f64 = 0.045;
/// The share is kept over about a week.
const MEMORY: f64 = 604_800.0;
/// Misses within this many seconds count as one lump.
const LUMP_MEMORY: f64 = 1800.0;
const COLD_START: f64 = 600.0;
/// Misses come in lumps, so this part of their standard deviation is kept in hand.
const IN_HAND: f64 = 0.25;
/// The price moves by a factor of e for an overspend of: the allowance of this many jobs and seconds, of this part of
/// all jobs, and this part of the deviation.
const PATIENT_JOBS: f64 = 250.0;
const PATIENT_SECONDS: f64 = 10_000.0;
const PATIENT_SHARE: f64 = 0.015;
const PATIENT_DEVIATIONS: f64 = 0.12;
/// How fast a lasting overspend is built into the price.
const SETTLING: f64 = 1.5;
/// How far the logarithm of the price may move. Were it to fall far in good times, the next large burst would be let
/// go whole.
const LOWEST: f64 = -1.5;
const HIGHEST: f64 = 5.0;
/// The starting price, in spreads for each allowed miss.
const START_PER_SECOND: f64 = 5.0;
const START_HOURLY: f64 = 1.2;
/// Where a launch can still save a job, the starting price is at most this many launches.
const LAUNCHES_PER_SECOND: f64 = 2.7;
const LAUNCHES_HOURLY: f64 = 0.45;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Price {
    seconds: Fading,
    jobs: Fading,
    late: Fading,
    /// The late jobs of the present lump, and the sum of the squares of all lumps.
    lump: Fading,
    lumps: Fading,
    /// The spread of the slots needed, summed over time.
    spread: Fading,
    /// The lasting part of the logarithm of the price.
    settled: Fading,
}

impl Price {
    pub fn observe(&mut self, flow: &Flow, is_powerless: bool, spread: f64, elapsed: f64) {
        let left = kept(elapsed, MEMORY);
        let seconds = self.seconds.add(left, elapsed);
        self.spread.add(left, spread * elapsed);
        let jobs = self.jobs.add(left, flow.arrived);
        let late = if is_powerless { flow.late.min(AIM * flow.started) } else { flow.late };
        self.late.add(left, late);
        // The misses of a cold start must be made up for, but say nothing of the lumps to come.
        if seconds > COLD_START {
            let lump = self.lump.add(kept(elapsed, LUMP_MEMORY), late);
            self.lumps.add(left, 2.0 * late * lump);
        }

        let step = SETTLING * self.overspend().clamp(-2.0, 2.0) * flow.arrived / (jobs + self.jobs_ahead());
        self.settled = Fading::new((self.settled.get() + step).clamp(LOWEST, HIGHEST));
    }

    pub fn of_a_late_job(&self, terms: &Terms) -> f64 {
        let (start, launches) =
            if terms.hourly { (START_HOURLY, LAUNCHES_HOURLY) } else { (START_PER_SECOND, LAUNCHES_PER_SECOND) };
        // In an exponential tail, one more spread of slots saves about as many jobs as are still late.
        let mut price = start * (self.spread.get() + terms.tick) / (AIM * (self.jobs.get() + 1.0));
        if terms.boots_in_time() {
            price = price.min(launches * terms.launch_cost());
        }
        price * (self.overspend() + self.settled.get()).clamp(LOWEST, HIGHEST).exp()
    }

    pub fn is_overspent(&self) -> bool {
        self.late.get() > ALLOWED * self.jobs.get()
    }

    fn jobs_ahead(&self) -> f64 {
        PATIENT_JOBS + PATIENT_SECONDS * self.jobs.get() / (self.seconds.get() + 1.0)
    }

    /// The late jobs beyond the aim, on a scale that neither one lump nor a short history can swing far.
    fn overspend(&self) -> f64 {
        let (jobs, deviation) = (self.jobs.get(), self.lumps.get().sqrt());
        let scale = AIM * (PATIENT_SHARE * jobs + self.jobs_ahead()) + PATIENT_DEVIATIONS * deviation;
        (self.late.get() + IN_HAND * deviation - AIM * jobs) / scale
    }
}
