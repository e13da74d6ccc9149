//! Headcount's queues and fleets outside AWS, each behind a cargo feature of its own.
//!
//! [`queue`] and [`fleet`] do no I/O, so an outage shows in a reading and never stops a start.

// The helpers are shared by the back ends, and a build with few of those uses few of them.
#![allow(dead_code)]

mod context;

use std::sync::Arc;

use headcount_core::Failure;
use headcount_core::config::{Pool, QueueSource};
use headcount_engine::{Fleet, Queue};

pub use context::Context;

/// Connects a queue of any kind but `sqs` and `custom`.
pub fn queue(source: &QueueSource, _context: &Context) -> Result<Arc<dyn Queue>, Failure> {
    Err(not_built(source.kind()))
}

/// Connects a pool's fleet, of any kind but AWS's and `custom`.
pub fn fleet(pool: &Pool, _context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
    Err(not_built(pool.fleet.kind()))
}

fn not_built(kind: &str) -> Failure {
    let feature = if kind == "swarm" { "docker" } else { kind };
    Failure::refused(format!("this build has no back end of kind {kind:?}; build it with the {feature:?} feature"))
}
