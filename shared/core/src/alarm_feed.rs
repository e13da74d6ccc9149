//! What the publisher feeds the alarm whose step policy grows an Auto Scaling group.
//!
//! A step policy knows nothing of a pool, so the metric that it watches is the answer itself: workers to add. An ask
//! takes a minute or two to land, so until then both the publisher and the scaler keep room for it under the max.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::rules::Step;
use crate::spec::{Pool, Rule};
use crate::time::{after, apart};
use crate::{Memory, Observation, Plan, Reason, Summary, decide};

/// A scaler or a publisher that has not succeeded for this long is taken to be dead.
pub const STALE_AFTER: Duration = Duration::from_secs(180);
/// The adjustments of the template's step policy, which may have twenty.
pub const LADDER: [u32; 20] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 15, 20, 25, 30, 50, 100, 200, 500];
/// The rest of the ask's own minute, a minute for the alarm to look, and another in case it looks late.
const ASK_LANDS_WITHIN: Duration = Duration::from_secs(200);
/// How long the scaler takes the steps itself after an ask that came to nothing.
const DISTRUST_FOR: Duration = Duration::from_secs(3600);

/// The publisher's own memory, which it needs when the scaler's has stopped. It is stored before the metric is sent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedMemory {
    /// The last reading at which it was the alarm's turn to grow the fleet.
    pub fed_at: Option<Timestamp>,
    /// Stands in for the heartbeat of a scaler that has never had one.
    first_reading: Option<Timestamp>,
    waiting_since: Option<Timestamp>,
    step: Option<Step>,
    asks: Vec<Ask>,
    ignored_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Ask {
    at: Timestamp,
    add: u32,
    /// The desired size at the time, until the fleet has been seen above it.
    unanswered_from: Option<u32>,
}

impl FeedMemory {
    /// The most workers that the step policy may yet add. Growth in the meantime does not lower it, as nothing says
    /// whose growth that was.
    pub fn pending(&self, now: Timestamp) -> u32 {
        self.asks.iter().filter(|ask| apart(ask.at, now) < ASK_LANDS_WITHIN).map(|ask| ask.add).sum()
    }

    fn settle_asks(&mut self, desired: Option<u32>, now: Timestamp) {
        self.asks.retain_mut(|ask| {
            ask.unanswered_from.take_if(|from| desired.is_some_and(|desired| desired > *from));
            let in_flight = apart(ask.at, now) < ASK_LANDS_WITHIN;
            if !in_flight && ask.unanswered_from.is_some() {
                self.ignored_at = Some(now);
            }
            in_flight
        });
        self.ignored_at.take_if(|at| apart(*at, now) >= DISTRUST_FOR);
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Feed {
    /// Zero or a rung of the [`LADDER`], and never past the pool's max. It is zero when it is not the alarm's turn, or
    /// the pool is paused, closed or in a dry run.
    pub workers_to_add: u32,
    pub summary: Summary,
    pub memory: FeedMemory,
}

/// What the scaler last stored.
#[derive(Debug, Clone, Default)]
pub struct Scaler {
    pub memory: Memory,
    pub heartbeat: Option<Timestamp>,
}

/// One reading of a pool. `has_policy` says whether an alarm and a step policy watch its metric.
pub fn feed(
    pool: &Pool,
    observation: &Observation,
    scaler: Scaler,
    own: &FeedMemory,
    has_policy: bool,
    now: Timestamp,
) -> Feed {
    let mut own = own.clone();
    let fleet = observation.fleet.as_ref().ok();
    own.settle_asks(fleet.map(|fleet| fleet.desired), now);
    let first_reading = *own.first_reading.get_or_insert(now);
    let scaler_is_dead = apart(scaler.heartbeat.unwrap_or(first_reading), now) > STALE_AFTER;
    let steps_by_alarm = own.ignored_at.is_none() && ladder_fits(pool, fleet.map_or(0, |fleet| fleet.zones));
    let paused = observation.pause.is_some_and(|pause| pause.holds_at(now));
    let its_turn = has_policy && !pool.dry_run && !paused && (scaler_is_dead || steps_by_alarm);

    let pending = own.pending(now);
    let steps = own.step.into_iter().chain(scaler.memory.step);
    let step = steps.filter(|step| step.at <= after(now, STALE_AFTER)).max_by_key(|step| step.at);
    let memory = Memory { waiting_since: own.waiting_since, step, ..scaler.memory };
    let plan_with = |alarm_fed_at| {
        decide(pool, &Observation { alarm_fed_at, alarm_pending: pending, ..observation.clone() }, memory.clone(), now)
    };
    let plan = plan_with(None);

    let mut workers_to_add = 0;
    if let (true, Some(desired)) = (its_turn, plan.summary.desired) {
        // A live scaler still starts the first worker and keeps the floors, and must not wait for the alarm to do so.
        let floor = if scaler_is_dead { None } else { plan_with(Some(now)).resize_to() };
        let room = plan.summary.max.saturating_sub(floor.unwrap_or(desired) + pending);
        let wanted = growth(&plan, desired, pending).min(room);
        workers_to_add = LADDER.into_iter().rfind(|&rung| rung <= wanted).unwrap_or(0);
        if workers_to_add > 0 {
            own.asks.push(Ask { at: now, add: workers_to_add, unanswered_from: Some(desired) });
        }
    }
    own.fed_at = its_turn.then_some(now);
    own.waiting_since = plan.memory.waiting_since;
    own.step = plan.memory.step.filter(|_| its_turn);
    Feed { workers_to_add, summary: plan.summary, memory: own }
}

/// A new step comes on top of earlier ones. Any other plan names a size, toward which earlier asks count.
fn growth(plan: &Plan, desired: u32, pending: u32) -> u32 {
    let is_new_step = plan.reasons.iter().any(|reason| matches!(reason, Reason::Step { add: 1.., .. }));
    plan.resize_to().unwrap_or(desired).saturating_sub(if is_new_step { desired } else { desired + pending })
}

/// Whether the pool has the steps rule, and the policy can take each of its steps exactly. If not, the scaler does.
fn ladder_fits(pool: &Pool, zones: u32) -> bool {
    let rounding = if pool.round_to_zones { zones.max(1) } else { 1 };
    let fits = |&add: &u32| (add..add + rounding).all(|size| LADDER.contains(&size));
    matches!(&pool.rule, Rule::Steps(rule) if rule.steps.0.values().all(fits))
}

/// Whether the alarm's step policy is the one to apply the steps rule.
pub(crate) fn alarms_grow(observation: &Observation, now: Timestamp) -> bool {
    observation.alarm_fed_at.is_some_and(|at| apart(at, now) <= STALE_AFTER)
}
