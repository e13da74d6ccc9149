//! Forecasts the rate of arrivals, and how far off that forecast tends to be.
//!
//! The forecast is a blend of four moving averages, from minutes to half a day. The blend is the one whose forecasts
//! would have erred least so far, so a steady load comes to rely on the slow averages and a bursty one on the fast.

use std::array::from_fn;

use serde::{Deserialize, Serialize};

use crate::model::ewma::{Ewma, decay};

const AVERAGES: usize = 4;
/// The fastest average's memory in seconds, and the factor from each to the next.
const FASTEST: f64 = 120.0;
const SLOWER: f64 = 8.0;
/// Every average starts out with this many seconds of no arrivals.
const HEAD_START: f64 = 10.0;
/// No average drops out of the blend: after a long silence only the slowest says that jobs may come back.
const LEAST_WEIGHT: f64 = 0.02;
/// An even blend weighs as much as this many scored forecasts.
const EVEN_BLEND: f64 = 6.0;
const BLEND_MEMORY: f64 = 172_800.0;
const DISPERSION_MEMORY: f64 = 4200.0;
/// Until forecasts have been scored for about this many seconds, the dispersion is taken to be this.
const FIRST_DISPERSION: f64 = 5.0;
const FIRST_DISPERSION_FOR: f64 = 750.0;

type Rates = [Ewma; AVERAGES];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Forecast {
    /// Each average is its jobs over its seconds.
    jobs: Rates,
    seconds: Rates,
    /// The squares of each tick's jobs.
    batches: Rates,
    /// Each average's weight, less an even share.
    lean: Rates,
    /// The products of each pair of averages' errors: the lower triangle, row by row.
    errors: [Ewma; AVERAGES * (AVERAGES + 1) / 2],
    /// The squared errors in counts of jobs, and the counts that were forecast.
    squares: Ewma,
    expected: Ewma,
    /// The averages as they stood when the last window began, and when the present one did.
    past: [Rates; 2],
    window: Window,
}

/// The stretch of time on which the next forecast will be scored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Window {
    seconds: Ewma,
    jobs: Ewma,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Arrivals {
    /// Jobs a second. It is never quite zero.
    pub rate: f64,
    /// The variance of a count of arrivals over its mean: 1 for jobs that come singly and at random.
    pub dispersion: f64,
}

impl Forecast {
    /// `window` is how many seconds of arrivals it takes to fill the fleet.
    pub fn observe(&mut self, arrived: f64, elapsed: f64, window: f64) {
        let mut memory = FASTEST;
        for index in 0..AVERAGES {
            let decay = decay(elapsed, memory);
            self.jobs[index].update(decay, arrived);
            self.seconds[index].update(decay, elapsed);
            self.batches[index].update(decay * decay, arrived * arrived);
            memory *= SLOWER;
        }
        self.window.seconds.add(elapsed);
        self.window.jobs.add(arrived);
        let seconds = self.window.seconds.get();
        if seconds >= window {
            self.score(self.window.jobs.get() / seconds, seconds);
            self.past = [self.past[1], self.averages().map(Ewma::new)];
            self.window = Window::default();
        }
    }

    pub fn arrivals(&self) -> Arrivals {
        let rate = self.blend(self.averages()) + 1e-9;
        let prior_jobs = FIRST_DISPERSION_FOR * rate;
        let dispersion = (self.squares.get() + prior_jobs * FIRST_DISPERSION) / (self.expected.get() + prior_jobs);
        Arrivals { rate, dispersion }
    }

    /// Each leaves out one typical tick's jobs, so that a lone batch, however large, is not taken for a rate.
    fn averages(&self) -> [f64; AVERAGES] {
        from_fn(|index| {
            let jobs = self.jobs[index].get();
            let repeated = if jobs > 1e-3 { jobs - self.batches[index].get() / jobs } else { 0.0 };
            repeated.max(0.0) / (self.seconds[index].get() + HEAD_START)
        })
    }

    fn weight(&self, index: usize) -> f64 {
        1.0 / AVERAGES as f64 + self.lean[index].get()
    }

    fn blend(&self, rates: [f64; AVERAGES]) -> f64 {
        rates.iter().enumerate().map(|(index, rate)| rate * self.weight(index)).sum()
    }

    /// Scores the forecast of one window earlier, as a launch takes about that long to be of use.
    fn score(&mut self, actual: f64, seconds: f64) {
        let past = self.past[0].map(Ewma::get);
        let forecast = self.blend(past);
        if forecast <= 0.0 {
            return;
        }
        self.squares.update(decay(seconds, DISPERSION_MEMORY), ((actual - forecast) * seconds).powi(2));
        self.expected.update(decay(seconds, DISPERSION_MEMORY), forecast * seconds);

        // Each error counts against its usual size, or the busiest hour would decide the blend for all the others.
        let usual_rate = forecast + self.averages()[AVERAGES - 1];
        let variance = usual_rate * (self.squares.get() + 1e-6) / (self.expected.get() + 1e-6) / seconds;
        let errors = past.map(|rate| rate - actual);
        for (a, b) in (0..AVERAGES).flat_map(|a| (0..=a).map(move |b| (a, b))) {
            self.errors[pair(a, b)].update(decay(seconds, BLEND_MEMORY), errors[a] * errors[b] / variance);
        }
        for index in 0..AVERAGES {
            self.shift_weight(index, (index + 1) % AVERAGES);
        }
    }

    /// Moves as much weight between two averages as makes the blend's squared error least.
    fn shift_weight(&mut self, to: usize, from: usize) {
        let product = |a, b| self.errors[pair(a, b)].get() + if a == b { EVEN_BLEND } else { 0.0 };
        let slope: f64 =
            (0..AVERAGES).map(|other| (product(from, other) - product(to, other)) * self.weight(other)).sum();
        let curve = (product(to, to) + product(from, from) - 2.0 * product(to, from)).max(EVEN_BLEND);
        let room = |index| (self.weight(index) - LEAST_WEIGHT).max(0.0);
        let shift = (slope / curve).clamp(-room(to), room(from));
        self.lean[to].add(shift);
        self.lean[from].add(-shift);
    }
}

/// Where the product of two averages' errors is kept.
fn pair(a: usize, b: usize) -> usize {
    a.max(b) * (a.max(b) + 1) / 2 + a.min(b)
}
