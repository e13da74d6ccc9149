//! Generates job traces that look like real ones: a day cycle, drifting demand, quiet gaps and bursts.

use std::f64::consts::TAU;

use fastrand::Rng;

use crate::{Job, Trace, TraceError};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
/// The arrival rate is constant within a step of this many seconds.
const STEP: f64 = 10.0;

/// The shape of a generated load. Times are in seconds; a spread is the standard deviation of a logarithm.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Workload {
    /// How long jobs keep arriving.
    pub span: f64,
    /// About how many jobs arrive in all.
    pub jobs: f64,
    /// The mean job time.
    pub job_time: f64,
    /// How much job times differ within a burst.
    pub job_spread: f64,
    /// How much job times differ from one burst to the next.
    pub kind_spread: f64,
    /// How far the rate swings over a day: 1 puts noon at e² times midnight.
    pub day_cycle: f64,
    /// The spread of a random drift in the rate, and how long it persists.
    pub drift: (f64, f64),
    /// The mean lengths of active spells, and of the silent gaps between them.
    pub spells: (f64, f64),
    /// The mean number of jobs in a burst, and its spread.
    pub burst_size: (f64, f64),
    /// The typical time over which a burst arrives.
    pub burst_time: f64,
}

const PLAIN: Workload = Workload {
    span: 3.0 * DAY,
    jobs: 30_000.0,
    job_time: 20.0,
    job_spread: 0.7,
    kind_spread: 0.0,
    day_cycle: 1.0,
    drift: (0.4, HOUR),
    spells: (DAY, 0.0),
    burst_size: (1.0, 0.0),
    burst_time: 0.0,
};

/// Named kinds of load, from a trickle of one-second calls to batches of five-minute jobs.
#[rustfmt::skip]
pub const KINDS: [(&str, Workload); 12] = [
    ("web", Workload { jobs: 60_000.0, span: 2.0 * DAY, job_time: 12.0, drift: (0.6, 1200.0), ..PLAIN }),
    ("web-busy", Workload { jobs: 100_000.0, span: 1.5 * DAY, job_time: 60.0, drift: (0.3, 1800.0), burst_size: (2.0, 0.8), burst_time: 30.0, ..PLAIN }),
    ("chat", Workload { jobs: 50_000.0, job_time: 10.0, job_spread: 1.0, drift: (1.2, 2.0 * HOUR), spells: (5.0 * HOUR, HOUR), burst_size: (3.0, 1.2), burst_time: 120.0, ..PLAIN }),
    ("images", Workload { jobs: 15_000.0, span: 4.0 * DAY, job_time: 28.0, job_spread: 0.5, kind_spread: 0.3, day_cycle: 1.5, drift: (0.7, HOUR), burst_size: (4.0, 1.1), burst_time: 200.0, ..PLAIN }),
    ("functions", Workload { jobs: 80_000.0, span: 2.0 * DAY, job_time: 4.0, job_spread: 1.4, kind_spread: 1.0, day_cycle: 0.5, burst_size: (6.0, 1.5), burst_time: 20.0, ..PLAIN }),
    ("campaigns", Workload { jobs: 60_000.0, job_time: 15.0, kind_spread: 0.6, burst_size: (40.0, 2.0), burst_time: 900.0, ..PLAIN }),
    ("on-off", Workload { jobs: 50_000.0, job_time: 30.0, day_cycle: 0.7, drift: (0.8, 900.0), spells: (1800.0, HOUR), ..PLAIN }),
    ("trickle", Workload { jobs: 10_000.0, span: 4.0 * DAY, job_time: 14.0, drift: (0.8, HOUR), spells: (3.0 * HOUR, 2.0 * HOUR), burst_size: (2.0, 0.8), burst_time: 60.0, ..PLAIN }),
    ("media", Workload { jobs: 25_000.0, job_time: 80.0, job_spread: 0.9, kind_spread: 0.4, drift: (0.6, HOUR), spells: (6.0 * HOUR, HOUR), burst_size: (4.0, 1.0), burst_time: 40.0, ..PLAIN }),
    ("ci", Workload { jobs: 12_000.0, span: 4.0 * DAY, job_time: 200.0, job_spread: 0.8, kind_spread: 0.5, day_cycle: 1.2, burst_size: (6.0, 0.8), burst_time: 5.0, ..PLAIN }),
    ("queries", Workload { jobs: 60_000.0, span: 2.0 * DAY, job_time: 45.0, job_spread: 1.3, kind_spread: 0.8, day_cycle: 0.6, drift: (0.7, 600.0), burst_size: (8.0, 1.3), burst_time: 30.0, ..PLAIN }),
    ("batch", Workload { jobs: 20_000.0, span: 4.0 * DAY, job_time: 300.0, job_spread: 0.5, kind_spread: 1.0, spells: (4.0 * HOUR, 2.0 * HOUR), burst_size: (10.0, 1.5), burst_time: 180.0, ..PLAIN }),
];

/// What `headcount simulate` replays when it is given no trace: two days of jobs of about a minute, which come in
/// bursts and follow a day cycle.
pub fn sample() -> Trace {
    let sample =
        Workload { span: 2.0 * DAY, jobs: 50_000.0, job_time: 60.0, burst_size: (3.0, 1.0), burst_time: 60.0, ..PLAIN };
    sample.generate(7).expect("the sample is within the limits")
}

impl Workload {
    /// A relative of this load, with each of its numbers scaled at random by up to two or three times.
    pub fn varied(&self, dice: &mut Rng) -> Self {
        let mut vary = |number: f64, most: f64| number * most.powf(2.0 * dice.f64() - 1.0);
        Self {
            span: self.span,
            jobs: vary(self.jobs, 2.0),
            job_time: vary(self.job_time, 2.5),
            job_spread: vary(self.job_spread, 1.3),
            kind_spread: vary(self.kind_spread, 1.3),
            day_cycle: vary(self.day_cycle, 1.6),
            drift: (vary(self.drift.0, 1.5), vary(self.drift.1, 3.0)),
            spells: (vary(self.spells.0, 2.0), vary(self.spells.1, 2.0)),
            burst_size: (vary(self.burst_size.0, 2.0).max(1.0), vary(self.burst_size.1, 1.2)),
            burst_time: vary(self.burst_time, 3.0),
        }
    }

    /// The jobs in order of arrival, the first at 0. The same seed gives the same jobs.
    pub fn generate(&self, seed: u64) -> Result<Trace, TraceError> {
        let mut dice = Dice(Rng::with_seed(seed));
        let activity = self.activity(&mut dice);
        let bursts_per_unit = self.jobs / self.burst_size.0 / activity.iter().sum::<f64>();
        let mut jobs = Vec::new();
        let mut until_burst = dice.exponential(1.0);
        for (step, level) in activity.iter().enumerate() {
            until_burst -= level * bursts_per_unit;
            while until_burst < 0.0 {
                self.burst((step as f64 + dice.0.f64()) * STEP, &mut dice, &mut jobs);
                until_burst += dice.exponential(1.0);
            }
        }
        jobs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let first = jobs.first().map_or(0.0, |job| job.0);
        let to_ms = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
        let job = |(at, lasts)| Job { arrival_s: to_ms(at - first), duration_s: to_ms(lasts).max(0.001) };
        Trace::new(jobs.into_iter().map(job).collect())
    }

    /// The relative rate of bursts in each step.
    fn activity(&self, dice: &mut Dice) -> Vec<f64> {
        let (phase, persistence) = (dice.0.f64(), (-STEP / self.drift.1).exp());
        let (mut drift, mut active, mut spell_ends) = (dice.normal(), true, dice.exponential(self.spells.0));
        let level = |step: usize| {
            let time = step as f64 * STEP;
            while spell_ends < time {
                active = !active;
                spell_ends += dice.exponential(if active { self.spells.0 } else { self.spells.1 });
            }
            drift = drift * persistence + dice.normal() * (1.0 - persistence * persistence).sqrt();
            let cycle = (TAU * (time / DAY + phase)).sin();
            if active { (self.day_cycle * cycle + self.drift.0 * drift).exp() } else { 0.0 }
        };
        (0..(self.span / STEP).ceil() as usize).map(level).collect()
    }

    fn burst(&self, start: f64, dice: &mut Dice, jobs: &mut Vec<(f64, f64)>) {
        let size = (dice.log_normal(self.burst_size.0, self.burst_size.1) + dice.0.f64()) as usize;
        let length = dice.log_normal(self.burst_time, 0.7);
        let job_time = dice.log_normal(self.job_time, self.kind_spread);
        jobs.extend((0..size).map(|_| (start + dice.0.f64() * length, dice.log_normal(job_time, self.job_spread))));
    }
}

struct Dice(Rng);

impl Dice {
    fn exponential(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.0.f64()).ln()
    }

    fn normal(&mut self) -> f64 {
        self.exponential(2.0).sqrt() * (TAU * self.0.f64()).cos()
    }

    fn log_normal(&mut self, mean: f64, spread: f64) -> f64 {
        mean * (spread * self.normal() - spread * spread / 2.0).exp()
    }
}
