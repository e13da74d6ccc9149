//! The values that a decision reads and returns.

pub mod spec;
