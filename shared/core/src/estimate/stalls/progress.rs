//! Whether more workers would bring more work done.

use std::time::Duration;

use crate::model::{Stall, Workers};

/// Longer than a queue's counts are ever late.
pub(super) const COUNTS_SETTLE: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub stalled: Option<Stalled>,
    /// Jobs run without showing in any count, so a worker that looks idle is not.
    pub work_is_hidden: bool,
    /// Nothing starts, so the fleet should have this size, to see whether a new worker takes a job.
    pub trial_size: Workers,
    /// A new worker did, so this many of the others do not work.
    pub dead_workers: Workers,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stalled {
    pub stall: Stall,
    /// The most workers that could be of use meanwhile.
    pub ceiling: Workers,
}
