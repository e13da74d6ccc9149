//! Asks for drains, and cancels them.

use std::time::Duration;

use headcount_protocol::{DRAIN_EXPIRY, Swap};
use jiff::Timestamp;

use super::memory::ReleaseMemory;
use crate::model::time::apart;
use crate::model::{Action, Reason, Worker, Workers};
use crate::observe::{Facts, Status};
use crate::steer::steering::Steering;

/// A drain that has not been confirmed by now is waiting for a job, which is no cause for quick ticks.
const QUICK_HANDSHAKE: Duration = Duration::from_secs(45);

/// Keeps a worker draining, by this swap if it needs one.
pub(super) fn drain(worker: &Worker, swap: Option<Swap>, now: Timestamp, steering: &mut Steering) {
    steering.is_handshaking |= worker.agent.drain.is_none_or(|drain| apart(drain.at, now) < QUICK_HANDSHAKE);
    if let Some(swap) = swap {
        steering.actions.push(Action::Drain { worker: worker.id.clone(), swap });
    }
}

/// Cancels the chosen workers' drains, but for those that a call may yet end.
pub(super) fn recall(
    facts: &Facts,
    is_chosen: impl Fn(&Worker) -> bool,
    memory: &mut ReleaseMemory,
    steering: &mut Steering,
) {
    let mut recalled = Workers::ZERO;
    let mut any_was_ours = false;
    for member in facts.live_members().filter(|member| member.status != Status::Ending && is_chosen(member.worker)) {
        let Some(drain) = member.drain() else { continue };
        let swap = Swap { from: Some(drain), to: None };
        steering.actions.push(Action::Drain { worker: member.worker.id.clone(), swap });
        recalled += Workers::ONE;
        any_was_ours |= !drain.volunteer && !drain.is_committed();
    }
    memory.recalls = memory.recalls.saturating_add(any_was_ours.into());
    steering.explain(recalled, |workers| Reason::DrainCancelled { workers });
}

/// An agent withdraws a drain that nobody renews. A framework cannot, so it is done for it.
pub(crate) fn withdraw_expired(facts: &Facts, memory: &mut ReleaseMemory, steering: &mut Steering) {
    if facts.can_drain() && !facts.pool.has_agents() {
        let has_expired = |worker: &Worker| worker.agent.drain.is_some_and(|it| apart(it.at, facts.now) > DRAIN_EXPIRY);
        recall(facts, has_expired, memory, steering);
    }
}

/// Whether something cannot be read, and no queue shows a job that a drained worker could take.
pub(super) fn may_stay_drained(facts: &Facts) -> bool {
    !facts.is_complete() && facts.load.waiting.is_zero()
}
