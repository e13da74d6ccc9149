//! Which workers go, and when.

mod candidate;
mod evidence;
pub(crate) mod leaving;
mod memory;
mod named;
mod picker;
mod resize;
mod together;
pub(crate) mod window;

use std::time::Duration;

use crate::situation::Situation;
use crate::spec::{Rule, WorkerMode};
use crate::time::{HOUR, since};
use crate::{Obstacle, Plan, Reason, Victims};
use evidence::QUIET_TIME;
pub(crate) use memory::ReleaseMemory;

/// A guard's stop signal cannot be taken back, so a surplus must first last this long, or `idle_time` if that is less.
const SETTLED_SURPLUS: Duration = Duration::from_secs(60);
/// After this many recalls with no release, a surplus must last for `FIRST_BACKOFF`. Each further recall doubles that.
const FREE_RECALLS: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MOST_DOUBLINGS: u32 = 3;
/// A group that launches a replacement first has ended the old worker by itself within this time of the new one's boot.
const REPLACEMENT_TIME: Duration = Duration::from_secs(300);

/// What the rule and the limits have settled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    /// The desired size, after any growth.
    pub size: u32,
    /// The capacity not to fall below.
    pub keep: u32,
    pub most_released: Option<u32>,
}

/// How many workers may go, by cause.
#[derive(Debug, Clone, Copy)]
struct Room {
    /// The desired size, as it falls.
    size: u32,
    keep: u32,
    /// Beyond the max. They go without waiting for their moment.
    over: u32,
    /// Beyond the desired size, and not about to be ended by the fleet itself. Likewise.
    excess: u32,
    /// Workers that do not work, and that the fleet is large enough without. Likewise.
    useless: u32,
    /// Of the surplus, those that need not wait for the end of a paid hour; or why there are none.
    ripe: Result<u32, Obstacle>,
    /// How much longer the surplus must last before a drain is asked for, even at the end of a paid hour.
    unsteady_for: Duration,
}

/// Whether the fleet has more workers than it desires, and will not end them by itself.
pub(crate) fn holds_excess(situation: &Situation) -> bool {
    let Situation { pool, fleet, census, .. } = situation;
    census.live > fleet.desired
        && fleet.victims == Victims::Named
        && (pool.fleet.abilities.keeps_excess || fleet.workers.iter().any(|worker| worker.protected == Some(true)))
}

/// Adds the releases to the plan, and returns the desired size that it leaves.
pub(crate) fn plan(situation: &Situation, target: Target, plan: &mut Plan) -> u32 {
    let Situation { pool, fleet, census, now, .. } = situation;
    evidence::watch_for_unexplained_jobs(situation, &mut plan.memory.release);
    let mut room = measure(situation, target, &mut plan.memory.release);
    let by_name = match fleet.victims {
        Victims::Named => pool.workers != WorkerMode::SelfProtecting,
        // A worker that could not be launched may be the last, which only a resize gives up.
        Victims::Last => pool.has_agents() && (fleet.launch_failure.is_none() || census.live >= fleet.desired),
        Victims::Any => false,
    };

    let mut obstacle = match census.unsettled {
        0 => plan.memory.release.is_contested().then_some(Obstacle::Contested),
        _ => Some(Obstacle::ReleaseUnsettled),
    };
    let hold = !situation.is_complete() || obstacle.is_some();
    let may_resize = !hold && target.size == fleet.desired;
    let mut draining = 0;
    let is_shrinking = plan.memory.release.shrinking.is_some();
    let by_name = by_name && !(is_shrinking && situation.agents);
    if !by_name && situation.agents && (census.live > 0 || is_shrinking) {
        obstacle = together::plan(situation, &mut room, may_resize, plan).err().or(obstacle);
    } else if may_resize {
        obstacle = resize::plan(situation, &mut room, by_name, plan).err();
    }
    if by_name {
        let outcome = named::plan(situation, &mut room, hold, plan);
        (obstacle, draining) = (outcome.obstacle.or(obstacle), outcome.draining);
    }

    if room.size < target.size {
        plan.memory.release.shrunk_at = Some(*now);
    }
    plan.summary.stuck_surplus = census.silent;
    if situation.is_complete() {
        // Workers beyond the desired size are surplus too, while their protection keeps them.
        let self_protecting = pool.workers == WorkerMode::SelfProtecting;
        let excess = match self_protecting {
            true => census.live.saturating_sub(room.size),
            false => census.live.saturating_sub(target.size) * u32::from(holds_excess(situation)),
        };
        let surplus = (census.capacity(room.size).saturating_sub(room.keep) + excess).saturating_sub(draining);
        if self_protecting && excess > 0 {
            obstacle = Some(Obstacle::SelfProtected);
        } else if excess > room.excess {
            obstacle = Some(Obstacle::ExcessIsNew);
        }
        report_surplus(situation, surplus, obstacle, plan);
    }
    room.size
}

fn report_surplus(situation: &Situation, surplus: u32, obstacle: Option<Obstacle>, plan: &mut Plan) {
    let (Situation { pool, fleet, now, .. }, memory) = (situation, &plan.memory.release);
    if surplus == 0 {
        return;
    }
    plan.summary.surplus = surplus;
    plan.reasons.extend(obstacle.map(|because| Reason::Kept { surplus, because }));
    let Some(began) = memory.surplus_since else { return };
    let by_hour = fleet.workers.iter().any(|worker| window::of(pool, worker).is_some());
    let one_chance = if by_hour { HOUR } else { pool.idle_time + QUIET_TIME };
    if since(memory.shrunk_at.map_or(began, |shrunk| shrunk.max(began)), *now) > 2 * one_chance {
        plan.summary.stuck_surplus += surplus;
    }
}

fn measure(situation: &Situation, target: Target, memory: &mut ReleaseMemory) -> Room {
    let Situation { pool, census, limits, now, .. } = situation;
    let capacity = census.capacity(target.size);
    // What cannot be seen counts as needed, so that a blind spell does not count toward `idle_time`.
    let keep = if situation.is_complete() { target.keep } else { target.keep.max(capacity) };
    let steady_time = steady_time(situation, memory);
    let idle_time = if matches!(pool.rule, Rule::WaitTarget(_)) { Duration::ZERO } else { pool.idle_time };
    let ripe = match (memory.ripen(capacity, keep, idle_time.max(steady_time), *now), target.most_released) {
        (Err(left), _) if steady_time > idle_time => Err(Obstacle::Unsteady(left)),
        (Err(left), _) => Err(Obstacle::IdleTime(left)),
        (Ok(_), Some(0)) => Err(Obstacle::Pace),
        (Ok(ripe), most) => Ok(ripe.min(most.unwrap_or(u32::MAX))),
    };
    // An agent lets its jobs finish first, so under agents any max can be enforced at once.
    let evicts = pool.has_agents() || limits.is_binding_on_jobs();
    let needed = keep.saturating_add(census.stand_ins(keep, target.size));
    Room {
        size: target.size,
        keep,
        over: if evicts { target.size.saturating_sub(limits.max) } else { 0 },
        excess: lasting_excess(situation, target.size, memory),
        useless: census.not_working().min(if census.ready >= keep {
            u32::MAX
        } else {
            target.size.saturating_sub(needed)
        }),
        ripe,
        unsteady_for: steady_time.saturating_sub(since(memory.surplus_since.unwrap_or(*now), *now)),
    }
}

/// How long a surplus must have lasted before a drain is asked for, whatever the rule.
fn steady_time(situation: &Situation, memory: &ReleaseMemory) -> Duration {
    let for_signal = if situation.guarded { SETTLED_SURPLUS.min(situation.pool.idle_time) } else { Duration::ZERO };
    let doublings = memory.recalls.checked_sub(FREE_RECALLS).map(|beyond| beyond.min(MOST_DOUBLINGS));
    for_signal.max(doublings.map_or(Duration::ZERO, |doublings| FIRST_BACKOFF * (1 << doublings)))
}

/// The workers beyond the desired size that are ours to end. A group also runs above its size while it replaces one.
fn lasting_excess(situation: &Situation, size: u32, memory: &mut ReleaseMemory) -> u32 {
    let &Situation { ref census, now, boot_time, .. } = situation;
    let excess = if holds_excess(situation) { census.live.saturating_sub(size) } else { 0 };
    if excess == 0 {
        memory.excess_since = None;
        memory.was_lowered = false;
        return 0;
    }
    let has_lasted = since(*memory.excess_since.get_or_insert(now), now) >= boot_time + REPLACEMENT_TIME;
    // A rollout cannot end a protected worker, so that is left to us.
    if memory.was_lowered || has_lasted { excess } else { excess.min(census.outdated) }
}
