//! How many workers may go, and why.

use std::time::Duration;

use super::memory::ReleaseMemory;
use crate::model::clock::true_for;
use crate::model::paid_hour::Window;
use crate::model::spec::Release;
use crate::model::time::since;
use crate::model::{Billing, Obstacle, Worker, Workers};
use crate::observe::{Facts, IdleProof};
use crate::steer::steering::Course;

/// A stop signal cannot be taken back, so a surplus must first last this long, or `idle_time` if that is less.
const BEFORE_STOP_SIGNAL: Duration = Duration::from_secs(60);
/// A framework says who is idle, so a mistake costs only a restart. One lull between two readings is still not enough.
const BEFORE_FINAL_STOP: Duration = Duration::from_secs(15);
/// After this many recalls with no release, a surplus must last for `FIRST_BACKOFF`. Each further recall doubles that.
const FREE_RECALLS: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MOST_DOUBLINGS: u32 = 3;
/// A group that launches a replacement first has ended the old worker by itself within this time of the new one's boot.
const REPLACEMENT_TIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy)]
pub(super) struct Surplus {
    /// The desired size, as it falls.
    pub size: Workers,
    pub keep: Workers,
    /// Beyond the max. They go without waiting.
    pub over_limit: Workers,
    /// Beyond the desired size, and not about to be ended by the fleet itself. Likewise.
    pub excess: Workers,
    /// Workers that do not work, and that the fleet is large enough without. Likewise.
    pub useless: Workers,
    /// Of the rest, those that have waited long enough and need no paid hour to end; or why there are none.
    pub due: Result<Workers, Obstacle>,
    /// How much longer the surplus must last before a drain is asked for, even at the end of a paid hour.
    pub unsteady_for: Duration,
}

impl Surplus {
    pub fn measure(course: Course, memory: &mut ReleaseMemory) -> Self {
        let Course { facts, pace, limits, target, .. } = course;
        let Facts { census, now, .. } = facts;
        let size = target.size;
        let capacity = census.capacity(size);
        // What cannot be seen counts as needed, so that a blind spell does not count toward `idle_time`.
        let keep = if facts.is_complete() { target.keep } else { target.keep.max(capacity) };
        let steady_time = steady_time(facts, memory.recalls);
        let due = match memory.surplus_older_than(pace.idle_time.max(steady_time), capacity, keep, *now) {
            Err(left) if steady_time > pace.idle_time => Err(Obstacle::Unsteady(left)),
            Err(left) => Err(Obstacle::IdleTime(left)),
            Ok(_) if pace.most.is_zero() => Err(Obstacle::Pace),
            Ok(due) => Ok(due.min(pace.most)),
        };
        // A drain lets jobs finish first, so with one any max can be enforced at once.
        let may_evict = facts.idle_proof.is_by_drain() || limits.is_binding_on_jobs();
        let unneeded = if census.ready >= keep { Workers::MAX } else { size - keep - census.stand_ins(keep, size) };
        Self {
            size,
            keep,
            over_limit: if may_evict { size - limits.max } else { Workers::ZERO },
            excess: lasting_excess(course, memory),
            useless: census.not_working().min(unneeded),
            due,
            unsteady_for: steady_time.saturating_sub(since(memory.surplus_since.unwrap_or(*now), *now)),
        }
    }
}

/// The part of each hour in which this worker may go. `None` if it may go at any time.
#[inline]
pub(super) fn window_of(course: Course, worker: &Worker) -> Option<Window> {
    match course.facts.pool.release {
        Release::WhenIdle => None,
        Release::Auto if worker.billing == Billing::PerSecond => None,
        Release::Auto | Release::Minute55 => Some(course.pace.window),
    }
}

/// How long a surplus must have lasted before a drain is asked for, whatever the rule.
fn steady_time(facts: &Facts, recalls: u32) -> Duration {
    let backoff = match recalls.checked_sub(FREE_RECALLS) {
        Some(doublings) => FIRST_BACKOFF * (1 << doublings.min(MOST_DOUBLINGS)),
        None => Duration::ZERO,
    };
    match facts.idle_proof {
        IdleProof::StopSignal => backoff.max(BEFORE_STOP_SIGNAL.min(facts.pool.idle_time)),
        IdleProof::FinalStop => backoff.max(BEFORE_FINAL_STOP.min(facts.pool.idle_time)),
        _ => backoff,
    }
}

/// The workers beyond the desired size that are ours to end. A group also runs above its size while it replaces one.
fn lasting_excess(Course { facts, estimates, target, .. }: Course, memory: &mut ReleaseMemory) -> Workers {
    let excess = facts.census.live - target.size;
    let Some(lasted) = true_for(&mut memory.excess_since, excess.any() && facts.holds_excess(), facts.now) else {
        memory.was_lowered = false;
        return Workers::ZERO;
    };
    if memory.was_lowered || lasted >= estimates.boot_time + REPLACEMENT_TIME {
        return excess;
    }
    // A rollout cannot end a protected worker, so that is left to us.
    excess.min(facts.census.outdated)
}
