//! The one decision.

use jiff::Timestamp;

use crate::census::{Census, Judge};
use crate::limits::Limits;
use crate::load::{Load, workers_for};
use crate::profiles::grants;
use crate::release::{self, Target};
use crate::rules::{self, Demand};
use crate::situation::Situation;
use crate::spec::{Pool, Rule};
use crate::time::since;
use crate::unheld::Unheld;
use crate::{Action, Memory, Observation, Plan, Reason, Summary, Victims, adoption, age, alarm_feed, sizing};

/// Decides what to do with one pool. It does no I/O, reads no clock and cannot fail: what is unknown is a reason to hold.
///
/// The observation must have one entry in `queues` for each of the pool's queues.
pub fn decide(pool: &Pool, observation: &Observation, mut memory: Memory, now: Timestamp) -> Plan {
    let mut reasons = Vec::new();
    let last_tick = memory.begin_tick(pool, now);
    let load = Load::new(pool, observation, now, &mut reasons);
    let (age, age_source) = age::measure(pool, observation, &load, &mut memory.waiting_since, now, &mut reasons);
    memory.release.begin_tick(load.quiet, memory.clock_steps, now);

    let known = |count: u64| load.complete.then_some(count);
    let summary = Summary {
        waiting: known(load.waiting.saturating_add(load.held)),
        running: known(load.running),
        delayed: known(load.delayed),
        held: load.held,
        age_s: load.complete.then_some(age.as_secs_f64()),
        min: pool.min.0,
        max: pool.max.0,
        ..Summary::default()
    };
    let mut plan = Plan { actions: Vec::new(), reasons, memory, summary };
    let fleet = match &observation.fleet {
        Ok(fleet) => fleet,
        Err(failure) => {
            plan.reasons.push(Reason::FleetUnreadable { failure: failure.clone() });
            return plan;
        }
    };
    if let Some(Err(failure)) = &observation.work {
        plan.reasons.push(Reason::AgentsUnreadable { failure: failure.clone() });
    }

    let memory = &mut plan.memory;
    let agents = pool.has_agents() && matches!(observation.work, Some(Ok(_)));
    memory.agents_since = pool.has_agents().then(|| memory.agents_since.unwrap_or(now));
    memory.boot.learn(pool, fleet, &load, now);
    let boot_time = memory.boot.estimate(pool);
    // Held apart from the memory, which the later stages change.
    let mut liveness = std::mem::take(&mut memory.liveness);
    if agents == pool.has_agents() {
        liveness.observe(pool, fleet, boot_time, last_tick, now);
    }
    memory.release.observe_departures(fleet, now);
    let census = Census::take(fleet, Judge { pool, load: &load, memory, liveness: &liveness, agents, now });
    weigh_agents_word(pool, &load, &census, agents, memory, now);
    let limits = Limits::new(pool, observation, fleet, &load, boot_time, now);
    let situation = Situation {
        pool,
        observation,
        fleet,
        now,
        last_tick,
        load: &load,
        age,
        age_source,
        census,
        limits,
        boot_time,
        agents,
        guarded: memory.guarded,
        unheld: memory.unheld.map_or(0, |unheld| unheld.messages),
        liveness: &liveness,
        doubts: memory.doubts,
    };
    count_workers(&situation, &mut plan.summary);

    let hands_off = reason_to_leave_alone(&situation);
    let is_ours = !matches!(hands_off, Some(Reason::OtherOwner { .. }));
    match hands_off {
        Some(reason) => {
            plan.reasons.push(reason);
            plan.memory.expected_size = None;
        }
        None => steer(&situation, &mut plan),
    }
    // A pause stops neither: the hook would time out under a busy worker, and agents would wait for their grants.
    if is_ours && agents == pool.has_agents() {
        release::leaving::plan(&situation, &mut plan);
    }
    if is_ours && agents {
        grants::plan(&situation, &mut plan.actions);
    }
    plan.memory.liveness = liveness;
    plan
}

/// Learns whether the agents count jobs, and how many of the queues' running messages none of them holds.
fn weigh_agents_word(pool: &Pool, load: &Load, census: &Census, agents: bool, memory: &mut Memory, now: Timestamp) {
    if !pool.has_agents() {
        memory.guarded = false;
        memory.unheld = None;
        return;
    }
    // A guard whose worker has stopped reports no job, as an idle agent does. So only a sure sign changes this.
    let guarded = census.guards > 0 || (memory.guarded && census.runners == 0);
    if guarded && !memory.guarded {
        memory.wait_target.forget_job_time();
    }
    memory.guarded = guarded;
    if agents && load.complete {
        let excess = load.running.saturating_sub(census.reported_jobs);
        memory.unheld = Unheld::observe(memory.unheld, excess, census.uncounted == 0 && !guarded, now);
    }
}

fn count_workers(situation: &Situation, summary: &mut Summary) {
    let Situation { census, fleet, limits, load, .. } = situation;
    // A fleet that cannot list its workers is taken at its word.
    let unlisted = if fleet.workers.is_empty() && fleet.victims == Victims::Any { fleet.desired } else { 0 };
    (summary.min, summary.max, summary.desired) = (limits.min, limits.max, Some(fleet.desired));
    (summary.workers, summary.booting, summary.draining) =
        (Some(census.live + unlisted), census.booting, census.draining);
    summary.not_working = census.not_working();
    summary.idle = match situation.agents_count_jobs() {
        true => Some(census.idle),
        false => load.complete.then(|| (census.ready + unlisted).saturating_sub(workers_for(load.running, load.slots))),
    };
}

fn reason_to_leave_alone(situation: &Situation) -> Option<Reason> {
    let Situation { pool, observation, fleet, now, .. } = situation;
    if let Some(owner) = fleet.other_owner(&observation.owner).filter(|_| !pool.dry_run) {
        return Some(Reason::OtherOwner { owner: owner.to_owned() });
    }
    if let Some(pause) = observation.pause.filter(|pause| pause.holds_at(*now) && pause.size.is_none()) {
        return Some(Reason::Paused { until: pause.until });
    }
    fleet.settling.clone().map(|why| Reason::Settling { why })
}

fn steer(situation: &Situation, plan: &mut Plan) {
    let Situation { pool, fleet, load, .. } = situation;
    adoption::keep_up(situation, &mut plan.memory.adoption, &mut plan.actions);

    // With no count at all a rule has nothing to say, and must learn nothing.
    let blind = !load.complete && load.waiting == 0;
    let demand = match blind {
        true => Demand::keeping(situation.capacity()),
        false => rules::demand(situation, &mut plan.memory, &mut plan.reasons),
    };
    let (grow_to, keep) = sizing::bound(situation, &demand, plan);
    let size = sizing::grown_size(situation, grow_to, keep, plan);
    if size > fleet.desired {
        plan.actions.push(Action::Resize { from: fleet.desired, to: size, if_quiet: false });
    }
    situation.census.explain(pool, fleet, &mut plan.reasons);
    plan.reasons.extend((situation.unheld > 0).then_some(Reason::Unheld { messages: situation.unheld }));
    notice_outside_change(situation, plan);

    let left = release::plan(situation, Target { size, keep, most_released: demand.most_released }, plan);
    plan.memory.expected_size = Some(left);
    plan.summary.service = demand.service;
}

fn notice_outside_change(situation: &Situation, plan: &mut Plan) {
    let to = situation.fleet.desired;
    let Some(from) = plan.memory.expected_size.filter(|&from| from != to && situation.census.unsettled == 0) else {
        return;
    };
    plan.memory.release.notice_outside_change(situation, from, to);
    if to < from && situation.pool.fleet.abilities.has_no_set_size {
        return plan.reasons.push(Reason::EndedUnasked { workers: from - to });
    }
    let policy_was_due = matches!(situation.pool.rule, Rule::Steps(_))
        || situation.last_tick.is_some_and(|at| since(at, situation.now) > alarm_feed::STALE_AFTER);
    let by_policy = to > from && policy_was_due && alarm_feed::alarms_grow(situation.observation, situation.now);
    plan.reasons.push(if by_policy { Reason::GrownByPolicy { from, to } } else { Reason::ChangedOutside { from, to } });
}
