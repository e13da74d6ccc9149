//! What every stage speaks of: a pool's spec, what is observed, and what is ordered and why.

mod action;
pub(crate) mod clock;
pub(crate) mod ewma;
mod in_flight;
mod observation;
pub(crate) mod paid_hour;
mod reason;
pub mod redact;
mod rule_traits;
pub mod spec;
mod summary;
pub mod time;
mod units;

pub use action::*;
pub use headcount_protocol::{Failure, FailureKind};
pub use in_flight::{InFlight, Unanswered};
pub use observation::*;
pub use reason::*;
pub(crate) use rule_traits::RuleTraits;
pub use summary::*;
pub use units::*;

/// Writes are billed by size, so what says nothing is left out of the stored memory.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
