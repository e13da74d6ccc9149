//! Forecasts the rate of arrivals, and how far off that forecast tends to be.
//!
//! The forecast is a blend of four moving averages, from minutes to half a day. The blend is the one whose forecasts
//! would have erred least so far, so a steady load comes to rely on the slow averages and a bursty one on the fast.

use std::array::from_fn;

use serde::{Deserialize, Serialize};

use crate::fading::{Fading, kept};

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
const CLUMP_MEMORY: f64 = 4200.0;
/// Until forecasts have been scored for about this many seconds, jobs are taken to come in clumps of this size.
const FIRST_CLUMP: f64 = 5.0;
const FIRST_CLUMP_FOR: f64 = 750.0;

type Rates = [Fading; AVERAGES];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Forecast {
    /// Each average is its jobs over its seconds.
    jobs: Rates,
    seconds: Rates,
    /// The squares of each tick's jobs.
    batches: Rates,
    /// Each average's weight, less an even share.
    lean: Rates,
    /// The products of each pair of averages' errors: the lower triangle, row by row.
    errors: [Fading; AVERAGES * (AVERAGES + 1) / 2],
    /// The squared errors in counts of jobs, and the counts that were forecast.
    squares: Fading,
    expected: Fading,
    /// The averages as they stood when the last window began, and when the present one did.
    past: [Rates; 2],
    /// The seconds and the jobs of the present window.
    window: (Fading, Fading),
}

impl Forecast {
    /// `window` is how many seconds of arrivals it takes to fill the fleet.
    pub fn observe(&mut self, arrived: f64, elapsed: f64, window: f64) {
        let mut memory = FASTEST;
        for index in 0..AVERAGES {
            let kept = kept(elapsed, memory);
            self.jobs[index].add(kept, arrived);
            self.seconds[index].add(kept, elapsed);
            self.batches[index].add(kept * kept, arrived * arrived);
            memory *= SLOWER;
        }
        let (seconds, jobs) = (self.window.0.add(1.0, elapsed), self.window.1.add(1.0, arrived));
        if seconds >= window {
            self.score(jobs / seconds, seconds);
            (self.past, self.window) = ([self.past[1], self.averages().map(Fading::new)], Default::default());
        }
    }

    /// Jobs a second. It is never quite zero.
    pub fn rate(&self) -> f64 {
        self.blend(self.averages()) + 1e-9
    }

    /// The variance of a count of arrivals over its mean: 1 for jobs that come singly and at random.
    pub fn clump(&self) -> f64 {
        let doubt = FIRST_CLUMP_FOR * self.rate();
        (self.squares.get() + doubt * FIRST_CLUMP) / (self.expected.get() + doubt)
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
        let past = self.past[0].map(Fading::get);
        let forecast = self.blend(past);
        if forecast <= 0.0 {
            return;
        }
        let squares = self.squares.add(kept(seconds, CLUMP_MEMORY), ((actual - forecast) * seconds).powi(2));
        let expected = self.expected.add(kept(seconds, CLUMP_MEMORY), forecast * seconds);

        // Each error counts against its usual size, or the busiest hour would decide the blend for all the others.
        let variance = (forecast + self.averages()[AVERAGES - 1]) * (squares + 1e-6) / (expected + 1e-6) / seconds;
        let errors = past.map(|rate| rate - actual);
        for (a, b) in (0..AVERAGES).flat_map(|a| (0..=a).map(move |b| (a, b))) {
            self.errors[pair(a, b)].add(kept(seconds, BLEND_MEMORY), errors[a] * errors[b] / variance);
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
        self.lean[to].add(1.0, shift);
        self.lean[from].add(1.0, -shift);
    }
}

fn pair(a: usize, b: usize) -> usize {
    a.max(b) * (a.max(b) + 1) / 2 + a.min(b)
}
