//! Each reason as a sentence.

use std::fmt;

use super::{AgeSource, Cause, Limit, Obstacle, Reason};
use crate::spec::Algorithm;
use crate::time::Friendly;
use crate::{Jobs, Workers};

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HOLDS: &str = "so nothing is released";
        match self {
            Self::QueueUnreadable { queue, failure } => write!(f, "queue {queue} cannot be read, {HOLDS}: {failure}"),
            Self::QueuePartial { queue, why } => write!(f, "queue {queue} was read only in part, {HOLDS}: {why}"),
            Self::MayBeBusy { queue, why } => write!(f, "a worker of queue {queue} may be busy: {why}"),
            Self::FleetUnreadable { failure } => write!(f, "the fleet cannot be read, so it is left alone: {failure}"),
            Self::AgentsUnreadable { failure } => write!(f, "the agents' reports cannot be read, {HOLDS}: {failure}"),
            Self::OtherOwner { owner } => write!(
                f,
                "the fleet is left alone, as its headcount:owner tag, label or annotation names {owner}; uninstall that \
                 owner, or remove the mark if it is gone"
            ),
            Self::Paused { until: Some(until) } => write!(f, "the pool is paused until {until:.0}"),
            Self::Paused { until: None } => write!(f, "the pool is paused until it is resumed"),
            Self::Settling { why } => write!(f, "the fleet is left alone for now: {why}"),
            Self::QueuePaused { queue, waiting } => write!(f, "{} held back: queue {queue} is paused", Jobs(*waiting)),
            Self::Closed { profile, waiting, opens } => {
                write!(f, "{} held back: profile {profile} ", Jobs(*waiting))?;
                match opens {
                    Some(opens) => write!(f, "is closed until {opens}"),
                    None => write!(f, "is closed and never opens"),
                }
            }
            Self::NoEligibleWorker { profile, waiting } => {
                write!(
                    f,
                    "{} held back: no worker of this fleet is in the node group of profile {profile}",
                    Jobs(*waiting)
                )
            }
            Self::Backlog { waiting, per_worker, need } => {
                write!(f, "{} waiting, at {per_worker} a worker, asks for {}", Jobs(*waiting), Workers(*need))
            }
            Self::BacklogAndRunning { jobs, per_worker, need } => {
                write!(f, "{} waiting or running, at {per_worker} a worker, asks for {}", Jobs(*jobs), Workers(*need))
            }
            Self::Overdue { jobs, max_wait, need } => write!(
                f,
                "{} waiting for max_wait {} or more, with no slot free, asks for {}",
                Jobs(*jobs),
                Friendly(*max_wait),
                Workers(*need)
            ),
            Self::NothingWaiting { running } => write!(f, "nothing is waiting, with {} running", Jobs(*running)),
            Self::Age { age, max_age, source, add } => {
                write!(f, "jobs have waited {} ({source}), ", Friendly(*age))?;
                match (age >= max_age, add) {
                    (false, _) => write!(f, "under max_age {}", Friendly(*max_age)),
                    (true, 0) => write!(f, "at or over max_age {}", Friendly(*max_age)),
                    (true, _) => write!(f, "at or over max_age {}, which adds {}", Friendly(*max_age), Workers(*add)),
                }
            }
            Self::NotSampled { queue, why } => {
                write!(f, "no message of queue {queue} was read, so algorithm and regexp have no effect: {why}")
            }
            Self::Step { waiting, add } => write!(f, "{} waiting adds {}", Jobs(*waiting), Workers(*add)),
            Self::Calm { size, left } => {
                write!(f, "the last step, to {}, holds for {} more", Workers(*size), Friendly(*left))
            }
            Self::AlarmsGrow { waiting } => {
                write!(f, "{} waiting; the alarm's step policies add workers", Jobs(*waiting))
            }
            Self::Ratio { jobs, need } => write!(f, "{} waiting or running asks for {}", Jobs(*jobs), Workers(*need)),
            Self::Length { waiting, length, change } => {
                let ask = ["one worker fewer", "no change", "one more worker"][(change.signum() + 1) as usize];
                write!(f, "{} waiting, against a length of {length}, asks for {ask}", Jobs(*waiting))
            }
            Self::WaitTarget { finding } => finding.fmt(f),
            Self::NoProgress { finding } => finding.fmt(f),
            Self::GrowthStopped { workers } => write!(f, "growth stops at {}", Workers(*workers)),
            Self::NothingStarts { waiting, workers } => write!(
                f,
                "{} waiting and none starting suggests dead workers, so one more is tried, which makes {workers}",
                Jobs(*waiting)
            ),
            Self::Unheld { messages } => write!(
                f,
                "{} hidden in the queue and held by no agent, as after a failure, keeps no worker",
                Jobs(*messages)
            ),
            Self::NeedsWorker => write!(f, "work that only a live worker can recover or begin needs one worker"),
            Self::FirstWorker { waiting } => write!(f, "{} waiting needs at least one worker", Jobs(*waiting)),
            Self::RunningJobs { running, need } => write!(f, "{} running keeps {}", Jobs(*running), Workers(*need)),
            Self::RoundedToZones { zones, to } => write!(f, "rounded up to {} for {zones} zones", Workers(*to)),
            Self::Raised { asked, to, by } => write!(f, "{} raises {asked} to {}", by.name("min"), Workers(*to)),
            Self::Capped { asked, to, by } => write!(f, "{} caps {asked} at {}", by.name("max"), Workers(*to)),
            Self::EndedUnasked { workers } => write!(f, "{} ended without being released", Workers(*workers)),
            Self::ChangedOutside { from, to } => write!(
                f,
                "something else changed the desired size from {from} to {to}; pause the pool to keep such a change"
            ),
            Self::GrownByPolicy { from, to } => write!(f, "a step policy grew the fleet from {from} to {to}"),
            Self::LaunchFailed { missing, cause } => write!(f, "{} could not be launched: {cause}", Workers(*missing)),
            Self::NeverCameUp { workers, deadline } => {
                write!(f, "{} not counted, having not come up within {}", Workers(*workers), Friendly(*deadline))
            }
            Self::CannotWork { workers, cause } => write!(f, "{} cannot work: {cause}", Workers(*workers)),
            Self::NotReplaced { workers, because } => write!(f, "replacing {} waits: {because}", Workers(*workers)),
            Self::Silent { workers } => {
                write!(f, "{} neither counted nor released, as a silent agent may be busy", Workers(*workers))
            }
            Self::Stopping { workers } => write!(f, "{} not counted, having stopped taking jobs", Workers(*workers)),
            Self::Released { worker, cause } => write!(f, "{worker} goes: {cause}"),
            Self::Shrunk { by } => write!(f, "the desired size falls by the surplus of {}", Workers(*by)),
            Self::Draining { workers } => write!(f, "{} draining, to go once idle", Workers(*workers)),
            Self::DrainCancelled { workers } => write!(f, "{} sent back to work", Workers(*workers)),
            Self::Kept { surplus, because } => write!(f, "a surplus of {} is kept: {because}", Workers(*surplus)),
            Self::MissedWindow { worker } => {
                write!(f, "{worker} missed its release window and is kept for the next hour")
            }
            Self::RolloutWaits { outdated, because } => {
                write!(f, "the rollout waits for {} to be replaced: {because}", Workers(*outdated))
            }
            Self::Leaving { workers } => write!(f, "the termination of {} waits for jobs to end", Workers(*workers)),
            Self::Unrecognised => write!(f, "a reason that only another release can read"),
        }
    }
}

impl Limit {
    fn name(self, bound: &str) -> String {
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
            Self::SizeInDoubt => "a resize that got no answer, and may land for two minutes more,".to_owned(),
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
            Self::JobsAbout => write!(
                f,
                "the queues have jobs and any worker may be busy; to release workers meanwhile, set workers to \
                 \"agent\", \"self-protecting\" or \"interruptible\""
            ),
            Self::RunningUnseen => write!(
                f,
                "a queue cannot show its running jobs, so any worker may be busy; have it show them, or set workers to \
                 \"agent\" or \"interruptible\""
            ),
            Self::DueSoon(1) => write!(f, "a delayed job is soon due, and could start on a worker as it goes"),
            Self::DueSoon(jobs) => {
                write!(f, "{jobs} delayed jobs are soon due, and could start on a worker as it goes")
            }
            Self::MayBeBusy => write!(f, "a worker may be busy, and nothing says which"),
            Self::NotQuietForLong => write!(f, "the queues must be quiet for three readings and two minutes"),
            Self::Cpu { percent } => write!(f, "CPU use of {percent:.0}% suggests work that the queue does not show"),
            Self::Busy => write!(f, "no worker that could go is idle"),
            Self::UnexplainedJobs => write!(f, "more jobs are running than the agents report, so it may be at work"),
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
            Self::NotAllDrained => write!(f, "the fleet picks who goes, so every agent must have drained first"),
            Self::Contested => {
                write!(f, "something else keeps growing the fleet back, and may have jobs on it; stop the other scaler")
            }
            Self::ExcessIsNew => write!(f, "the fleet may be replacing a worker, and will then end the old one itself"),
        }
    }
}
