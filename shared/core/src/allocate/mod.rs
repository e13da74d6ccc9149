//! The fourth stage: turns a demand in slots into a size for the fleet, within the limits and the budget.

mod budget;
mod fairness;
mod limits;
mod size;

pub use budget::{Bid, Share, share_out};
pub use fairness::{Claim, max_min};
pub(crate) use limits::Limits;
pub use size::AllocateMemory;
pub(crate) use size::{Target, allocate};
