//! End-to-end tests, the demo and the benchmarks.

pub mod agents;
pub mod aws;
pub mod contract;
pub mod fakes;
pub mod frameworks;
pub mod kubernetes;
pub mod lambda;
pub mod memory;
