//! The price of a late job: the idle time that it is worth paying to start one more job on target.
//!
//! One price for all moments is the cheapest way to a given share of late jobs, as it spends the allowed misses where
//! they save most. It starts from how uncertain the load is, and then moves until the share is right.

use serde::{Deserialize, Serialize};

use super::costs::Costs;
use crate::estimate::{ALLOWED_LATE, Flow, Timing};
use crate::model::ewma::{Ewma, decay};

/// The share of late jobs to aim at.
const AIM: f64 = 0.045;
/// The share is kept over about a week.
const MEMORY: f64 = 604_800.0;
/// Late jobs within this many seconds count as one burst.
const BURST_MEMORY: f64 = 1800.0;
const COLD_START: f64 = 600.0;
/// Late jobs come in bursts, so it aims lower by this part of their standard deviation.
const SAFETY_MARGIN: f64 = 0.25;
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
    seconds: Ewma,
    jobs: Ewma,
    late: Ewma,
    /// The late jobs of the present burst, and the sum of the squares of all bursts.
    burst: Ewma,
    bursts: Ewma,
    /// The spread of the slots needed, summed over time.
    spread: Ewma,
    /// The lasting part of the logarithm of the price.
    settled: Ewma,
}

impl Price {
    /// `is_powerless`: no price would have saved the late jobs, so they must not raise it.
    pub fn observe(&mut self, flow: &Flow, is_powerless: bool, spread: f64, elapsed: f64) {
        let weekly = decay(elapsed, MEMORY);
        let late = if is_powerless { flow.late.min(AIM * flow.started) } else { flow.late };
        self.seconds.update(weekly, elapsed);
        self.spread.update(weekly, spread * elapsed);
        self.jobs.update(weekly, flow.arrived);
        self.late.update(weekly, late);
        // The late jobs of a cold start must be made up for, but say nothing of the bursts to come.
        if self.seconds.get() > COLD_START {
            self.burst.update(decay(elapsed, BURST_MEMORY), late);
            self.bursts.update(weekly, 2.0 * late * self.burst.get());
        }

        let step = SETTLING * self.overspend().clamp(-2.0, 2.0) * flow.arrived / (self.jobs.get() + self.jobs_ahead());
        self.settled = Ewma::new((self.settled.get() + step).clamp(LOWEST, HIGHEST));
    }

    pub fn of_a_late_job(&self, timing: &Timing, costs: &Costs) -> f64 {
        let start = if costs.is_hourly { START_HOURLY } else { START_PER_SECOND };
        let launches = if costs.is_hourly { LAUNCHES_HOURLY } else { LAUNCHES_PER_SECOND };
        // In an exponential tail, one more spread of slots saves about as many jobs as are still late.
        let mut price = start * (self.spread.get() + timing.tick) / (AIM * (self.jobs.get() + 1.0));
        if timing.boots_in_time() {
            price = price.min(launches * costs.launch);
        }
        price * (self.overspend() + self.settled.get()).clamp(LOWEST, HIGHEST).exp()
    }

    pub fn is_overspent(&self) -> bool {
        self.late.get() > ALLOWED_LATE * self.jobs.get()
    }

    fn jobs_ahead(&self) -> f64 {
        PATIENT_JOBS + PATIENT_SECONDS * self.jobs.get() / (self.seconds.get() + 1.0)
    }

    /// The late jobs beyond the aim, on a scale that neither one burst nor a short history can swing far.
    fn overspend(&self) -> f64 {
        let jobs = self.jobs.get();
        let deviation = self.bursts.get().sqrt();
        let scale = AIM * (PATIENT_SHARE * jobs + self.jobs_ahead()) + PATIENT_DEVIATIONS * deviation;
        (self.late.get() + SAFETY_MARGIN * deviation - AIM * jobs) / scale
    }
}
