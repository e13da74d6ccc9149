//! The first stage: turns readings into [`Facts`]. It only counts and classifies.

mod age;
mod census;
mod facts;
mod lingering;
mod liveness;
mod load;
mod long_jobs;
mod member;
mod quiet;
mod signals;
mod slot_scale;
mod tick;
mod unheld;

use std::time::Duration;

pub(crate) use age::Age;
pub(crate) use census::Census;
pub(crate) use facts::Facts;
use jiff::Timestamp;
use lingering::Lingering;
use liveness::Liveness;
pub(crate) use load::{LaneLoad, Load};
use long_jobs::LongJobs;
use member::Classifier;
pub(crate) use member::{Member, Status};
pub(crate) use quiet::{QUIET_TIME, Quiet};
use serde::{Deserialize, Serialize};
pub(crate) use signals::{IdleProof, JobSignal, Records};
use slot_scale::SlotScale;
pub(crate) use tick::Tick;
use unheld::Unheld;

use crate::model::clock::{Jump, no_later_than};
use crate::model::{FleetReading, InFlight, Jobs, Reason, RuleTraits, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObserveMemory {
    /// Since when the queues have shown waiting jobs at every reading.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) quiet: Option<Quiet>,
    /// When the pool first expected reports. A worker from before then has the boot deadline to report.
    #[serde(skip_serializing_if = "is_default")]
    agents_since: Option<Timestamp>,
    /// Some of the agents are guards.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_guards: bool,
    #[serde(skip_serializing_if = "is_default")]
    unheld: Option<Unheld>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) liveness: Liveness,
    #[serde(skip_serializing_if = "is_default")]
    long_jobs: LongJobs,
    #[serde(skip_serializing_if = "is_default")]
    lingering: Lingering,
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
        (_, None) => {
            reasons.extend(observation.framework.unmatched_host.clone().map(|host| Reason::Unmatched { host }))
        }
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
    memory.agents_since = pool.has_reports().then(|| memory.agents_since.unwrap_or(now));
    if records != Records::Unreadable {
        memory.liveness.observe(pool, fleet, records == Records::Read, usual_boot, last_tick, now);
    }
    let classifier = Classifier {
        pool,
        load: &load,
        in_flight,
        liveness: &memory.liveness,
        agents_since: memory.agents_since,
        records,
        now,
        surely_past: last_tick.filter(|&last| Jump::between(last, now, pool.interval).is_some()).unwrap_or(now),
    };
    let members: Vec<Member> = fleet.workers.iter().map(|worker| classifier.member(worker)).collect();
    let census = Census::take(&members);

    // A guard whose worker has stopped reports no job, as an idle agent does. So only a sure sign changes this.
    let had_guards = memory.has_guards;
    memory.has_guards = pool.has_agents() && (census.guards.any() || (had_guards && census.runners.is_zero()));
    if !pool.has_agents() {
        memory.unheld = None;
    } else if records == Records::Read && load.is_complete {
        let all_count = census.uncounted.is_zero() && !memory.has_guards;
        memory.unheld = Unheld::observe(memory.unheld, load.running - census.reported_jobs, all_count, now);
    }

    let idle_proof = IdleProof::of(pool, records, memory.has_guards);
    let mut grace_too_short = None;
    let mut elsewhere = memory.unheld.map_or(Jobs::ZERO, |unheld| unheld.messages);
    if idle_proof == IdleProof::Graceful {
        let grace = long_jobs::grace_period(pool, fleet);
        grace_too_short = memory.long_jobs.observe(tick, grace, &load);
        elsewhere = memory.lingering.jobs(fleet, grace, now);
    } else if records == Records::Read && !pool.has_agents() && observation.framework.unmatched_host.is_none() {
        // A framework knows what runs. Its queue also counts the jobs that a worker has only fetched ahead.
        elsewhere = load.running;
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
        idle_proof,
        grace_too_short,
        reports_since: memory.agents_since,
        job_signal: JobSignal::of(pool, observation, &load, memory.has_guards),
        found_guards: memory.has_guards && !had_guards,
        unheld: memory.unheld.map_or(Jobs::ZERO, |unheld| unheld.messages),
        not_on_live_workers: elsewhere,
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
