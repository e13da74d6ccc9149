//! Runs the stages for a group of pools, and puts their answers together.

mod group;
mod hand_back;
mod memory;
mod plan;
mod pool;

pub use group::{Turn, decide, decide_alone};
pub use hand_back::{HandBack, Held, hand_back};
pub use memory::Memory;
pub use plan::Plan;
