//! Exponentially weighted sums, in which what is old counts for less. One over another is a moving average.

use serde::{Deserialize, Serialize};

/// It is always finite, and short when stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ewma(f32);

/// The part of a sum that is left after `elapsed` seconds, if it remembers for about `memory` seconds.
#[inline]
pub(crate) fn decay(elapsed: f64, memory: f64) -> f64 {
    memory / (memory + elapsed)
}

impl Ewma {
    #[inline]
    pub fn new(value: f64) -> Self {
        // Tiny values would be slow to compute with and long to store. NaN fails the comparison too.
        Self(if value.abs() > 1e-7 { value.clamp(-1e30, 1e30) as f32 } else { 0.0 })
    }

    #[inline]
    pub fn get(self) -> f64 {
        f64::from(self.0)
    }

    /// Keeps the part `decay` of the sum, and adds to it.
    #[inline]
    pub fn update(&mut self, decay: f64, amount: f64) {
        *self = Self::new(self.get() * decay + amount);
    }

    /// Adds to it, and forgets nothing.
    #[inline]
    pub fn add(&mut self, amount: f64) {
        self.update(1.0, amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sum_over_another_is_the_rate_however_uneven_the_ticks() {
        let mut jobs = Ewma::default();
        let mut seconds = Ewma::default();
        for elapsed in [1.0, 60.0, 7.0, 600.0] {
            jobs.update(decay(elapsed, 120.0), 3.0 * elapsed);
            seconds.update(decay(elapsed, 120.0), elapsed);
        }
        assert!((jobs.get() / seconds.get() - 3.0).abs() < 1e-5);
    }

    #[test]
    fn whatever_it_is_given_it_can_be_stored_and_read() {
        for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e-300, 1e300] {
            let stored = serde_json::to_string(&Ewma::new(value)).unwrap();
            assert_eq!(serde_json::from_str::<Ewma>(&stored).unwrap(), Ewma::new(value), "{value}");
        }
    }
}
