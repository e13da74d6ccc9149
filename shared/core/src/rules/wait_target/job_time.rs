//! Learns how fast slots get through jobs.
//!
//! Job times are often lopsided: most are short and a few are very long. So young and old jobs each have their own
//! rate of ending, which is the jobs that ended over the time that they ran.

use serde::{Deserialize, Serialize};

use super::slots::Slots;
use super::terms::Terms;
use crate::fading::{Fading, kept};

/// The first guess weighs as much as this many jobs.
pub(super) const ENOUGH_JOBS: f64 = 5.0;
/// Seconds of work over which the usual pace forgets. It forgets nothing while the pool is idle.
const USUAL_MEMORY: f64 = 86_400.0;
const RECENT_MEMORY: f64 = 160.0;
/// Against recent jobs, the usual pace weighs as much as this many.
const USUAL_JOBS: f64 = 75.0;
const SHORTEST: f64 = 0.001;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct JobTime {
    /// Of young jobs.
    recent: Record,
    usual: Record,
    old: Record,
    /// Young jobs that became old.
    aged: Fading,
    /// How many jobs' worth of the young jobs that are running has been done.
    under_way: Fading,
    /// Young and old jobs at the last tick.
    running: (Fading, Fading),
}

/// Time spent running, and jobs ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Record(Fading, Fading);

impl Record {
    fn add(&mut self, kept: f64, ran: f64, ended: f64) {
        self.0.add(kept, ran);
        self.1.add(kept, ended);
    }

    fn time_per_job(self, guess: f64, weight: f64) -> f64 {
        ((self.0.get() + weight * guess) / (self.1.get().max(0.0) + weight)).max(SHORTEST)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Pace {
    /// The time that young jobs run for each one that ends, and the same for old jobs.
    pub young: f64,
    old: f64,
    /// The rate at which a young job becomes old.
    ageing: f64,
    /// The mean time of all jobs.
    pub mean: f64,
}

impl JobTime {
    /// Learns from agents' reports. `ended` is `None` if there is a gap in them.
    pub fn observe(&mut self, slots: &Slots, ended: Option<f64>, terms: &Terms) {
        let (young, old) = std::mem::replace(&mut self.running, (Fading::new(slots.young), Fading::new(slots.old)));
        let Some(ended) = ended else { return };
        let (young_ran, old_ran) = ((young.get() + slots.young) / 2.0 * terms.elapsed, old.get() * terms.elapsed);
        let old_ended = (old.get() + slots.just_aged - slots.old).clamp(0.0, ended);
        self.learn(young_ran, ended - old_ended, slots.young, terms.elapsed, terms);
        if young_ran + old_ran + ended > 0.0 {
            let kept = kept(terms.elapsed, USUAL_MEMORY);
            self.old.add(kept, old_ran, old_ended);
            self.aged.add(if young_ran > 0.0 { kept } else { 1.0 }, slots.just_aged);
        }
    }

    /// Learns that young jobs ran for `ran` in all, that `ended` of them ended, and that `running` go on.
    pub fn learn(&mut self, ran: f64, ended: f64, running: f64, elapsed: f64, terms: &Terms) {
        // Up to half of each running job counts as done, or a fleet that has just grown would look slow.
        let before = self.under_way.get();
        let under_way = (before + ran / self.usual_time(terms) - ended).clamp(0.0, running / 2.0);
        self.under_way = Fading::new(under_way);
        let done = ended + under_way - before;
        self.recent.add(kept(elapsed, RECENT_MEMORY), ran, done);
        self.usual.add(if ran + ended > 0.0 { kept(elapsed, USUAL_MEMORY) } else { 1.0 }, ran, done);
    }

    fn usual_time(&self, terms: &Terms) -> f64 {
        self.usual.time_per_job(terms.guess, ENOUGH_JOBS)
    }

    /// Whether enough jobs have ended, or grown old, for the first guess not to matter much.
    pub fn is_measured(&self) -> bool {
        self.usual.1.get() - self.under_way.get() + self.aged.get() >= ENOUGH_JOBS
    }

    pub fn pace(&self, terms: &Terms) -> Pace {
        let Self { usual, old, .. } = self;
        let mut both = *usual;
        both.add(1.0, old.0.get(), old.1.get());
        Pace {
            young: self.recent.time_per_job(self.usual_time(terms), USUAL_JOBS),
            old: old.time_per_job(terms.guess.max(terms.old_age()), ENOUGH_JOBS),
            ageing: self.aged.get() / (usual.0.get() + ENOUGH_JOBS * terms.guess),
            mean: both.time_per_job(terms.guess, 1.0),
        }
    }
}

impl Pace {
    /// For jobs whose ages are not known.
    pub fn steady(job_time: f64) -> Self {
        Self { young: job_time, old: job_time, ageing: 0.0, mean: job_time }
    }

    /// The jobs that end within `time` on slots that hold these jobs now, and never run out of more.
    pub fn ends(&self, young: f64, old: f64, time: f64) -> f64 {
        // Each slot moves between young and old jobs, so the young ones settle at a fixed share.
        let settling = self.ageing + 1.0 / self.old;
        let settled = (young + old) / self.old / settling;
        // The integral of exp(-settling × t) over `time`, to within a tenth.
        let x = settling * time;
        let unsettled_for = time / (1.0 + x * (2.0 + x) / (4.0 + x));
        let young_time = settled * time + (young - settled) * unsettled_for;
        young_time / self.young + ((young + old) * time - young_time) / self.old
    }
}
