//! Why more workers would bring no more work done.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::units::{Jobs, Workers};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Stall {
    /// One FIFO group, a blocked partition, or workers that cannot reach the queue.
    IdleBesideBacklog {
        waiting: Jobs,
        running: Jobs,
        workers: Workers,
    },
    /// A poison message, or a fault in the job's code or in what it calls.
    JobsFail {
        failed: Jobs,
    },
    /// A broken image or boot script.
    LaunchesEnd {
        launches: u32,
    },
    NoCapacity {
        missing: Workers,
    },
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "more workers bring no more work done: ")?;
        match self {
            Self::IdleBesideBacklog { waiting, running: Jobs(running), workers } => write!(
                f,
                "{waiting} waiting and only {running} running on {workers}, as with one FIFO group, a blocked partition or workers \
                 that cannot reach the queue"
            ),
            Self::JobsFail { failed } => write!(f, "the last {failed} all failed"),
            Self::LaunchesEnd { launches } => {
                write!(f, "{launches} launches ended with no work done; check the image and its boot script")
            }
            Self::NoCapacity { missing } => write!(f, "the fleet has no capacity for {missing} more"),
        }
    }
}
