//! The parts of reasons: what set a limit, why a worker goes, and why it stays.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::spec::Algorithm;
use crate::model::time::{Friendly, seconds};
use crate::model::units::Jobs;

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
    UnansweredResize,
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
    #[serde(rename = "jobs_about")]
    QueueNotQuiet,
    /// This many delayed jobs could start on a worker just as it goes.
    DueSoon(Jobs),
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
    /// A job has been seen to run for longer than a stopped worker is given.
    OutlastsGrace {
        #[serde(with = "seconds")]
        job: Duration,
        #[serde(with = "seconds")]
        grace: Duration,
    },
}

impl Limit {
    pub(super) fn name(self, bound: &str) -> String {
        match self {
            Self::Pool => format!("the pool's {bound}"),
            Self::Fleet => format!("the fleet's own {bound}"),
            Self::Schedule => format!("the scheduled {bound}"),
            Self::Profile => "what the profiles allow".to_owned(),
            Self::Budget => "the pool's share of its budget".to_owned(),
            Self::Pause => "the pause's fixed size".to_owned(),
            Self::UnreadableFloor => "unreadable_floor".to_owned(),
            Self::StepPolicy => "the room kept for what the step policy may yet add".to_owned(),
            Self::LargestTaken => "the largest size that the fleet would take".to_owned(),
            Self::UnansweredResize => "a resize that got no answer, and may land for two minutes more,".to_owned(),
        }
    }
}

impl fmt::Display for AgeSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting => write!(f, "the time for which the queue has shown waiting jobs"),
            Self::Service => write!(f, "the queue's own age figure"),
            Self::Sampled { algorithm, messages, unmatched } => {
                let how = if *algorithm == Algorithm::Average { "mean" } else { "oldest" };
                write!(f, "the {how} of {messages} sampled")?;
                if *unmatched > 0 {
                    write!(f, "; the regexp did not match {unmatched}, whose sent time was used")?;
                }
                Ok(())
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Surplus => write!(f, "it is surplus"),
            Self::EndOfPaidHour { minute } => write!(f, "it is surplus at minute {minute} of its hour"),
            Self::Volunteered => write!(f, "it is surplus and asked to be retired"),
            Self::AboveDesired => write!(f, "the fleet is above its desired size"),
            Self::OverLimit => write!(f, "the fleet is above its max"),
            Self::Outdated => write!(f, "it is outdated"),
            Self::NeverCameUp => write!(f, "it never came up"),
            Self::CannotWork => write!(f, "it cannot work"),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::QueueNotQuiet => write!(
                f,
                "the queues have jobs and any worker may be busy; to release workers meanwhile, set workers to \
                 \"agent\", \"graceful\", \"self-protecting\" or \"interruptible\""
            ),
            Self::RunningUnseen => write!(
                f,
                "a queue cannot show its running jobs, so any worker may be busy; have it show them, or set workers to \
                 \"agent\" or \"interruptible\""
            ),
            Self::DueSoon(Jobs::ONE) => write!(f, "a delayed job is soon due, and could start on a worker as it goes"),
            Self::DueSoon(Jobs(jobs)) => {
                write!(f, "{jobs} delayed jobs are soon due, and could start on a worker as it goes")
            }
            Self::MayBeBusy => write!(f, "a worker may be busy, and nothing says which"),
            Self::NotQuietForLong => write!(f, "the queues must be quiet for three readings and two minutes"),
            Self::Cpu { percent } => write!(f, "CPU use of {percent:.0}% suggests work that the queue does not show"),
            Self::Busy => write!(f, "no worker that could go is idle"),
            Self::UnexplainedJobs => write!(f, "more jobs are running than the workers report, so it may be at work"),
            Self::Booting => write!(f, "workers are still booting"),
            Self::IdleTime(left) => write!(f, "idle_time has {} to run", Friendly(*left)),
            Self::PaidHour(left) => {
                write!(f, "the next release window, at the end of a paid hour, opens in {}", Friendly(*left))
            }
            Self::NoLaunchTime => write!(f, "launch times are unknown, so minute 55 cannot be found"),
            Self::Pace => write!(f, "workers go a few at a time"),
            Self::Exempt => write!(f, "the workers were protected by hand, or have the marker file"),
            Self::ReleaseUnsettled => write!(f, "an earlier release has yet to show in the fleet"),
            Self::SelfProtected => write!(f, "workers go when they drop their own protection"),
            Self::JobsWaiting => write!(f, "jobs are waiting for slots"),
            Self::Unsteady(left) => write!(f, "it must last {} more before a worker is drained", Friendly(*left)),
            Self::NotAllDrained => write!(f, "the fleet picks who goes, so every worker must have drained first"),
            Self::Contested => {
                write!(f, "something else keeps growing the fleet back, and may have jobs on it; stop the other scaler")
            }
            Self::OutlastsGrace { job, grace } => write!(
                f,
                "a job has been seen to run for {} or more and the grace period is {}, so workers go only while the \
                 queues are quiet; lengthen the fleet's grace period, or state it as grace_period",
                Friendly(*job),
                Friendly(*grace)
            ),
            Self::ExcessIsNew => write!(f, "the fleet may be replacing a worker, and will then end the old one itself"),
        }
    }
}
