//! Which workers go, and when.

mod all_drained;
mod by_name;
mod by_resize;
mod candidate;
mod drains;
mod evidence;
mod memory;
mod picker;
mod surplus;

use by_name::Outcome;
pub(super) use drains::withdraw_expired;
pub(super) use evidence::proof_for_all;
pub(crate) use memory::ReleaseMemory;
use surplus::{Surplus, window_of};

use super::adoption::Adoption;
use super::steering::{Course, Steering};
use crate::model::time::{HOUR, since};
use crate::model::{InFlight, Obstacle, Reason, Victims, Workers};
use crate::observe::{Facts, IdleProof, QUIET_TIME};

/// How a fleet is made smaller. Each has a file.
enum Method {
    ByName,
    ByResize,
    AllDrained,
}

impl Method {
    fn of(facts: &Facts, memory: &ReleaseMemory) -> Self {
        let Facts { fleet, census, .. } = facts;
        // A worker that could not be launched may be the last, which only a resize gives up.
        let is_short = fleet.launch_failure.is_some() && census.live < facts.desired();
        match fleet.victims {
            _ if facts.can_drain() && memory.shrinking.is_some() => Self::AllDrained,
            Victims::Named if facts.idle_proof != IdleProof::SelfProtected => Self::ByName,
            Victims::Last if facts.idle_proof.is_by_drain() && !is_short => Self::ByName,
            _ if facts.can_drain() && census.live.any() => Self::AllDrained,
            _ => Self::ByResize,
        }
    }
}

/// Adds the releases to the steering, and returns the desired size that they leave.
pub(super) fn plan(
    course: Course,
    adoption: Option<&Adoption>,
    in_flight: &mut InFlight,
    memory: &mut ReleaseMemory,
    steering: &mut Steering,
) -> Workers {
    let Course { facts, target, .. } = course;
    evidence::watch_for_unexplained_jobs(facts, memory);
    let mut surplus = Surplus::measure(course, memory);
    let hindrance = if facts.census.ending.any() {
        Some(Obstacle::ReleaseUnsettled)
    } else {
        memory.is_contested().then_some(Obstacle::Contested)
    };
    let may_release = facts.is_complete() && hindrance.is_none();
    let may_resize = may_release && target.size == facts.desired();

    let mut outcome = Outcome::default();
    let resized = match Method::of(facts, memory) {
        Method::AllDrained => all_drained::shrink(facts, &mut surplus, may_resize, in_flight, memory, steering),
        Method::ByResize if may_resize => by_resize::shrink(facts, &mut surplus, steering),
        Method::ByResize => Ok(()),
        Method::ByName if may_release => {
            let resized = if may_resize { by_resize::cancel_launches(facts, &mut surplus, steering) } else { Ok(()) };
            outcome = by_name::release(course, &mut surplus, adoption, in_flight, memory, steering);
            resized
        }
        Method::ByName => {
            by_name::hold(facts, &surplus, memory, steering);
            Ok(())
        }
    };
    outcome.obstacle = outcome.obstacle.or(resized.err()).or(hindrance);

    if surplus.size < target.size {
        memory.shrunk_at = Some(facts.now);
    }
    steering.stuck_surplus = facts.census.silent;
    if facts.is_complete() {
        report_what_is_kept(course, &surplus, outcome, memory, steering);
    }
    surplus.size
}

fn report_what_is_kept(
    course: Course,
    surplus: &Surplus,
    outcome: Outcome,
    memory: &ReleaseMemory,
    steering: &mut Steering,
) {
    let Course { facts, target, .. } = course;
    let census = &facts.census;
    // Workers beyond the desired size are surplus too, while their protection keeps them.
    let mut excess = Workers::ZERO;
    let mut obstacle = outcome.obstacle;
    if facts.idle_proof == IdleProof::SelfProtected {
        excess = census.live - surplus.size;
        obstacle = if excess.any() { Some(Obstacle::SelfProtected) } else { obstacle };
    } else if facts.holds_excess() {
        excess = census.live - target.size;
        obstacle = if excess > surplus.excess { Some(Obstacle::ExcessIsNew) } else { obstacle };
    }
    let kept = (census.capacity(surplus.size) - surplus.keep) + excess - outcome.on_their_way;
    if kept.is_zero() {
        return;
    }
    steering.surplus = kept;
    steering.reasons.extend(obstacle.map(|because| Reason::Kept { surplus: kept, because }));

    let Some(began) = memory.surplus_since else { return };
    let stuck_since = memory.shrunk_at.map_or(began, |shrunk| shrunk.max(began));
    let is_by_hour = facts.fleet.workers.iter().any(|worker| window_of(course, worker).is_some());
    let one_chance = if is_by_hour { HOUR } else { facts.pool.idle_time + QUIET_TIME };
    if since(stuck_since, facts.now) > 2 * one_chance {
        steering.stuck_surplus += kept;
    }
}
