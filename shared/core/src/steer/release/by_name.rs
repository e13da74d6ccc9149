//! Releases workers by name, moving each one's handshake on.
//!
//! The choice is made afresh on every tick. A worker that is picked is asked to drain, or released if it has; a drain
//! whose worker is no longer picked is cancelled. That is all it takes for returning demand to reclaim a worker.

use std::collections::BTreeSet;

use headcount_protocol::Swap;

use super::memory::ReleaseMemory;
use super::picker::{Pick, Picker, Spare};
use super::surplus::Surplus;
use super::{candidate, drains};
use crate::model::{Action, Cause, InFlight, Obstacle, Reason, Workers};
use crate::observe::Facts;
use crate::steer::adoption::Adoption;
use crate::steer::steering::{Course, Steering};

#[derive(Default)]
pub(super) struct Outcome {
    /// What keeps the rest of the surplus.
    pub obstacle: Option<Obstacle>,
    /// Surplus workers that are on their way out, and still in the desired size.
    pub on_their_way: Workers,
}

/// While releases are held, sends drained workers back to work if they may be needed.
pub(super) fn hold(facts: &Facts, surplus: &Surplus, memory: &mut ReleaseMemory, steering: &mut Steering) {
    let is_still_surplus = facts.is_complete() && Spare::of(facts, surplus).capacity > 0;
    if !is_still_surplus && !drains::may_stay_drained(facts) {
        drains::recall(facts, |_| true, memory, steering);
    }
}

pub(super) fn release(
    course: Course,
    surplus: &mut Surplus,
    adoption: Option<&Adoption>,
    in_flight: &mut InFlight,
    memory: &mut ReleaseMemory,
    steering: &mut Steering,
) -> Outcome {
    let facts @ Facts { census, now, .. } = course.facts;
    let to_evict = surplus.excess + surplus.over_limit;
    let to_look_at = to_evict + census.outdated + census.not_working() + census.draining;
    if to_look_at.is_zero() && Spare::of(facts, surplus).capacity <= 0 {
        return Outcome::default();
    }
    let mut picker = Picker::new(course, *surplus, candidate::gather(facts, adoption, memory, to_evict.any()));
    picker.pick_all(memory, steering);

    // Cancelling comes first: it adds capacity, and must not wait behind slow calls.
    if census.draining.any() {
        let picked: BTreeSet<&str> = picker.picks.iter().map(|pick| &*pick.candidate.worker.id).collect();
        drains::recall(facts, |worker| !picked.contains(&*worker.id), memory, steering);
    }
    let mut draining = Workers::ZERO;
    let mut on_their_way = Workers::ZERO;
    for Pick { candidate, cause, shrink } in picker.picks {
        let worker = candidate.worker;
        let will_shrink = shrink && candidate.proof.is_none() && candidate.is_ready();
        on_their_way += Workers::one_if(will_shrink || cause == Cause::AboveDesired);
        let Some(proof) = candidate.proof else {
            drains::drain(worker, Swap::ask_or_renew(worker.agent.drain, *now), *now, steering);
            draining += Workers::ONE;
            continue;
        };
        if !facts.can_drain() {
            in_flight.release_unrecorded(worker, *now);
        } else if !facts.pool.fleet.abilities.has_unique_ids {
            in_flight.release_recorded(worker, *now);
        }
        memory.recalls = 0;
        surplus.size -= Workers::one_if(shrink);
        // The drain hook will hold the worker until the next tick lets it go.
        steering.is_handshaking |= facts.can_drain() && facts.fleet.controls.is_some();
        steering.reasons.push(Reason::Released { worker: worker.id.clone(), cause });
        steering.actions.push(Action::Release { worker: worker.id.clone(), shrink, proof });
    }
    steering.explain(draining, |workers| Reason::Draining { workers });
    Outcome { obstacle: picker.obstacle, on_their_way }
}
