//! The slots to hold for jobs that have not arrived yet, and the cap on what idle ones may cost.
//!
//! The slots that will be needed a boot time from now are uncertain. One more is worth holding while the late jobs that
//! it saves, at their price, outweigh its own time.

use serde::{Deserialize, Serialize};

use super::forecast::Forecast;
use super::job_time::Pace;
use super::slots::Slots;
use super::terms::Terms;
use crate::fading::{Fading, kept};

/// How far to look ahead, in boot times plus targets.
const AHEAD_BOOTS: f64 = 0.5;
const AHEAD_TARGETS: f64 = 0.3;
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

/// Unspent allowance lasts about this many seconds, and is spent no faster than over this many.
const ALLOWANCE_MEMORY: f64 = 604_800.0;
const SPENT_OVER: f64 = 3600.0;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reserve {
    pub grow_to: f64,
    pub keep: f64,
}

/// The slots that will be needed: some for certain, and more by a gamma distribution.
pub(super) struct Outlook {
    /// Arrivals a second.
    pub rate: f64,
    certain: f64,
    shape: f64,
    scale: f64,
    /// The standard deviation.
    pub spread: f64,
}

impl Outlook {
    /// A slot clears a job's claim on it over the job time and the target. This part of today's claims is left by then.
    fn lingering(terms: &Terms, pace: &Pace) -> f64 {
        (-(AHEAD_BOOTS * terms.boot + AHEAD_TARGETS * terms.target) / (pace.young + terms.target)).exp()
    }

    /// The seconds of arrivals that will have a claim.
    pub fn window(terms: &Terms, pace: &Pace) -> f64 {
        ((pace.young + terms.target) * (1.0 - Self::lingering(terms, pace))).max(terms.tick)
    }

    pub fn new(terms: &Terms, pace: &Pace, slots: &Slots, waiting: f64, forecast: &Forecast) -> Self {
        let (rate, window) = (forecast.rate(), Self::window(terms, pace));
        // A slot starts one job at once, and more within the target.
        let slots_per_job = pace.young / (pace.young + terms.target);
        let arrivals = rate * window;
        let endings = (slots.young * window / pace.young).min(arrivals + slots.young);
        let clump = (ARRIVAL_VARIANCE * forecast.clump() + ENDING_VARIANCE * endings / arrivals).max(1e-3);
        let (shape, scale) = (arrivals / clump + LEAST_SHAPE, clump * slots_per_job);
        let certain = slots.old + (slots.young + waiting) * slots_per_job * Self::lingering(terms, pace);
        Self { rate, certain, shape, scale, spread: (shape * scale * scale + GRAIN).sqrt() }
    }

    pub fn reserve(&self, terms: &Terms, pace: &Pace, mut price: f64, quiet_for: f64) -> Reserve {
        if quiet_for >= if terms.boots_in_time() { terms.idle_time } else { LONGEST_QUIET } {
            return Reserve::default();
        }
        let mut need_for_launch = 1.0;
        if terms.boots_in_time() {
            // A launch could still save these jobs, so a slot in hand is worth only the launches that it spares.
            let reuses = (terms.target - terms.boot - terms.tick / 2.0) / pace.young;
            let starts = 1.0 + terms.target / pace.young;
            let spared = terms.overhead() + (starts / (1.0 + reuses) - 1.0) * terms.launch_cost();
            price = (RESCUE_PRICE * price).min(RESCUE_PREMIUM * spared / starts);
            // For long jobs a launch at the last moment does as well as one now.
            need_for_launch = reuses / (1.0 + reuses);
        }
        let (grow, keep) = match terms.hourly {
            true => (GROW_HOURLY, KEEP_HOURLY * need_for_launch),
            false => (GROW_PER_SECOND, 1.0),
        };
        let most = if quiet_for >= LONG_QUIET { 1.0 } else { f64::INFINITY };
        let grow_to = self.worth_holding(price * grow * need_for_launch).min(most);
        Reserve { grow_to, keep: self.worth_holding(price * keep).min(most).max(grow_to) }
    }

    /// The last slot saves `rate × chance / spread` jobs a second, where `chance` is that of needing more.
    fn worth_holding(&self, price: f64) -> f64 {
        let chance = self.spread / (price * self.rate);
        if chance >= 1.0 {
            return 0.0;
        }
        // Pólya's normal quantile, and Wilson and Hilferty's gamma quantile from that.
        let normal =
            (-std::f64::consts::FRAC_PI_2 * (4.0 * chance * (1.0 - chance)).ln()).sqrt().copysign(0.5 - chance);
        let root = (1.0 - 1.0 / (9.0 * self.shape) + normal / (3.0 * self.shape.sqrt())).max(0.0);
        (self.certain + self.scale * self.shape * root.powi(3)).ceil()
    }
}

/// The idle time that spare slots may still cost. Work earns it, and spares spend it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Allowance(Fading);

impl Allowance {
    pub fn limit(&mut self, wished: Reserve, spare_cap: f64, terms: &Terms, slots: &Slots, waiting: f64) -> Reserve {
        let jobs = slots.busy() + waiting;
        // A new pool has earned nothing yet, so it may borrow for one spare slot for each unit of the cap.
        let most = jobs + (self.0.get() / SPENT_OVER + spare_cap).max(0.0).floor();
        let reserve = Reserve { grow_to: wished.grow_to.min(most), keep: wished.keep.min(most) };
        let spare = (reserve.keep.min(slots.all()) - jobs).max(0.0);
        self.0.add(
            kept(terms.elapsed, ALLOWANCE_MEMORY),
            (spare_cap * slots.busy() - spare) * terms.elapsed.min(SPENT_OVER / 10.0),
        );
        reserve
    }
}
