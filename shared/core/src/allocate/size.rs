//! From slots to a desired size: zones, the limits, stand-ins, and the ceilings on growth.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::limits::Limits;
use crate::demand::Demand;
use crate::model::clock::SizeAt;
use crate::model::{FleetId, InFlight, Limit, Reason, Workers, is_default};
use crate::observe::{Facts, IdleProof};

/// How long a fleet is asked for no more than the largest size that it took.
const REFUSAL_BELIEVED: Duration = Duration::from_secs(300);
/// A reading shows a size within this time of its being set.
const READING_LAGS: Duration = Duration::from_secs(50);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocateMemory {
    /// How many workers were in no node group with jobs before any was launched as a probe.
    #[serde(skip_serializing_if = "is_default")]
    ineligible: Option<Workers>,
    /// The largest size that the fleet took when it last refused to grow.
    #[serde(skip_serializing_if = "is_default")]
    largest_taken: Option<SizeAt>,
    /// The last size seen or asked for, which stands in the budget while the fleet cannot be read.
    pub(crate) last_size: Option<Workers>,
    /// The highest size lately asked of a fleet in a budget.
    #[serde(skip_serializing_if = "is_default")]
    asked: Option<SizeAt>,
}

impl AllocateMemory {
    /// Notes that the fleet refused to grow past this size.
    pub fn refused_to_grow(&mut self, size: Workers, now: Timestamp) {
        self.largest_taken = Some(SizeAt { at: now, size });
    }

    /// Whether the fleet has refused to grow past this size before.
    pub fn has_stopped_at(&self, size: Workers) -> bool {
        self.largest_taken.is_some_and(|largest| largest.size == size)
    }

    /// A size that a stale reading may not show yet.
    pub(crate) fn lately_asked(&self, now: Timestamp) -> Workers {
        self.asked.and_then(|asked| asked.if_within(READING_LAGS, now)).unwrap_or_default()
    }

    /// Notes what the pool's next bid must count.
    pub(crate) fn note_sizes(&mut self, seen: Option<Workers>, asked: Option<Workers>, now: Timestamp) {
        if let Some(size) = asked {
            self.asked = Some(SizeAt { at: now, size: size.max(self.lately_asked(now)) });
        }
        self.last_size = seen.or(self.last_size).map(|size| size.max(self.lately_asked(now)));
    }
}

pub(crate) struct Allocation {
    pub target: Target,
    /// The capacity that the pool asks for, and what the limits make of that.
    pub asked: Workers,
    pub wanted: Workers,
    /// Workers wanted beyond that, in place of those that are out of action.
    pub stand_ins: Workers,
    /// Jobs wait for workers that the max forbids.
    pub is_at_max: bool,
    pub reasons: Vec<Reason>,
}

/// What one fleet is to be brought to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    pub fleet: FleetId,
    /// The desired size, after any growth.
    pub size: Workers,
    /// The capacity not to fall below.
    pub keep: Workers,
}

pub(crate) fn allocate(
    facts: &Facts,
    demand: &Demand,
    limits: &Limits,
    in_flight: &InFlight,
    memory: &mut AllocateMemory,
) -> Allocation {
    let mut reasons = Vec::new();
    let capacity = facts.capacity();
    let mut need = facts.slots.workers_for(demand.need);
    let mut keep = facts.slots.workers_for(demand.keep);
    let zones = facts.fleet.zones;
    if facts.pool.round_to_zones && zones > 1 {
        let to = need.0.checked_next_multiple_of(zones).map_or(Workers::MAX, Workers);
        keep = keep.max(to);
        if need > capacity && to > need {
            need = to;
            reasons.push(Reason::RoundedToZones { zones, to });
        }
    }
    if let Some(usable) = facts.load.usable.filter(|_| facts.pool.grants_slots()) {
        if need > usable {
            reasons.push(Reason::Capped { asked: need, to: usable, by: Limit::Profile });
        }
        need = need.min(usable);
        keep = keep.min(usable);
    }

    let for_running = facts.workers_for(facts.running());
    let mut asked = need.max(keep.min(capacity));
    if for_running.min(capacity) > asked {
        asked = for_running.min(capacity);
        reasons.push(Reason::RunningJobs { running: facts.running(), need: asked });
    }
    reasons.extend(limits.explain(asked));
    need = limits.clamp(need);
    keep = limits.clamp(keep.max(for_running));
    if !limits.is_binding_on_jobs() {
        keep = keep.max(for_running);
    }

    let stand_ins = stand_ins(facts, need, memory);
    let mut size = need + stand_ins;
    if facts.holds_excess() && facts.census.ending.is_zero() {
        // Somebody lowered the size, and protection kept the workers. Take back those that are needed.
        size = size.max(keep.min(facts.census.live));
    }
    size = size.min(limits.max).max(facts.desired());
    for (by, ceiling) in ceilings_on_growth(facts, limits, in_flight, memory) {
        if let Some(to) = ceiling.map(|ceiling| ceiling.max(facts.desired())).filter(|&to| size > to) {
            reasons.push(Reason::Capped { asked: size, to, by });
            size = to;
        }
    }
    let is_own_max = !matches!(limits.max_by, Limit::Profile | Limit::Pause);
    Allocation {
        target: Target { fleet: FleetId::FIRST, size, keep },
        asked,
        wanted: limits.clamp(asked),
        stand_ins,
        is_at_max: facts.load.waiting.any() && asked > limits.max && is_own_max,
        reasons,
    }
}

fn stand_ins(facts: &Facts, need: Workers, memory: &mut AllocateMemory) -> Workers {
    let Facts { census, load, .. } = facts;
    // A probe that lands outside its node group is itself ineligible, and only so many are tried.
    let mut for_ineligible = census.ineligible;
    memory.ineligible = load.probes.any().then(|| memory.ineligible.unwrap_or(Workers::MAX).min(census.ineligible));
    if let Some(before) = memory.ineligible {
        for_ineligible = for_ineligible.min(before + load.probes - Workers::ONE);
    }
    if need.any() { census.stand_ins(need, facts.desired()) + for_ineligible } else { Workers::ZERO }
}

/// These stop growth for a while, and take no worker away.
fn ceilings_on_growth(
    facts: &Facts,
    limits: &Limits,
    in_flight: &InFlight,
    memory: &AllocateMemory,
) -> [(Limit, Option<Workers>); 4] {
    [
        (Limit::StepPolicy, Some(limits.max - facts.observation.step_policy.pending)),
        (Limit::Budget, limits.available),
        (Limit::LargestTaken, memory.largest_taken.and_then(|taken| taken.if_within(REFUSAL_BELIEVED, facts.now))),
        (Limit::UnansweredResize, lowest_unanswered(facts, limits, in_flight)),
    ]
}

/// The lowest size that an unanswered call may yet set, where workers above it would then be ended, busy or not.
fn lowest_unanswered(facts: &Facts, limits: &Limits, in_flight: &InFlight) -> Option<Workers> {
    let lowest = in_flight.unanswered.sizes?.lowest;
    let abilities = &facts.pool.fleet.abilities;
    let is_harmless = facts.idle_proof == IdleProof::NotNeeded
        || abilities.keeps_excess
        || abilities.lets_jobs_finish
        || facts.fleet.workers.iter().any(|worker| worker.protected.is_some());
    // No size below the min is ever asked for.
    (!is_harmless).then_some(if lowest < limits.min { Workers::ZERO } else { lowest })
}
