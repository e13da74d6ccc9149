//! Plans how to hand a fleet back as it was found.

use headcount_protocol::Swap;
use jiff::Timestamp;

use super::memory::Memory;
use crate::model::{Action, Control, Failure, FleetReading, QueueReading, Worker, WorkerId, WorkerState};
use crate::steer::Leave;

#[derive(Debug, Default)]
pub struct HandBack {
    pub first: Vec<Action>,
    /// The workers that the drain hook must go on holding. Removing it would let them all terminate.
    pub held: Vec<Held>,
    /// For when all else is done and nobody is held, one at a time. The permission to try again may depend on the
    /// owner's mark, so that goes last.
    pub last: Vec<Control>,
}

#[derive(Debug)]
pub struct Held {
    pub worker: WorkerId,
    /// For how long, and why.
    pub until: &'static str,
}

/// Its workers must have their records. A fleet that bears the mark of an owner other than `us` is left as it is.
/// `queues` is empty if none is known any more.
pub fn hand_back(
    fleet: &FleetReading,
    us: &str,
    queues: &[Result<QueueReading, Failure>],
    memory: &Memory,
    now: Timestamp,
) -> HandBack {
    let mut plan = HandBack::default();
    if fleet.other_owner(us).is_some() {
        return plan;
    }
    let answers = |worker: &Worker| worker.agent.report.is_some() && !memory.is_silent(worker, now);
    let heard = fleet.workers.iter().filter(|worker| answers(worker));
    let reported: u64 = heard.filter_map(|worker| worker.agent.report.as_ref()?.busy).map(u64::from).sum();
    let has_stray_jobs = running_jobs(queues).is_none_or(|running| running > reported);
    for worker in fleet.workers.iter().filter(|worker| worker.state == WorkerState::Leaving) {
        let leave = match (&worker.agent.report, Leave::of(worker, answers(worker), has_stray_jobs)) {
            (_, leave) if !queues.is_empty() => leave,
            // With no queue to ask, a silent agent's last word stands.
            (Some(report), _) => Leave::of(worker, answers(worker), report.busy != Some(0)),
            (None, Leave::WhenIdle) => Leave::AtTimeout,
            (None, leave) => leave,
        };
        plan.first.extend(leave.actions(worker, now));
        let until = match leave {
            Leave::Now(_) => continue,
            Leave::WhenIdle if answers(worker) => "until its jobs have ended",
            Leave::WhenIdle => {
                "while it may have a job, as no agent answers for it (if it has none, terminate it in EC2)"
            }
            Leave::AtTimeout => "until the hook times out, as no agent answers for it",
        };
        plan.held.push(Held { worker: worker.id.clone(), until });
    }

    plan.first.extend(memory.steer.adoption.iter().flat_map(|adoption| adoption.undo(fleet)));
    for worker in fleet.live_workers() {
        let drain = worker.agent.drain;
        if drain.is_some_and(|drain| !drain.is_unsettled(now)) {
            plan.first.push(Action::Drain { worker: worker.id.clone(), swap: Swap { from: drain, to: None } });
        }
        if worker.agent.grant.is_some() {
            plan.first.push(Action::Grant { worker: worker.id.clone(), grant: None });
        }
    }
    if fleet.controls.as_ref().is_some_and(|controls| controls.drain_hook) {
        plan.last.push(Control::DrainHook(false));
    }
    if fleet.owner.name().is_some() {
        plan.last.push(Control::Owner(None));
    }
    plan
}

/// `None` unless there are queues, and each is sure of its count.
fn running_jobs(queues: &[Result<QueueReading, Failure>]) -> Option<u64> {
    let count = |queue: &Result<QueueReading, Failure>| {
        let queue = queue.as_ref().ok()?;
        queue.running.filter(|_| queue.partial.is_none() && queue.may_be_busy.is_none())
    };
    if queues.is_empty() { None } else { queues.iter().map(count).sum() }
}
