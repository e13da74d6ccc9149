//! Headcount's one pure decision.
//!
//! [`decide`] turns a pool, what was observed and what is remembered into a [`Plan`]. Nothing here does I/O or reads a
//! clock, so the Lambda functions, the daemon, the agent, the simulator and the tests all run the same rules.

pub mod adoption;
mod age;
pub mod alarm_feed;
pub mod boot;
pub mod budget;
mod census;
mod clock;
mod decide;
pub mod doubt;
mod fading;
pub mod fairness;
mod limits;
mod liveness;
mod load;
mod memory;
mod meter;
mod model;
mod observation;
mod plan;
mod profiles;
pub mod progress;
mod reason;
pub mod redact;
mod release;
pub mod rules;
mod situation;
mod sizing;
pub mod time;
mod unheld;
mod units;

pub use decide::decide;
pub use headcount_protocol::{Failure, FailureKind};
pub use jiff::Timestamp;
pub use memory::Memory;
pub use model::spec;
pub use observation::*;
pub use plan::*;
pub use reason::*;
pub use units::*;
