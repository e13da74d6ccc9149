//! Headcount's one pure decision.
//!
//! [`decide`] turns a group of pools, what was observed and what is remembered into a [`Plan`] for each. Nothing here does
//! I/O or reads a clock, so the Lambda functions, the daemon, the simulator and the tests all run the same rules.
//!
//! Each stage is a folder, returns one value, and imports only from `model` and the stages before it:
//!
//! ```text
//! observe ─Facts─► estimate ─Estimates─► demand ─Demand─► allocate ─Allocation─► steer ─Steering─► Plan
//! ```

mod allocate;
mod decide;
mod demand;
mod estimate;
mod model;
mod observe;
mod steer;

pub use allocate::{Bid, Claim, Share, max_min, share_out};
pub use decide::*;
pub use demand::Step;
pub use jiff::Timestamp;
pub use model::*;
pub use steer::Adoption;
