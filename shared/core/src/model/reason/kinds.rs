//! Every reason, with its numbers.

use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::Failure;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::causes::{AgeSource, Cause, Limit, Obstacle};
use super::stall::Stall;
use super::wait_target::WaitTargetReason;
use crate::model::observation::WorkerId;
use crate::model::time::seconds;
use crate::model::units::{Jobs, Workers};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum Reason {
    // What could not be seen.
    QueueUnreadable {
        queue: String,
        failure: Failure,
    },
    QueuePartial {
        queue: String,
        why: String,
    },
    MayBeBusy {
        queue: String,
        why: String,
    },
    FleetUnreadable {
        failure: Failure,
    },
    AgentsUnreadable {
        failure: Failure,
    },
    /// The framework's processes are on none of the fleet's workers.
    Unmatched {
        host: String,
    },

    // Why the fleet is left alone.
    OtherOwner {
        owner: String,
    },
    Paused {
        until: Option<Timestamp>,
    },
    Settling {
        why: String,
    },
    QueuePaused {
        queue: String,
        waiting: Jobs,
    },
    Closed {
        profile: Arc<str>,
        waiting: Jobs,
        opens: Option<String>,
    },
    NoEligibleWorker {
        profile: Arc<str>,
        waiting: Jobs,
    },

    // What the rule asked for.
    Backlog {
        waiting: Jobs,
        per_worker: u32,
        need: Workers,
    },
    BacklogAndRunning {
        jobs: Jobs,
        per_worker: u32,
        need: Workers,
    },
    Overdue {
        jobs: Jobs,
        #[serde(with = "seconds")]
        max_wait: Duration,
        need: Workers,
    },
    NothingWaiting {
        running: Jobs,
    },
    Age {
        #[serde(with = "seconds")]
        age: Duration,
        #[serde(with = "seconds")]
        max_age: Duration,
        source: AgeSource,
        add: Workers,
    },
    NotSampled {
        queue: String,
        why: String,
    },
    Step {
        waiting: Jobs,
        add: Workers,
    },
    Calm {
        size: Workers,
        #[serde(with = "seconds")]
        left: Duration,
    },
    AlarmsGrow {
        waiting: Jobs,
    },
    Ratio {
        jobs: Jobs,
        need: Workers,
    },
    Length {
        waiting: Jobs,
        length: u32,
        change: i8,
    },
    WaitTarget {
        finding: WaitTargetReason,
    },
    NoProgress {
        finding: Stall,
    },
    GrowthStopped {
        workers: Workers,
    },
    NothingStarts {
        waiting: Jobs,
        workers: Workers,
    },
    /// Running by the queues' count, and held by no agent.
    Unheld {
        messages: Jobs,
    },

    // Which limit bound.
    NeedsWorker,
    FirstWorker {
        waiting: Jobs,
    },
    RunningJobs {
        running: Jobs,
        need: Workers,
    },
    RoundedToZones {
        zones: u32,
        to: Workers,
    },
    Raised {
        asked: Workers,
        to: Workers,
        by: Limit,
    },
    Capped {
        asked: Workers,
        to: Workers,
        by: Limit,
    },

    // What happened to the fleet.
    ChangedOutside {
        from: Workers,
        to: Workers,
    },
    /// In a fleet whose size is just the workers that it has.
    EndedUnasked {
        workers: Workers,
    },
    GrownByPolicy {
        from: Workers,
        to: Workers,
    },
    LaunchFailed {
        missing: Workers,
        cause: String,
    },
    NeverCameUp {
        workers: Workers,
        #[serde(with = "seconds")]
        deadline: Duration,
    },
    CannotWork {
        workers: Workers,
        cause: String,
    },
    NotReplaced {
        workers: Workers,
        because: Obstacle,
    },
    Silent {
        workers: Workers,
    },
    Stopping {
        workers: Workers,
    },

    // Releases.
    Released {
        worker: WorkerId,
        cause: Cause,
    },
    Shrunk {
        by: Workers,
    },
    Draining {
        workers: Workers,
    },
    DrainCancelled {
        workers: Workers,
    },
    Kept {
        surplus: Workers,
        because: Obstacle,
    },
    MissedWindow {
        worker: WorkerId,
    },
    RolloutWaits {
        outdated: Workers,
        because: Obstacle,
    },
    Leaving {
        workers: Workers,
    },

    /// Stands for a stored reason that this release cannot read.
    Unrecognised,
}

impl Reason {
    /// Whether something that the decision needed could not be read, or the fleet is somebody else's.
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::QueueUnreadable { .. }
                | Self::QueuePartial { .. }
                | Self::FleetUnreadable { .. }
                | Self::AgentsUnreadable { .. }
                | Self::OtherOwner { .. }
        )
    }

    /// The one worker that it is about.
    pub fn worker(&self) -> Option<&WorkerId> {
        match self {
            Self::Released { worker, .. } | Self::MissedWindow { worker } => Some(worker),
            _ => None,
        }
    }

    /// Whether it tells of a change that somebody else made, which is audited like one of ours.
    pub fn is_outside_change(&self) -> bool {
        matches!(self, Self::ChangedOutside { .. } | Self::GrownByPolicy { .. })
    }
}
