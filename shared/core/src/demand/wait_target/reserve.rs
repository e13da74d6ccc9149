//! The slots to hold for jobs that have not arrived yet.
//!
//! The slots that will be needed a boot time from now are uncertain. One more is worth holding while the late jobs that
//! it saves, at their price, outweigh its own time.

use std::f64::consts::FRAC_PI_2;

use super::costs::Costs;
use crate::estimate::Traffic;

/// The variance that arrivals and endings add to a count which lets go of jobs gradually.
const ARRIVAL_VARIANCE: f64 = 0.33;
const ENDING_VARIANCE: f64 = 0.5;
/// The variance that slots add by coming whole.
const GRAIN: f64 = 0.7;
/// The least shape of the gamma distribution that its approximation holds for.
const LEAST_SHAPE: f64 = 0.15;
/// A slot must be worth more to be launched than to be kept, as a launch has its own cost. These scale the price.
const GROW_PER_SECOND: f64 = 0.3;
const GROW_HOURLY: f64 = 0.27;
const KEEP_HOURLY: f64 = 9.0;
/// A slot that spares a launch is worth this much of the price, and at most this many times the launches spared.
const RESCUE_PRICE: f64 = 0.65;
const RESCUE_PREMIUM: f64 = 1.7;
/// Where only spares can meet the target, they still go after this many seconds without a job.
const LONGEST_QUIET: f64 = 43_200.0;
/// And all but one go after this many.
const LONG_QUIET: f64 = 10_800.0;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reserve {
    pub need: f64,
    pub keep: f64,
}

/// The slots that will be needed: some for certain, and more by a gamma distribution.
pub(super) struct SlotForecast {
    /// Arrivals a second.
    rate: f64,
    certain: f64,
    shape: f64,
    scale: f64,
    /// The standard deviation.
    pub spread: f64,
}

impl SlotForecast {
    pub fn new(traffic: &Traffic) -> Self {
        let Traffic { timing, job_times, slots, flow, arrivals, .. } = traffic;
        let fill_time = job_times.fill_time(timing);
        // A slot starts one job at once, and more within the target.
        let slots_per_job = job_times.young / (job_times.young + timing.target);
        let arriving = arrivals.rate * fill_time;
        let ending = (slots.young * fill_time / job_times.young).min(arriving + slots.young);
        let dispersion = (ARRIVAL_VARIANCE * arrivals.dispersion + ENDING_VARIANCE * ending / arriving).max(1e-3);
        let shape = arriving / dispersion + LEAST_SHAPE;
        let scale = dispersion * slots_per_job;
        let certain = slots.old + (slots.young + flow.in_time) * slots_per_job * job_times.share_remaining(timing);
        Self { rate: arrivals.rate, certain, shape, scale, spread: (shape * scale * scale + GRAIN).sqrt() }
    }

    /// `idle_time` is how long spares outlast the last job, where a launch could do their work.
    pub fn reserve(&self, traffic: &Traffic, costs: &Costs, mut price: f64, idle_time: f64) -> Reserve {
        let Traffic { timing, job_times, flow, .. } = traffic;
        let longest_quiet = if timing.boots_in_time() { idle_time } else { LONGEST_QUIET };
        if flow.quiet_for >= longest_quiet {
            return Reserve::default();
        }
        let mut gain_from_launching_now = 1.0;
        if timing.boots_in_time() {
            // A launch could still save these jobs, so a spare slot is worth only the launches that it spares.
            let reuses = (timing.target - timing.boot - timing.tick / 2.0) / job_times.young;
            let starts = 1.0 + timing.target / job_times.young;
            let spared = costs.overhead + (starts / (1.0 + reuses) - 1.0) * costs.launch;
            price = (RESCUE_PRICE * price).min(RESCUE_PREMIUM * spared / starts);
            // For long jobs a launch at the last moment does as well as one now.
            gain_from_launching_now = reuses / (1.0 + reuses);
        }
        let to_grow = if costs.is_hourly { GROW_HOURLY } else { GROW_PER_SECOND };
        let to_keep = if costs.is_hourly { KEEP_HOURLY * gain_from_launching_now } else { 1.0 };
        let most = if flow.quiet_for >= LONG_QUIET { 1.0 } else { f64::INFINITY };
        let need = self.worth_holding(price * to_grow * gain_from_launching_now).min(most);
        Reserve { need, keep: self.worth_holding(price * to_keep).min(most).max(need) }
    }

    /// The last slot saves `rate × chance / spread` jobs a second, where `chance` is that of needing more.
    fn worth_holding(&self, price: f64) -> f64 {
        let chance = self.spread / (price * self.rate);
        if chance >= 1.0 {
            return 0.0;
        }
        // Pólya's normal quantile, and Wilson and Hilferty's gamma quantile from that.
        let normal = (-FRAC_PI_2 * (4.0 * chance * (1.0 - chance)).ln()).sqrt().copysign(0.5 - chance);
        let root = (1.0 - 1.0 / (9.0 * self.shape) + normal / (3.0 * self.shape.sqrt())).max(0.0);
        (self.certain + self.scale * self.shape * root.powi(3)).ceil()
    }
}
