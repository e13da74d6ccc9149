//! Sums that forget.

use serde::{Deserialize, Serialize};

/// A sum in which what is old counts for less. It is always finite, and short when stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fading(f32);

/// The part of a sum that is left after `elapsed` seconds, if it remembers for about `memory` seconds.
#[inline]
pub(crate) fn kept(elapsed: f64, memory: f64) -> f64 {
    memory / (memory + elapsed)
}

impl Fading {
    #[inline]
    pub fn new(value: f64) -> Self {
        // Tiny values would be slow to compute with and long to store. NaN fails the comparison too.
        Self(if value.abs() > 1e-7 { value.clamp(-1e30, 1e30) as f32 } else { 0.0 })
    }

    #[inline]
    pub fn get(self) -> f64 {
        f64::from(self.0)
    }

    /// Keeps this part of the sum, and adds to it. Returns the new sum.
    #[inline]
    pub fn add(&mut self, kept: f64, amount: f64) -> f64 {
        *self = Self::new(self.get() * kept + amount);
        self.get()
    }
}
