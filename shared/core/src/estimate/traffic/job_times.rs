//! Learns how fast slots get through jobs.
//!
//! Job times are often lopsided: most are short and a few are very long. So young and old jobs each have their own
//! rate of ending, which is the jobs that ended over the time that they ran.

use serde::{Deserialize, Serialize};

use super::occupancy::Occupancy;
use super::timing::Timing;
use crate::model::ewma::{Ewma, decay};

/// The first guess weighs as much as this many jobs.
pub(super) const ENOUGH_JOBS: f64 = 5.0;
/// Seconds of work over which the usual job time forgets. It forgets nothing while the pool is idle.
const USUAL_MEMORY: f64 = 86_400.0;
const RECENT_MEMORY: f64 = 160.0;
/// Against recent jobs, the usual job time weighs as much as this many.
const USUAL_JOBS: f64 = 75.0;
const SHORTEST: f64 = 0.001;
/// How far ahead the need for slots is forecast, in boot times plus targets.
const AHEAD_BOOTS: f64 = 0.5;
const AHEAD_TARGETS: f64 = 0.3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JobTimeLearner {
    /// Of young jobs.
    recent: Work,
    usual: Work,
    old: Work,
    /// Young jobs that became old.
    aged: Ewma,
    /// How many jobs' worth of the young jobs that are running has been done.
    under_way: Ewma,
    running: Running,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Work {
    ran: Ewma,
    ended: Ewma,
}

/// The jobs at the last tick.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Running {
    young: Ewma,
    old: Ewma,
}

impl Work {
    fn update(&mut self, decay: f64, ran: f64, ended: f64) {
        self.ran.update(decay, ran);
        self.ended.update(decay, ended);
    }

    /// `prior` counts as much as `prior_jobs` jobs.
    fn time_per_job(self, prior: f64, prior_jobs: f64) -> f64 {
        ((self.ran.get() + prior_jobs * prior) / (self.ended.get().max(0.0) + prior_jobs)).max(SHORTEST)
    }
}

impl JobTimeLearner {
    /// Learns from agents' reports. `ended` is `None` if there is a gap in them.
    pub fn observe(&mut self, slots: &Occupancy, ended: Option<f64>, timing: &Timing) {
        let young = slots.young + slots.finishing;
        let before = self.running;
        self.running = Running { young: Ewma::new(young), old: Ewma::new(slots.old) };
        let Some(ended) = ended else { return };
        let young_ran = (before.young.get() + young) / 2.0 * timing.elapsed;
        let old_ran = before.old.get() * timing.elapsed;
        let old_ended = (before.old.get() + slots.just_aged - slots.old).clamp(0.0, ended);
        self.learn(young_ran, ended - old_ended, young, timing.elapsed, timing);
        if young_ran + old_ran + ended > 0.0 {
            let decay = decay(timing.elapsed, USUAL_MEMORY);
            self.old.update(decay, old_ran, old_ended);
            self.aged.update(if young_ran > 0.0 { decay } else { 1.0 }, slots.just_aged);
        }
    }

    /// Learns that young jobs ran for `ran` in all, that `ended` of them ended, and that `running` go on.
    pub fn learn(&mut self, ran: f64, ended: f64, running: f64, elapsed: f64, timing: &Timing) {
        // Up to half of each running job counts as done, or a fleet that has just grown would look slow.
        let before = self.under_way.get();
        let under_way = (before + ran / self.usual_time(timing) - ended).clamp(0.0, running / 2.0);
        self.under_way = Ewma::new(under_way);
        let done = ended + under_way - before;
        self.recent.update(decay(elapsed, RECENT_MEMORY), ran, done);
        let usual_decay = if ran + ended > 0.0 { decay(elapsed, USUAL_MEMORY) } else { 1.0 };
        self.usual.update(usual_decay, ran, done);
    }

    fn usual_time(&self, timing: &Timing) -> f64 {
        self.usual.time_per_job(timing.job_time_guess, ENOUGH_JOBS)
    }

    /// Whether enough jobs have ended, or grown old, for the first guess not to matter much.
    pub fn is_measured(&self) -> bool {
        self.usual.ended.get() - self.under_way.get() + self.aged.get() >= ENOUGH_JOBS
    }

    pub fn estimate(&self, timing: &Timing) -> JobTimes {
        let guess = timing.job_time_guess;
        let mut all = self.usual;
        all.update(1.0, self.old.ran.get(), self.old.ended.get());
        JobTimes {
            young: self.recent.time_per_job(self.usual_time(timing), USUAL_JOBS),
            old: self.old.time_per_job(guess.max(timing.old_age()), ENOUGH_JOBS),
            ageing: self.aged.get() / (self.usual.ran.get() + ENOUGH_JOBS * guess),
            mean: all.time_per_job(guess, 1.0),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct JobTimes {
    /// The time that young jobs run for each one that ends, and the same for old jobs.
    pub young: f64,
    old: f64,
    /// The rate at which a young job becomes old.
    ageing: f64,
    /// The mean time of all jobs.
    pub mean: f64,
}

impl JobTimes {
    /// For jobs whose ages are not known.
    pub fn alike(job_time: f64) -> Self {
        Self { young: job_time, old: job_time, ageing: 0.0, mean: job_time }
    }

    /// The jobs that end within `time` on slots that hold these jobs now, and never run out of more.
    pub fn endings(&self, young: f64, old: f64, time: f64) -> f64 {
        // Each slot moves between young and old jobs, so the young ones settle at a fixed share.
        let settling = self.ageing + 1.0 / self.old;
        let settled = (young + old) / self.old / settling;
        // The integral of exp(-settling × t) over `time`, to within a tenth.
        let x = settling * time;
        let unsettled_for = time / (1.0 + x * (2.0 + x) / (4.0 + x));
        let young_time = settled * time + (young - settled) * unsettled_for;
        young_time / self.young + ((young + old) * time - young_time) / self.old
    }

    /// A job needs a slot for its own time, and may wait for the target. This part of today's jobs will still need one
    /// at the time that is forecast.
    pub fn share_remaining(&self, timing: &Timing) -> f64 {
        let ahead = AHEAD_BOOTS * timing.boot + AHEAD_TARGETS * timing.target;
        (-ahead / (self.young + timing.target)).exp()
    }

    /// The seconds of arrivals that will need a slot then.
    pub fn fill_time(&self, timing: &Timing) -> f64 {
        ((self.young + timing.target) * (1.0 - self.share_remaining(timing))).max(timing.tick)
    }
}
