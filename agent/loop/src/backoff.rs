//! Pauses that grow with each failure in a row.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct Backoff {
    failures: u32,
    longest: Duration,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(longest: Duration, seed: u64) -> Self {
        Self { failures: 0, longest, rng: fastrand::Rng::with_seed(seed) }
    }

    /// Jittered, so that a fleet that failed together does not retry together.
    pub fn next_pause(&mut self) -> Duration {
        let pause = (FIRST * (1 << self.failures.min(16))).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        pause.mul_f64(0.5 + self.rng.f64() / 2.0)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
