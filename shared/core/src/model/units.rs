//! Counts that are easy to confuse, each a type of its own. Time is a `Duration`.
//!
//! Arithmetic on a count saturates: a difference is never below zero, and a sum never wraps.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use serde::{Deserialize, Serialize};

macro_rules! count {
    ($(#[$doc:meta])* $name:ident($number:ty), $noun:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub $number);

        impl $name {
            pub const ZERO: Self = Self(0);
            pub const ONE: Self = Self(1);
            pub const MAX: Self = Self(<$number>::MAX);

            pub fn is_zero(self) -> bool {
                self.0 == 0
            }

            pub fn any(self) -> bool {
                self.0 > 0
            }

            #[inline]
            pub fn one_if(condition: bool) -> Self {
                Self(condition.into())
            }

            /// How many items there are.
            pub fn count(items: impl Iterator) -> Self {
                Self(items.count().try_into().unwrap_or(<$number>::MAX))
            }

            pub fn as_f64(self) -> f64 {
                self.0 as f64
            }
        }

        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
                counts.fold(Self::ZERO, Add::add)
            }
        }

        /// With its noun, as in "1 job" and "2 jobs".
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} {}{}", self.0, $noun, if self.0 == 1 { "" } else { "s" })
            }
        }
    };
}

count! {
    /// Members of a fleet. A fleet's size and its limits are in workers.
    Workers(u32), "worker"
}
count! {
    /// Places in which one job can run. Demand is in slots.
    Slots(u64), "slot"
}
count! {
    /// Messages in a queue, or jobs on workers.
    Jobs(u64), "job"
}

impl Jobs {
    /// The slots that run them all at once.
    pub fn slots(self) -> Slots {
        Slots(self.0)
    }
}

impl Slots {
    /// The workers that have this many slots, at `each` a worker.
    pub fn in_workers_of(self, each: Slots) -> Workers {
        Workers(self.0.div_ceil(each.0).try_into().unwrap_or(u32::MAX))
    }
}

/// The slots of so many like workers.
impl Mul<Workers> for Slots {
    type Output = Self;

    fn mul(self, workers: Workers) -> Self {
        Self(self.0.saturating_mul(workers.0.into()))
    }
}

/// What one worker costs an hour, in the user's currency.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct HourlyPrice(pub f64);
