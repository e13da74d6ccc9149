//! The first stage: turns readings into [`Facts`]. It only counts and classifies.

mod age;
mod census;
mod facts;
mod liveness;
mod load;
mod member;
mod quiet;
mod signals;
mod slot_scale;
mod unheld;

use std::time::Duration;

pub(crate) use age::Age;
pub(crate) use census::Census;
pub(crate) use facts::Facts;
use jiff::Timestamp;
use liveness::Liveness;
pub(crate) use load::{LaneLoad, Load};
use member::Classifier;
pub(crate) use member::{Member, Status};
pub(crate) use quiet::{QUIET_TIME, Quiet};
use serde::{Deserialize, Serialize};
pub(crate) use signals::{IdleProof, JobSignal, Records};
use slot_scale::SlotScale;
use unheld::Unheld;

use crate::model::clock::no_later_than;
use crate::model::spec::Pool;
use crate::model::{FleetReading, InFlight, Jobs, Observation, Reason, RuleTraits, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObserveMemory {
    /// Since when the queues have shown waiting jobs at every reading.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) quiet: Option<Quiet>,
    /// When the pool first expected agents. A worker from before then has the boot deadline to report.
    #[serde(skip_serializing_if = "is_default")]
    agents_since: Option<Timestamp>,
    /// Some of the agents are guards.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_guards: bool,
    #[serde(skip_serializing_if = "is_default")]
    unheld: Option<Unheld>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) liveness: Liveness,
}

/// One tick of one pool.
#[derive(Clone, Copy)]
pub(crate) struct Tick<'a> {
    pub pool: &'a Pool,
    pub observation: &'a Observation,
    pub now: Timestamp,
    pub last_tick: Option<Timestamp>,
}

/// What can be known even while the fleet cannot be read.
pub(crate) struct QueueFacts {
    pub load: Load,
    pub age: Age,
    /// What could not be read, and which jobs are held back.
    pub reasons: Vec<Reason>,
}

pub(crate) fn queues(tick: Tick, memory: &mut ObserveMemory) -> QueueFacts {
    let Tick { pool, observation, now, .. } = tick;
    let mut reasons = Vec::new();
    let load = Load::new(pool, observation, now, &mut reasons);
    let age = age::measure(pool, observation, &load, &mut memory.waiting_since, now, &mut reasons);
    memory.quiet = load.is_quiet.then(|| Quiet::extend(memory.quiet, now));
    no_later_than(&mut memory.agents_since, now);
    match (&observation.fleet, &observation.work) {
        (Err(failure), _) => reasons.push(Reason::FleetUnreadable { failure: failure.clone() }),
        (_, Some(Err(failure))) => reasons.push(Reason::AgentsUnreadable { failure: failure.clone() }),
        _ => {}
    }
    QueueFacts { load, age, reasons }
}

/// `usual_boot` is the boot time as it stood before this tick.
pub(crate) fn fleet<'a>(
    tick: Tick<'a>,
    fleet: &'a FleetReading,
    load: Load,
    age: Age,
    usual_boot: Duration,
    in_flight: &InFlight,
    memory: &mut ObserveMemory,
) -> Facts<'a> {
    let Tick { pool, observation, now, last_tick } = tick;
    let records = Records::of(pool, observation);
    memory.agents_since = pool.has_agents().then(|| memory.agents_since.unwrap_or(now));
    if records != Records::Unreadable {
        memory.liveness.observe(pool, fleet, usual_boot, last_tick, now);
    }
    let classifier = Classifier {
        pool,
        load: &load,
        in_flight,
        liveness: &memory.liveness,
        agents_since: memory.agents_since,
        records,
        now,
    };
    let members: Vec<Member> = fleet.workers.iter().map(|worker| classifier.member(worker)).collect();
    let census = Census::take(&members);

    // A guard whose worker has stopped reports no job, as an idle agent does. So only a sure sign changes this.
    let had_guards = memory.has_guards;
    memory.has_guards = pool.has_agents() && (census.guards.any() || (had_guards && census.runners.is_zero()));
    if records == Records::NotUsed {
        memory.unheld = None;
    } else if records == Records::Read && load.is_complete {
        let all_count = census.uncounted.is_zero() && !memory.has_guards;
        memory.unheld = Unheld::observe(memory.unheld, load.running - census.reported_jobs, all_count, now);
    }

    Facts {
        pool,
        rule: RuleTraits::of(&pool.rule),
        observation,
        fleet,
        now,
        last_tick,
        age,
        quiet: memory.quiet,
        slots: SlotScale::new(pool.slots, load.slot_cap, &members),
        records,
        idle_proof: IdleProof::of(pool, memory.has_guards),
        job_signal: JobSignal::of(pool, observation, &load, memory.has_guards),
        found_guards: memory.has_guards && !had_guards,
        unheld: memory.unheld.map_or(Jobs::ZERO, |unheld| unheld.messages),
        hands_off: reason_to_leave_alone(tick, fleet),
        load,
        members,
        census,
    }
}

fn reason_to_leave_alone(Tick { pool, observation, now, .. }: Tick, fleet: &FleetReading) -> Option<Reason> {
    if let Some(owner) = fleet.other_owner(&observation.owner).filter(|_| !pool.dry_run) {
        return Some(Reason::OtherOwner { owner: owner.to_owned() });
    }
    if let Some(pause) = observation.pause.filter(|pause| pause.holds_at(now) && pause.size.is_none()) {
        return Some(Reason::Paused { until: pause.until });
    }
    fleet.settling.clone().map(|why| Reason::Settling { why })
}
