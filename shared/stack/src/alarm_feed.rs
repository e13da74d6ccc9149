//! What the publisher feeds the alarm whose step policy grows an Auto Scaling group.
//!
//! A step policy knows nothing of a pool, so the metric that it watches is the answer itself: workers to add. An ask
//! takes a minute or two to land, so until then both the publisher and the scaler keep room for it under the max.

use std::time::Duration;

use headcount_core::spec::{Pool, Rule};
use headcount_core::time::{after, apart};
use headcount_core::{Memory, Observation, Plan, Reason, StepPolicy, Summary, Timestamp, Workers, decide_alone};
use headcount_engine::{Ask, FeedMemory};

/// The adjustments of the template's step policy, which may have twenty.
pub const LADDER: [u32; 20] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 15, 20, 25, 30, 50, 100, 200, 500];
/// How long the scaler takes the steps itself after an ask that came to nothing.
const DISTRUST_FOR: Duration = Duration::from_secs(3600);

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
    settle_asks(&mut own, fleet.map(|fleet| Workers(fleet.desired)), now);
    let first_reading = *own.first_reading.get_or_insert(now);
    let scaler_is_dead = apart(scaler.heartbeat.unwrap_or(first_reading), now) > StepPolicy::STALE_AFTER;
    let steps_by_alarm = own.ignored_at.is_none() && ladder_fits(pool, fleet.map_or(0, |fleet| fleet.zones));
    let is_paused = observation.pause.is_some_and(|pause| pause.holds_at(now));
    let is_its_turn = has_policy && !pool.dry_run && !is_paused && (scaler_is_dead || steps_by_alarm);

    let mut memory = scaler.memory;
    let steps = own.step.into_iter().chain(memory.demand.step);
    let believable = steps.filter(|step| step.at <= after(now, StepPolicy::STALE_AFTER));
    memory.demand.step = believable.max_by_key(|step| step.at);
    memory.observe.waiting_since = own.waiting_since;
    let pending = own.step_policy(now).pending;
    let plan_with = |fed_at| {
        let observation = Observation { step_policy: StepPolicy { fed_at, pending }, ..observation.clone() };
        decide_alone(pool, &observation, memory.clone(), now)
    };
    let plan = plan_with(None);

    let mut workers_to_add = 0;
    if is_its_turn && let Some(desired) = plan.summary.desired.map(Workers) {
        // A live scaler still starts the first worker and keeps the floors, and must not wait for the alarm to do so.
        let floor = if scaler_is_dead { None } else { plan_with(Some(now)).resize_to() };
        let room = Workers(plan.summary.max) - floor.map_or(desired, Workers) - pending;
        let wanted = growth(&plan, desired, pending).min(room);
        workers_to_add = LADDER.into_iter().rfind(|&rung| rung <= wanted.0).unwrap_or(0);
        if workers_to_add > 0 {
            own.asks.push(Ask { at: now, add: Workers(workers_to_add), unanswered_from: Some(desired) });
        }
    }
    own.fed_at = is_its_turn.then_some(now);
    own.waiting_since = plan.memory.observe.waiting_since;
    own.step = plan.memory.demand.step.filter(|_| is_its_turn);
    Feed { workers_to_add, summary: plan.summary, memory: own }
}

/// Forgets the asks that can no longer land, and notes if the fleet never grew for one.
fn settle_asks(own: &mut FeedMemory, desired: Option<Workers>, now: Timestamp) {
    for ask in &mut own.asks {
        ask.unanswered_from.take_if(|from| desired > Some(*from));
        if !ask.may_land(now) && ask.unanswered_from.is_some() {
            own.ignored_at = Some(now);
        }
    }
    own.asks.retain(|ask| ask.may_land(now));
    own.ignored_at.take_if(|at| apart(*at, now) >= DISTRUST_FOR);
}

/// A new step comes on top of earlier ones. Any other plan names a size, toward which earlier asks count.
fn growth(plan: &Plan, desired: Workers, pending: Workers) -> Workers {
    let is_new_step = plan.reasons.iter().any(|reason| matches!(reason, Reason::Step { add, .. } if add.any()));
    let growth = plan.resize_to().map_or(desired, Workers) - desired;
    if is_new_step { growth } else { growth - pending }
}

/// Whether the pool has the steps rule, and the policy can take each of its steps exactly. If not, the scaler does.
fn ladder_fits(pool: &Pool, zones: u32) -> bool {
    let rounding = if pool.round_to_zones { zones.max(1) } else { 1 };
    let fits = |&add: &u32| (add..add + rounding).all(|size| LADDER.contains(&size));
    matches!(&pool.rule, Rule::Steps(rule) if rule.steps.0.values().all(fits))
}

#[cfg(test)]
mod tests {
    use headcount_config::simulated::Config;
    use headcount_core::{FleetReading, Pause, QueueReading};

    use super::*;

    #[test]
    fn the_alarm_is_fed_only_on_its_turn_and_within_max() {
        let to_add = |settings: &str, heartbeat_age: u64, pause: Option<Pause>| {
            let file = format!(
                "[pools.p]\nfleet = {{ kind = 'simulated', name = 'workers' }}\n\
                 queues = [{{ kind = 'custom', name = 'jobs' }}]\nworkers = 'unknown'\n{settings}"
            );
            let pool = &Config::parse(&file).unwrap().pools["p"];
            let fleet = FleetReading { desired: 15, ..FleetReading::default() };
            let seen = Observation { pause, ..Observation::new(vec![Ok(QueueReading::counts(900, 0))], Ok(fleet)) };
            let now: Timestamp = "2027-01-04T12:00:00Z".parse().unwrap();
            let heartbeat = Some(now - Duration::from_secs(heartbeat_age));
            let scaler = Scaler { memory: Memory::default(), heartbeat };
            feed(pool, &seen, scaler, &FeedMemory::default(), true, now).workers_to_add
        };
        assert_eq!(to_add("rule = { kind = 'steps' }", 0, None), 5);
        assert_eq!(to_add("rule = { kind = 'steps' }\ndry_run = true", 0, None), 0);
        assert_eq!(to_add("", 0, None), 0);
        assert_eq!(to_add("", 600, None), 5);
        assert_eq!(to_add("", 600, Some(Pause::default())), 0);
    }
}
