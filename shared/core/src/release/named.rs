//! Releases workers by name, moving each one's handshake on.
//!
//! The choice is made afresh on every tick. A worker that is picked is asked to drain, or released if it has; a drain
//! whose worker is no longer picked is cancelled. That is all it takes for returning demand to reclaim a worker.

use std::collections::BTreeSet;
use std::time::Duration;

use headcount_protocol::{Drain, Swap};
use jiff::Timestamp;

use super::Room;
use super::candidate::Candidate;
use super::picker::{self, Pick};
use crate::census::Standing;
use crate::situation::Situation;
use crate::time::apart;
use crate::{Action, Cause, Obstacle, Plan, Reason, Worker};

/// A drain that has not been confirmed by now is waiting for a job, which is no cause for quick ticks.
const QUICK_HANDSHAKE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Outcome {
    /// What keeps the rest of the surplus.
    pub obstacle: Option<Obstacle>,
    /// Surplus workers that are on their way out, and still in the desired size.
    pub draining: u32,
}

pub(super) fn plan(situation: &Situation, room: &mut Room, hold: bool, plan: &mut Plan) -> Outcome {
    let census = &situation.census;
    // Workers that the fleet has yet to launch may never come, so they free nobody.
    let spare = i64::from(census.capacity(room.size.min(census.live))) - i64::from(room.keep);
    if spare <= 0 && room.excess + room.over + census.outdated + census.not_working() + census.draining == 0 {
        return Outcome::default();
    }
    let (picks, obstacle) = if hold { (Vec::new(), None) } else { picker::choose(situation, *room, spare, plan) };
    // A hold stops new releases, but is no cause to send drained workers back to work.
    let keep_drains = hold && (is_only_blind(situation) || (situation.is_complete() && spare > 0));
    let draining = carry_out(situation, &picks, keep_drains, room, plan);
    Outcome { obstacle, draining }
}

/// Turns the picks into actions. Returns how many of the surplus are on their way out but still in the desired size.
fn carry_out(situation: &Situation, picks: &[Pick], keep_drains: bool, room: &mut Room, plan: &mut Plan) -> u32 {
    let now = situation.now;
    // Cancelling comes first: it adds capacity, and must not wait behind slow calls.
    if situation.census.draining > 0 && !keep_drains {
        let picked: BTreeSet<&str> = picks.iter().map(|pick| &*pick.candidate.worker.id).collect();
        recall(situation, |worker| !picked.contains(&*worker.id), plan);
    }
    let (mut draining, mut on_their_way) = (0, 0);
    for &Pick { candidate: Candidate { worker, proof, standing, .. }, cause, shrink } in picks {
        let id = worker.id.clone();
        on_their_way +=
            u32::from(cause == Cause::AboveDesired || (shrink && proof.is_none() && standing == Standing::Ready));
        if let Some(proof) = proof {
            plan.memory.release.releasing(worker, situation);
            room.size -= u32::from(shrink);
            // The drain hook will hold the worker until the next tick lets it go.
            plan.summary.handshaking |= situation.agents && situation.fleet.controls.is_some();
            plan.reasons.push(Reason::Released { worker: id.clone(), cause });
            plan.actions.push(Action::Release { worker: id, shrink, proof });
        } else {
            draining += 1;
            let drain = worker.agent.drain;
            plan.summary.handshaking |= is_quick(drain, now);
            plan.actions.extend(Swap::ask_or_renew(drain, now).map(|swap| Action::Drain { worker: id, swap }));
        }
    }
    plan.reasons.extend((draining > 0).then_some(Reason::Draining { workers: draining }));
    on_their_way
}

/// Whether a queue cannot be read, and no other shows a job that a drained worker could take.
pub(super) fn is_only_blind(situation: &Situation) -> bool {
    !situation.is_complete() && situation.load.waiting == 0
}

/// Whether a drain that is wanted will probably move on within seconds.
pub(super) fn is_quick(drain: Option<Drain>, now: Timestamp) -> bool {
    drain.is_none_or(|drain| apart(drain.at, now) < QUICK_HANDSHAKE)
}

/// Cancels the chosen workers' drains, but for those that a call may yet end.
pub(super) fn recall(situation: &Situation, chosen: impl Fn(&Worker) -> bool, plan: &mut Plan) {
    let (mut workers, mut any_was_ours) = (0, false);
    for worker in situation.fleet.workers.iter().filter(|worker| worker.is_live() && chosen(worker)) {
        let Some(drain) = worker.agent.drain.filter(|_| !plan.memory.is_unsettled(worker, situation.now)) else {
            continue;
        };
        plan.actions.push(Action::Drain { worker: worker.id.clone(), swap: Swap { from: Some(drain), to: None } });
        workers += 1;
        any_was_ours |= !drain.volunteer && !drain.is_committed();
    }
    plan.memory.release.recalls = plan.memory.release.recalls.saturating_add(any_was_ours.into());
    plan.reasons.extend((workers > 0).then_some(Reason::DrainCancelled { workers }));
}
