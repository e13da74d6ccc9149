//! Why a pool was changed or left alone. Each reason carries its numbers and prints as one plain sentence.

mod wording;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::spec::Algorithm;
use crate::time::seconds;
use crate::{Failure, WorkerId, progress, rules};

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
        waiting: u64,
    },
    Closed {
        profile: Arc<str>,
        waiting: u64,
        opens: Option<String>,
    },
    NoEligibleWorker {
        profile: Arc<str>,
        waiting: u64,
    },

    // What the rule asked for.
    Backlog {
        waiting: u64,
        per_worker: u32,
        need: u32,
    },
    BacklogAndRunning {
        jobs: u64,
        per_worker: u32,
        need: u32,
    },
    Overdue {
        jobs: u64,
        #[serde(with = "seconds")]
        max_wait: Duration,
        need: u32,
    },
    NothingWaiting {
        running: u64,
    },
    Age {
        #[serde(with = "seconds")]
        age: Duration,
        #[serde(with = "seconds")]
        max_age: Duration,
        source: AgeSource,
        add: u32,
    },
    NotSampled {
        queue: String,
        why: String,
    },
    Step {
        waiting: u64,
        add: u32,
    },
    Calm {
        size: u32,
        #[serde(with = "seconds")]
        left: Duration,
    },
    AlarmsGrow {
        waiting: u64,
    },
    Ratio {
        jobs: u64,
        need: u32,
    },
    Length {
        waiting: u64,
        length: u32,
        change: i8,
    },
    WaitTarget {
        finding: rules::wait_target::Finding,
    },
    NoProgress {
        finding: progress::Finding,
    },
    GrowthStopped {
        workers: u32,
    },
    NothingStarts {
        waiting: u64,
        workers: u32,
    },
    /// Running by the queues' count, and held by no agent.
    Unheld {
        messages: u64,
    },

    // Which limit bound.
    NeedsWorker,
    FirstWorker {
        waiting: u64,
    },
    RunningJobs {
        running: u64,
        need: u32,
    },
    RoundedToZones {
        zones: u32,
        to: u32,
    },
    Raised {
        asked: u32,
        to: u32,
        by: Limit,
    },
    Capped {
        asked: u32,
        to: u32,
        by: Limit,
    },

    // What happened to the fleet.
    ChangedOutside {
        from: u32,
        to: u32,
    },
    /// In a fleet whose size is just the workers that it has.
    EndedUnasked {
        workers: u32,
    },
    GrownByPolicy {
        from: u32,
        to: u32,
    },
    LaunchFailed {
        missing: u32,
        cause: String,
    },
    NeverCameUp {
        workers: u32,
        #[serde(with = "seconds")]
        deadline: Duration,
    },
    CannotWork {
        workers: u32,
        cause: String,
    },
    NotReplaced {
        workers: u32,
        because: Obstacle,
    },
    Silent {
        workers: u32,
    },
    Stopping {
        workers: u32,
    },

    // Releases.
    Released {
        worker: WorkerId,
        cause: Cause,
    },
    Shrunk {
        by: u32,
    },
    Draining {
        workers: u32,
    },
    DrainCancelled {
        workers: u32,
    },
    Kept {
        surplus: u32,
        because: Obstacle,
    },
    MissedWindow {
        worker: WorkerId,
    },
    RolloutWaits {
        outdated: u32,
        because: Obstacle,
    },
    Leaving {
        workers: u32,
    },

    /// Stands for a stored reason that this release cannot read.
    Unrecognised,
}

/// Where an age came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgeSource {
    /// How long the queue has shown waiting jobs at every reading.
    Waiting,
    /// The queue service's own figure.
    Service,
    /// Messages were read. `unmatched` of them had no timestamp that the regexp found.
    Sampled { algorithm: Algorithm, messages: u32, unmatched: u32 },
}

/// What set a floor or a ceiling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Pool,
    Fleet,
    Schedule,
    Profile,
    Budget,
    Pause,
    UnreadableFloor,
    StepPolicy,
    LargestTaken,
    SizeInDoubt,
}

/// Why a worker goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Surplus,
    EndOfPaidHour { minute: u32 },
    Volunteered,
    AboveDesired,
    OverLimit,
    Outdated,
    NeverCameUp,
    CannotWork,
}

/// Why a worker stays.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// Nobody knows which workers hold the jobs.
    JobsAbout,
    /// This many delayed jobs could start on a worker just as it goes.
    DueSoon(u64),
    /// A queue knows of work that no count shows.
    MayBeBusy,
    NotQuietForLong,
    /// A queue cannot show running jobs, so an empty one proves nothing.
    RunningUnseen,
    Cpu {
        percent: f64,
    },
    Busy,
    /// More jobs are running than agents account for, so a worker with no agent may have one.
    UnexplainedJobs,
    Booting,
    IdleTime(#[serde(with = "seconds")] Duration),
    PaidHour(#[serde(with = "seconds")] Duration),
    NoLaunchTime,
    Pace,
    Exempt,
    ReleaseUnsettled,
    SelfProtected,
    /// A drain takes slots away, and jobs are waiting for them.
    JobsWaiting,
    /// The surplus has this much longer to last before a drain is asked for.
    Unsteady(#[serde(with = "seconds")] Duration),
    /// The fleet picks its victims, so none is safe until every agent has drained.
    NotAllDrained,
    /// Something keeps undoing our releases.
    Contested,
    /// The fleet is above its desired size, and may be replacing a worker by itself.
    ExcessIsNew,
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
