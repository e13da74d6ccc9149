//! From what a rule asks for to a desired size: the floors that hold under every rule, the limits, and stand-ins.

use crate::load::workers_for;
use crate::rules::Demand;
use crate::situation::Situation;
use crate::spec::{Rule, WorkerMode};
use crate::{Limit, Plan, Reason, release};

/// Applies what holds under every rule, and then the limits. Returns the capacity to reach, and that to keep.
pub(crate) fn bound(situation: &Situation, demand: &Demand, plan: &mut Plan) -> (u32, u32) {
    let Situation { pool, fleet, load, limits, .. } = situation;
    let capacity = situation.capacity();
    let (mut grow_to, mut keep) = (demand.grow_to, demand.keep.max(demand.grow_to));
    if load.waiting > 0 && grow_to == 0 {
        (grow_to, keep) = (1, keep.max(1));
        plan.reasons.extend((capacity == 0).then_some(Reason::FirstWorker { waiting: load.waiting }));
    }
    if load.needs_worker && grow_to == 0 {
        (grow_to, keep) = (1, keep.max(1));
        plan.reasons.push(Reason::NeedsWorker);
    }
    if pool.round_to_zones && fleet.zones > 1 && grow_to > 0 {
        let to = grow_to.checked_next_multiple_of(fleet.zones).unwrap_or(u32::MAX);
        keep = keep.max(to);
        if grow_to > capacity && to > grow_to {
            grow_to = to;
            plan.reasons.push(Reason::RoundedToZones { zones: fleet.zones, to });
        }
    }
    if pool.has_agents() && load.waiting > 0 && !matches!(pool.rule, Rule::WaitTarget(_)) {
        // A worker that is idle only because it was asked to drain must not go while there are jobs for it.
        keep = keep.max(workers_for(situation.running().saturating_add(load.waiting), load.slots).min(capacity));
    }
    if situation.guarded && !situation.age.is_zero() && !demand.is_stalled {
        // Any guarded worker may be busy, whatever the counts say, and its stop signal cannot be taken back.
        keep = keep.max(capacity);
    }
    if let Some(usable) = load.usable.filter(|_| pool.has_agents()) {
        plan.reasons.extend((grow_to > usable).then_some(Reason::Capped {
            asked: grow_to,
            to: usable,
            by: Limit::Profile,
        }));
        (grow_to, keep) = (grow_to.min(usable), keep.min(usable));
    }
    let (running, for_running) = (situation.running(), workers_for(situation.running(), load.slots));
    let mut asked = grow_to.max(keep.min(capacity));
    if for_running.min(capacity) > asked {
        asked = for_running.min(capacity);
        plan.reasons.push(Reason::RunningJobs { running, need: asked });
    }
    plan.reasons.extend(limits.explain(asked));
    plan.summary.asked = Some(asked);
    plan.summary.wanted = Some(limits.clamp(asked));
    plan.summary.at_max =
        load.waiting > 0 && asked > limits.max && !matches!(limits.max_by, Limit::Profile | Limit::Pause);

    let protected_jobs = if limits.is_binding_on_jobs() { 0 } else { for_running };
    (limits.clamp(grow_to), limits.clamp(keep.max(for_running)).max(protected_jobs))
}

/// The desired size after this tick's growth, if any.
pub(crate) fn grown_size(situation: &Situation, grow_to: u32, keep: u32, plan: &mut Plan) -> u32 {
    let Situation { fleet, census, limits, load, .. } = situation;
    let outsiders = &mut plan.memory.outsiders;
    *outsiders = (load.probes > 0).then(|| outsiders.unwrap_or(census.outsiders).min(census.outsiders));
    let outsiders = outsiders.map_or(census.outsiders, |before| census.outsiders.min(before + load.probes - 1));
    plan.summary.stand_ins = census.stand_ins(grow_to, fleet.desired) + if grow_to > 0 { outsiders } else { 0 };
    let mut size = grow_to + plan.summary.stand_ins;
    if release::holds_excess(situation) && census.unsettled == 0 {
        // Somebody lowered the size, and protection kept the workers. Take back those that are needed.
        size = size.max(keep.min(census.live));
    }
    size = size.min(limits.max);
    let ceilings = [
        (Limit::StepPolicy, Some(limits.max.saturating_sub(situation.observation.alarm_pending))),
        (Limit::Budget, situation.observation.share.map(|share| share.available)),
        (Limit::LargestTaken, plan.memory.refused_above(situation.now)),
        (Limit::SizeInDoubt, size_in_doubt(situation)),
    ];
    for (by, ceiling) in ceilings {
        if let Some(to) = ceiling.map(|ceiling| ceiling.max(fleet.desired)).filter(|&to| size > to) {
            plan.reasons.push(Reason::Capped { asked: size, to, by });
            size = to;
        }
    }
    size.max(fleet.desired)
}

/// The lowest size that an unanswered call may yet set, where workers above it would then be ended, busy or not.
fn size_in_doubt(situation: &Situation) -> Option<u32> {
    let pool = situation.pool;
    let is_harmless = pool.workers == WorkerMode::Interruptible
        || pool.fleet.abilities.keeps_excess
        || pool.fleet.abilities.lets_jobs_finish
        || situation.fleet.workers.iter().any(|worker| worker.protected.is_some());
    let lowest = situation.doubts.sizes.filter(|_| !is_harmless)?.lowest;
    // No size below the min is ever asked for.
    Some(if lowest < situation.limits.min { 0 } else { lowest })
}
