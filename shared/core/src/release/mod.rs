//! Which workers go, and when.

mod candidate;
mod evidence;
mod leaving;
mod named;
mod picker;
pub(crate) mod window;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Rule, WorkerMode};
use crate::handshake::SETTLE_TIME;
use crate::situation::Situation;
use crate::time::{HOUR, since};
use crate::{Action, Obstacle, Plan, Proof, Reason, Victims, WorkerId};
use evidence::{QUIET_TIME, Quiet};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReleaseMemory {
    pub quiet: Option<Quiet>,
    pub shrunk_at: Option<Timestamp>,
    replaced_at: Option<Timestamp>,
    surplus_since: Option<Timestamp>,
    /// The capacities that were needed within `idle_time`, each with when it last was, highest first.
    needs: Vec<(Timestamp, u32)>,
    /// Workers without an agent whose release was lately asked for, and which a stale reading may still list.
    sent: BTreeMap<WorkerId, Timestamp>,
    /// A fading mean of the running jobs that no agent reports.
    unexplained: f32,
}

impl ReleaseMemory {
    pub fn begin_tick(&mut self, quiet: bool, now: Timestamp) {
        self.quiet = quiet.then(|| Quiet::extend(self.quiet, now));
        if !self.sent.is_empty() {
            self.sent.retain(|_, at| since(*at, now) < SETTLE_TIME);
        }
    }

    #[inline]
    pub fn was_sent(&self, worker: &WorkerId) -> bool {
        !self.sent.is_empty() && self.sent.contains_key(worker)
    }

    /// The action certainly had no effect, so it may be tried again at once.
    pub fn not_done(&mut self, action: &Action) {
        action.worker().and_then(|worker| self.sent.remove(worker));
        if self.sent.is_empty() {
            self.shrunk_at = None;
        }
    }

    /// How much of `capacity` has been surplus for all of `idle_time`, or else how long until some has.
    fn ripen(&mut self, capacity: u32, keep: u32, idle_time: Duration, now: Timestamp) -> Result<u32, Duration> {
        self.surplus_since = (capacity > keep).then(|| self.surplus_since.unwrap_or(now));
        if idle_time.is_zero() {
            return Ok(capacity.saturating_sub(keep));
        }
        self.needs.retain(|&(at, need)| need > keep && since(at, now) < idle_time);
        self.needs.push((now, keep));
        let (needed_at, need) = self.needs[0];
        let lasted = since(self.surplus_since.unwrap_or(now), now);
        match capacity.saturating_sub(need) {
            _ if lasted < idle_time => Err(idle_time - lasted),
            0 => Err(idle_time.saturating_sub(since(needed_at, now))),
            ripe => Ok(ripe),
        }
    }
}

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
    /// Of the surplus, those that need not wait for the end of a paid hour; or why there are none.
    ripe: Result<u32, Obstacle>,
}

/// Whether the fleet has more workers than it desires, and will not end them by itself.
pub(crate) fn holds_excess(situation: &Situation) -> bool {
    let Situation { pool, fleet, census, .. } = situation;
    census.live > fleet.desired
        && fleet.victims == Victims::Named
        && (pool.fleet.is_ec2() || fleet.workers.iter().any(|worker| worker.protected == Some(true)))
}

/// Adds the releases to the plan, and returns the desired size that it leaves.
pub(crate) fn plan(situation: &Situation, target: Target, plan: &mut Plan) -> u32 {
    let Situation { pool, fleet, census, now, .. } = situation;
    if census.leaving > 0 && situation.agents {
        leaving::plan(situation, plan);
    }
    evidence::watch_for_unexplained_jobs(situation, &mut plan.memory.release);
    let mut room = measure(situation, target, &mut plan.memory.release);
    let by_name = pool.workers != WorkerMode::SelfProtecting
        && (fleet.victims == Victims::Named || (fleet.victims == Victims::Last && pool.has_agents()));

    let hold = !situation.is_complete() || census.unsettled > 0;
    let mut obstacle = (census.unsettled > 0).then_some(Obstacle::ReleaseUnsettled);
    if !hold && target.size == fleet.desired {
        obstacle = lower_size(situation, &mut room, by_name, plan).err();
    }
    let mut draining = 0;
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
        let obstacle = if self_protecting && excess > 0 { Some(Obstacle::SelfProtected) } else { obstacle };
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
    let one_chance = if by_hour { HOUR } else { pool.idle_time.0 + QUIET_TIME };
    if since(memory.shrunk_at.map_or(began, |shrunk| shrunk.max(began)), *now) > 2 * one_chance {
        plan.summary.stuck_surplus += surplus;
    }
}

fn measure(situation: &Situation, target: Target, memory: &mut ReleaseMemory) -> Room {
    let Situation { pool, limits, now, .. } = situation;
    let capacity = situation.census.capacity(target.size);
    // What cannot be seen counts as needed, so that a blind spell does not count toward `idle_time`.
    let keep = if situation.is_complete() { target.keep } else { target.keep.max(capacity) };
    let idle_time = if matches!(pool.rule, Rule::WaitTarget(_)) { Duration::ZERO } else { pool.idle_time.0 };
    let ripe = match (memory.ripen(capacity, keep, idle_time, *now), target.most_released) {
        (Err(left), _) => Err(Obstacle::IdleTime(left)),
        (Ok(_), Some(0)) => Err(Obstacle::Pace),
        (Ok(ripe), most) => Ok(ripe.min(most.unwrap_or(u32::MAX))),
    };
    // An agent lets its jobs finish first, so under agents any max can be enforced at once.
    let evicts = pool.has_agents() || limits.is_binding_on_jobs();
    Room { size: target.size, keep, over: if evicts { target.size.saturating_sub(limits.max) } else { 0 }, ripe }
}

/// Lowers the desired size: by the whole surplus where the fleet picks its victims, and otherwise by the workers that
/// it has not launched.
fn lower_size(situation: &Situation, room: &mut Room, by_name: bool, plan: &mut Plan) -> Result<(), Obstacle> {
    let Situation { pool, fleet, census, .. } = situation;
    let reach = if by_name { room.size.saturating_sub(census.live) } else { room.size };
    if reach == 0 {
        return Ok(());
    }
    let by = if room.over > 0 { room.over.max(room.ripe.unwrap_or(0)) } else { room.ripe? }.min(reach);
    if by == 0 {
        return Ok(());
    }
    let all_protected = by_name && census.unprotected == 0 && fleet.controls.as_ref().is_some_and(|it| it.protects_new);
    let if_quiet = !all_protected
        && pool.workers != WorkerMode::SelfProtecting
        && evidence::for_fleet(situation, &plan.memory.release)? == Proof::Quiet;
    if if_quiet {
        fleet.workers.iter().try_for_each(evidence::cpu_veto)?;
    }
    plan.actions.push(Action::Resize { from: room.size, to: room.size - by, if_quiet });
    plan.reasons.push(Reason::Shrunk { by });
    (room.size, room.over) = (room.size - by, room.over.saturating_sub(by));
    room.ripe = room.ripe.map(|ripe| ripe.saturating_sub(by));
    Ok(())
}
