//! Generated workloads.

use std::f64::consts::TAU;

use crate::{Job, Trace};

/// What `headcount simulate` replays when it is given no trace: two days of jobs of about a minute, busiest in the
/// afternoon, with a batch every few hours.
pub fn sample() -> Trace {
    let mut dice = fastrand::Rng::with_seed(7);
    let mut exponential = |mean: f64| -mean * (1.0 - dice.f64()).ln();
    let (mut jobs, mut now, mut next_batch) = (Vec::new(), 0.0, 5.0 * 3600.0);
    while now < 2.0 * 86_400.0 {
        let per_second = 0.32 - 0.28 * (TAU * (now / 86_400.0 - 0.125)).cos();
        now += exponential(1.0 / per_second);
        let mut size = 1;
        if now >= next_batch {
            (size, next_batch) = (50 + exponential(60.0) as usize, now + 3600.0 + exponential(3.0 * 3600.0));
        }
        let to_ms = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
        jobs.extend((0..size).map(|_| Job { arrival_s: to_ms(now), duration_s: to_ms(20.0 + exponential(40.0)) }));
    }
    Trace::new(jobs).expect("the sample is within the limits")
}
