//! Each reason as a sentence.

use std::fmt;

use super::kinds::Reason;
use crate::model::time::Friendly;
use crate::model::units::Workers;

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HOLDS: &str = "so nothing is released";
        match self {
            Self::QueueUnreadable { queue, failure } => write!(f, "queue {queue} cannot be read, {HOLDS}: {failure}"),
            Self::QueuePartial { queue, why } => write!(f, "queue {queue} was read only in part, {HOLDS}: {why}"),
            Self::MayBeBusy { queue, why } => write!(f, "a worker of queue {queue} may be busy: {why}"),
            Self::FleetUnreadable { failure } => write!(f, "the fleet cannot be read, so it is left alone: {failure}"),
            Self::AgentsUnreadable { failure } => write!(f, "the workers' reports cannot be read, {HOLDS}: {failure}"),
            Self::Unmatched { host } => write!(
                f,
                "no worker has the host name of a process, such as {host}, so workers go only while the queues are quiet"
            ),
            Self::OtherOwner { owner } => write!(
                f,
                "the fleet is left alone, as its headcount:owner tag, label or annotation names {owner}; uninstall that \
                 owner, or remove the mark if it is gone"
            ),
            Self::Paused { until: Some(until) } => write!(f, "the pool is paused until {until:.0}"),
            Self::Paused { until: None } => write!(f, "the pool is paused until it is resumed"),
            Self::Settling { why } => write!(f, "the fleet is left alone for now: {why}"),
            Self::QueuePaused { queue, waiting } => write!(f, "{waiting} held back: queue {queue} is paused"),
            Self::Closed { profile, waiting, opens } => {
                write!(f, "{waiting} held back: profile {profile} ")?;
                match opens {
                    Some(opens) => write!(f, "is closed until {opens}"),
                    None => write!(f, "is closed and never opens"),
                }
            }
            Self::NoEligibleWorker { profile, waiting } => {
                write!(f, "{waiting} held back: no worker of this fleet is in the node group of profile {profile}")
            }
            Self::Backlog { waiting, per_worker, need } => {
                write!(f, "{waiting} waiting, at {per_worker} a worker, asks for {need}")
            }
            Self::BacklogAndRunning { jobs, per_worker, need } => {
                write!(f, "{jobs} waiting or running, at {per_worker} a worker, asks for {need}")
            }
            Self::Overdue { jobs, max_wait, need } => write!(
                f,
                "{jobs} waiting for max_wait {} or more, with no slot free, asks for {need}",
                Friendly(*max_wait)
            ),
            Self::NothingWaiting { running } => write!(f, "nothing is waiting, with {running} running"),
            Self::Age { age, max_age, source, add } => {
                write!(f, "jobs have waited {} ({source}), ", Friendly(*age))?;
                match (age >= max_age, add) {
                    (false, _) => write!(f, "under max_age {}", Friendly(*max_age)),
                    (true, Workers(0)) => write!(f, "at or over max_age {}", Friendly(*max_age)),
                    (true, _) => write!(f, "at or over max_age {}, which adds {add}", Friendly(*max_age)),
                }
            }
            Self::NotSampled { queue, why } => {
                write!(f, "no message of queue {queue} was read, so algorithm and regexp have no effect: {why}")
            }
            Self::Step { waiting, add } => write!(f, "{waiting} waiting adds {add}"),
            Self::Calm { size, left } => {
                write!(f, "the last step, to {size}, holds for {} more", Friendly(*left))
            }
            Self::AlarmsGrow { waiting } => {
                write!(f, "{waiting} waiting; the alarm's step policies add workers")
            }
            Self::Ratio { jobs, need } => write!(f, "{jobs} waiting or running asks for {need}"),
            Self::Length { waiting, length, change } => {
                let ask = match change {
                    ..0 => "one worker fewer",
                    0 => "no change",
                    1.. => "one more worker",
                };
                write!(f, "{waiting} waiting, against a length of {length}, asks for {ask}")
            }
            Self::WaitTarget { finding } => finding.fmt(f),
            Self::NoProgress { finding } => finding.fmt(f),
            Self::GrowthStopped { workers } => write!(f, "growth stops at {workers}"),
            Self::NothingStarts { waiting, workers: Workers(size) } => write!(
                f,
                "{waiting} waiting and none starting suggests dead workers, so one more is tried, which makes {size}"
            ),
            Self::Unheld { messages } => {
                write!(f, "{messages} hidden in the queue and held by no agent, as after a failure, keeps no worker")
            }
            Self::NeedsWorker => write!(f, "work that only a live worker can recover or begin needs one worker"),
            Self::FirstWorker { waiting } => write!(f, "{waiting} waiting needs at least one worker"),
            Self::RunningJobs { running, need } => write!(f, "{running} running keeps {need}"),
            Self::RoundedToZones { zones, to } => write!(f, "rounded up to {to} for {zones} zones"),
            Self::Raised { asked: Workers(asked), to, by } => write!(f, "{} raises {asked} to {to}", by.name("min")),
            Self::Capped { asked: Workers(asked), to, by } => write!(f, "{} caps {asked} at {to}", by.name("max")),
            Self::EndedUnasked { workers } => write!(f, "{workers} ended without being released"),
            Self::ChangedOutside { from: Workers(from), to: Workers(to) } => write!(
                f,
                "something else changed the desired size from {from} to {to}; pause the pool to keep such a change"
            ),
            Self::GrownByPolicy { from: Workers(from), to: Workers(to) } => {
                write!(f, "a step policy grew the fleet from {from} to {to}")
            }
            Self::LaunchFailed { missing, cause } => write!(f, "{missing} could not be launched: {cause}"),
            Self::NeverCameUp { workers, deadline } => {
                write!(f, "{workers} not counted, having not come up within {}", Friendly(*deadline))
            }
            Self::CannotWork { workers, cause } => write!(f, "{workers} cannot work: {cause}"),
            Self::NotReplaced { workers, because } => write!(f, "replacing {workers} waits: {because}"),
            Self::Silent { workers } => {
                write!(f, "{workers} neither counted nor released, as a silent worker may be busy")
            }
            Self::Stopping { workers } => write!(f, "{workers} not counted, having stopped taking jobs"),
            Self::Released { worker, cause } => write!(f, "{worker} goes: {cause}"),
            Self::Shrunk { by } => write!(f, "the desired size falls by the surplus of {by}"),
            Self::Draining { workers } => write!(f, "{workers} draining, to go once idle"),
            Self::DrainCancelled { workers } => write!(f, "{workers} sent back to work"),
            Self::Kept { surplus, because } => write!(f, "a surplus of {surplus} is kept: {because}"),
            Self::MissedWindow { worker } => {
                write!(f, "{worker} missed its release window and is kept for the next hour")
            }
            Self::RolloutWaits { outdated, because } => {
                write!(f, "the rollout waits for {outdated} to be replaced: {because}")
            }
            Self::Leaving { workers } => write!(f, "the termination of {workers} waits for jobs to end"),
            Self::Unrecognised => write!(f, "a reason that only another release can read"),
        }
    }
}
