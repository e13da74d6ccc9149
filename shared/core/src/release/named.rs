//! Releases workers by name, moving each one's handshake on.
//!
//! The choice is made afresh on every tick. A worker that is picked is asked to drain, or released if it has; a drain
//! whose worker is no longer picked is cancelled. That is all it takes for returning demand to reclaim a worker.

use std::collections::BTreeSet;
use std::time::Duration;

use super::candidate::Candidate;
use super::picker::{self, Pick};
use super::{Room, holds_excess};
use crate::census::Standing;
use crate::handshake::Swap;
use crate::situation::Situation;
use crate::time::since;
use crate::{Action, Cause, Obstacle, Plan, Reason};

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
    let excess = if holds_excess(situation) { census.live.saturating_sub(room.size) } else { 0 };
    if spare <= 0 && excess + room.over + census.outdated + census.never_came_up + census.draining == 0 {
        return Outcome::default();
    }
    let (picks, obstacle) =
        if hold { (Vec::new(), None) } else { picker::choose(situation, *room, spare, excess, plan) };
    // An unsettled release holds up new ones, but is no cause to send drained workers back to work.
    let keep_drains = hold && situation.is_complete() && spare > 0;
    let draining = carry_out(situation, &picks, keep_drains, room, plan);
    Outcome { obstacle, draining }
}

/// Turns the picks into actions. Returns how many of the surplus are on their way out but still in the desired size.
fn carry_out(situation: &Situation, picks: &[Pick], keep_drains: bool, room: &mut Room, plan: &mut Plan) -> u32 {
    let now = situation.now;
    // Cancelling comes first: it adds capacity, and must not wait behind slow calls.
    if situation.census.draining > 0 && !keep_drains {
        let picked: BTreeSet<&str> = picks.iter().map(|pick| &*pick.candidate.worker.id).collect();
        let before = plan.actions.len();
        for worker in situation.fleet.workers.iter().filter(|worker| worker.is_live()) {
            if worker.agent.drain.is_some_and(|drain| !drain.is_unsettled(now)) && !picked.contains(&*worker.id) {
                plan.actions.push(Action::Drain {
                    worker: worker.id.clone(),
                    swap: Swap { from: worker.agent.drain, to: None },
                });
            }
        }
        let workers = (plan.actions.len() - before) as u32;
        plan.reasons.extend((workers > 0).then_some(Reason::DrainCancelled { workers }));
    }
    let (mut draining, mut on_their_way) = (0, 0);
    for &Pick { candidate: Candidate { worker, proof, standing, .. }, cause, shrink } in picks {
        let id = worker.id.clone();
        on_their_way +=
            u32::from(cause == Cause::AboveDesired || (shrink && proof.is_none() && standing == Standing::Ready));
        if let Some(proof) = proof {
            if !situation.agents {
                plan.memory.release.sent.insert(id.clone(), now);
            }
            room.size -= u32::from(shrink);
            // The drain hook will hold the worker until the next tick lets it go.
            plan.summary.handshaking |= situation.agents && situation.fleet.controls.is_some();
            plan.reasons.push(Reason::Released { worker: id.clone(), cause });
            plan.actions.push(Action::Release { worker: id, shrink, proof });
        } else {
            draining += 1;
            let drain = worker.agent.drain;
            plan.summary.handshaking |= drain.is_none_or(|drain| since(drain.at, now) < QUICK_HANDSHAKE);
            plan.actions.extend(Swap::ask_or_renew(drain, now).map(|swap| Action::Drain { worker: id, swap }));
        }
    }
    plan.reasons.extend((draining > 0).then_some(Reason::Draining { workers: draining }));
    on_their_way
}
