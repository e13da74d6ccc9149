//! Shrinks a fleet that has agents and picks its own victims.
//!
//! Any worker may be the one that goes, so all are drained first. That is done only while the queues are quiet. Those
//! that are left go back to work once the fleet shows which they are.

use headcount_protocol::{DRAIN_EXPIRY, Drain, Phase, Swap};

use super::{Room, evidence, named, resize};
use crate::situation::Situation;
use crate::time::apart;
use crate::{Action, Obstacle, Plan, Worker};

pub(super) fn plan(situation: &Situation, room: &mut Room, may_resize: bool, plan: &mut Plan) -> Result<(), Obstacle> {
    if is_shrinking(situation, plan) {
        drain_all(situation, plan);
        return Err(Obstacle::ReleaseUnsettled);
    }
    let by = if may_resize { amount(situation, room, plan) } else { Ok(0) };
    let Ok(by @ 1..) = by else {
        if !named::is_only_blind(situation) {
            named::recall(situation, |_| true, plan);
        }
        return by.map(drop);
    };
    let mut live = situation.fleet.workers.iter().filter(|worker| worker.is_live());
    if !live.all(|worker| takes_no_job(situation, worker)) {
        drain_all(situation, plan);
        return Err(Obstacle::NotAllDrained);
    }
    resize::lower(room, by, true, plan);
    plan.memory.release.shrinking = Some((situation.now, room.size));
    plan.memory.release.recalls = 0;
    plan.summary.handshaking = true;
    Ok(())
}

/// Whether the fleet may have yet to pick the victims of our last resize.
fn is_shrinking(situation: &Situation, plan: &mut Plan) -> bool {
    let Situation { fleet, census, doubts, now, .. } = situation;
    let Some((sent, size)) = plan.memory.release.shrinking else { return false };
    let is_unseen = fleet.desired > size && plan.memory.clock_steps.may_land(sent, *now);
    let is_shrinking = is_unseen || doubts.sizes.is_some() || census.live > fleet.desired;
    if !is_shrinking {
        plan.memory.release.shrinking = None;
    }
    is_shrinking
}

fn amount(situation: &Situation, room: &Room, plan: &Plan) -> Result<u32, Obstacle> {
    let (census, memory) = (&situation.census, &plan.memory.release);
    let by = resize::amount(situation, room, false, &plan.memory)?;
    if by == 0 {
        return Ok(0);
    }
    evidence::queues_are_quiet(situation, memory)?;
    let is_exempt = |worker: &Worker| worker.agent.report.as_ref().is_some_and(|report| report.exempt);
    if situation.fleet.workers.iter().any(is_exempt) {
        Err(Obstacle::Exempt)
    } else if census.booting > 0 {
        Err(Obstacle::Booting)
    } else if census.silent > 0 {
        Err(Obstacle::Busy)
    } else {
        Ok(by)
    }
}

/// An agent withdraws a drain that is not renewed, so only a young one will hold until a resize has had time to land.
fn takes_no_job(situation: &Situation, worker: &Worker) -> bool {
    let is_young = |drain: &Drain| !drain.volunteer && apart(drain.at, situation.now) < DRAIN_EXPIRY / 2;
    let drain = worker.agent.drain.filter(is_young);
    drain.is_some_and(|drain| drain.phase != Phase::Asked || evidence::has_no_agent(situation, worker))
}

fn drain_all(situation: &Situation, plan: &mut Plan) {
    let now = situation.now;
    for worker in situation.fleet.workers.iter().filter(|worker| worker.is_live()) {
        let swap = match worker.agent.drain {
            // An offer to retire bears the agent's time, which says nothing of when it expires.
            from @ Some(drain) if drain.volunteer => {
                Some(Swap { from, to: Some(Drain { at: now, volunteer: false, ..drain }) })
            }
            drain => Swap::ask_or_renew(drain, now),
        };
        plan.summary.handshaking |= named::is_quick(worker.agent.drain, now);
        plan.actions.extend(swap.map(|swap| Action::Drain { worker: worker.id.clone(), swap }));
    }
}
