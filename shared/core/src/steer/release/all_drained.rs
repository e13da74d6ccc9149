//! Shrinks a fleet that has agents and picks its own victims.
//!
//! Any worker may be the one that goes, so all are drained first. That is done only while the queues are quiet. Those
//! that are left go back to work once the fleet shows which they are.

use headcount_protocol::{DRAIN_EXPIRY, Drain, Phase, Swap};
use jiff::Timestamp;

use super::memory::ReleaseMemory;
use super::surplus::Surplus;
use super::{by_resize, drains, evidence};
use crate::model::clock::SizeAt;
use crate::model::time::apart;
use crate::model::{InFlight, Obstacle, Worker, Workers};
use crate::observe::{Facts, Member};
use crate::steer::steering::Steering;

pub(super) fn shrink(
    facts: &Facts,
    surplus: &mut Surplus,
    may_resize: bool,
    in_flight: &InFlight,
    memory: &mut ReleaseMemory,
    steering: &mut Steering,
) -> Result<(), Obstacle> {
    memory.shrinking = memory.shrinking.filter(|&resize| is_under_way(resize, facts, in_flight));
    if memory.shrinking.is_some() {
        drain_all(facts, steering);
        return Err(Obstacle::ReleaseUnsettled);
    }
    let amount = if may_resize { safe_amount(facts, surplus) } else { Ok(Workers::ZERO) };
    let by = amount.unwrap_or_default();
    if by.is_zero() {
        if !drains::may_stay_drained(facts) {
            drains::recall(facts, |_| true, memory, steering);
        }
        return amount.map(drop);
    }
    if !facts.live_members().all(|member| takes_no_job(member, facts.now)) {
        drain_all(facts, steering);
        return Err(Obstacle::NotAllDrained);
    }
    by_resize::lower(surplus, by, true, steering);
    memory.shrinking = Some(SizeAt { at: facts.now, size: surplus.size });
    memory.recalls = 0;
    steering.is_handshaking = true;
    Ok(())
}

/// Whether the fleet may have yet to pick the victims of this resize.
fn is_under_way(resize: SizeAt, facts: &Facts, in_flight: &InFlight) -> bool {
    let is_unseen = facts.desired() > resize.size && in_flight.may_land(resize.at, facts.now);
    is_unseen || in_flight.unanswered.sizes.is_some() || facts.census.live > facts.desired()
}

fn safe_amount(facts: &Facts, surplus: &Surplus) -> Result<Workers, Obstacle> {
    let by = by_resize::amount(facts, surplus)?;
    if by.is_zero() {
        return Ok(by);
    }
    evidence::queues_are_quiet(facts)?;
    let is_exempt = |worker: &Worker| worker.agent.report.as_ref().is_some_and(|report| report.exempt);
    if facts.fleet.workers.iter().any(is_exempt) {
        Err(Obstacle::Exempt)
    } else if facts.census.booting.any() {
        Err(Obstacle::Booting)
    } else if facts.census.silent.any() {
        Err(Obstacle::Busy)
    } else {
        Ok(by)
    }
}

/// An agent withdraws a drain that is not renewed, so only a young one will hold until a resize has had time to land.
fn takes_no_job(member: &Member, now: Timestamp) -> bool {
    let Some(drain) = member.drain() else { return false };
    let is_young = !drain.volunteer && apart(drain.at, now) < DRAIN_EXPIRY / 2;
    is_young && (drain.phase != Phase::Asked || evidence::has_no_agent(member))
}

fn drain_all(facts: &Facts, steering: &mut Steering) {
    let now = facts.now;
    for worker in facts.fleet.live_workers() {
        let swap = match worker.agent.drain {
            // An offer to retire bears the agent's time, which says nothing of when it expires.
            Some(offer) if offer.volunteer => {
                Some(Swap { from: Some(offer), to: Some(Drain { at: now, volunteer: false, ..offer }) })
            }
            drain => Swap::ask_or_renew(drain, now),
        };
        drains::drain(worker, swap, now, steering);
    }
}
