//! One pool's way through the stages. It stops after `estimate`, to learn its share of the budget.

use jiff::Timestamp;

use super::memory::Memory;
use super::plan::{Plan, summarize_fleet, summarize_queues};
use crate::allocate::{Bid, Limits, Share, allocate};
use crate::demand::{Inputs, demand};
use crate::estimate::{Estimates, estimate};
use crate::model::spec::Pool;
use crate::model::{FleetId, Observation, Order, Reason, Summary, Workers};
use crate::observe::{self, Facts, QueueFacts, Tick};
use crate::steer::{self, Course, Steering};

pub(super) struct Deciding<'a> {
    tick: Tick<'a>,
    memory: Memory,
    reasons: Vec<Reason>,
    summary: Summary,
    /// `None` if the fleet could not be read.
    known: Option<Known<'a>>,
}

struct Known<'a> {
    facts: Facts<'a>,
    estimates: Estimates,
}

impl<'a> Deciding<'a> {
    pub fn begin(pool: &'a Pool, observation: &'a Observation, mut memory: Memory, now: Timestamp) -> Self {
        let last_tick = memory.begin_tick(pool, now);
        let tick = Tick { pool, observation, now, last_tick };
        let QueueFacts { load, age, reasons } = observe::queues(tick, &mut memory.observe);
        let summary = summarize_queues(pool, &load, age);
        let mut known = None;
        if let Ok(fleet) = &observation.fleet {
            memory.in_flight.observe_departures(fleet, now);
            let usual_boot = memory.estimate.boot_time(pool);
            let facts = observe::fleet(tick, fleet, load, age, usual_boot, &memory.in_flight, &mut memory.observe);
            let estimates = estimate(&facts, &mut memory.estimate);
            known = Some(Known { facts, estimates });
        }
        Self { tick, memory, reasons, summary, known }
    }

    /// What the pool has, and what it would want with no budget.
    pub fn bid(&self) -> Bid {
        let Self { tick: Tick { pool, observation, now, .. }, memory, .. } = self;
        let unanswered = memory.in_flight.unanswered.sizes.map_or(Workers::ZERO, |sizes| sizes.highest);
        let asked = memory.allocate.lately_asked(*now).max(unanswered);
        let (Some(known), Ok(fleet)) = (&self.known, &observation.fleet) else {
            return Bid::unknown(pool, memory.allocate.last_size.unwrap_or(pool.min).max(asked));
        };
        let seen = fleet.size();
        let as_it_is = Bid { size: seen.max(asked), seen: Some(seen), ..Bid::unknown(pool, seen) };
        if known.facts.hands_off.is_some() || pool.dry_run {
            return as_it_is;
        }
        // Only the run within the share may change what is remembered.
        let limits = Limits::new(&known.facts, known.estimates.boot_time, None);
        let demand = demand(known.inputs(&limits, memory), &mut memory.demand.clone());
        let mut scratch = memory.allocate;
        let allocation = allocate(&known.facts, &demand, &limits, &memory.in_flight, &mut scratch);
        Bid { min: limits.min, wanted: (allocation.wanted + allocation.stand_ins).min(limits.max), ..as_it_is }
    }

    pub fn finish(self, share: Option<Share>) -> Plan {
        let Self { tick: Tick { pool, observation, now, .. }, memory, reasons, summary, known } = self;
        let mut plan = Plan { orders: Vec::new(), reasons, memory, summary };
        if let Some(known) = known {
            known.finish(share, &mut plan);
        }
        let seen = observation.fleet.as_ref().ok().map(|fleet| fleet.size());
        let asked = plan.resize_to().filter(|_| pool.budget.is_some()).map(Workers);
        plan.memory.allocate.note_sizes(seen, asked, now);
        plan
    }
}

impl Known<'_> {
    fn inputs(&self, limits: &Limits, memory: &Memory) -> Inputs<'_> {
        let shrunk_at = memory.steer.release.shrunk_at;
        Inputs { facts: &self.facts, estimates: &self.estimates, min: limits.min, max: limits.max, shrunk_at }
    }

    fn finish(&self, share: Option<Share>, plan: &mut Plan) {
        let Self { facts, estimates } = self;
        let Plan { memory, summary, reasons, .. } = plan;
        let limits = Limits::new(facts, estimates.boot_time, share);
        summarize_fleet(summary, facts, &limits);
        if let Some(reason) = &facts.hands_off {
            let steering = steer::leave_alone(facts, reason, &memory.in_flight, &mut memory.steer);
            return add_steering(plan, FleetId::FIRST, steering);
        }

        let demand = demand(self.inputs(&limits, memory), &mut memory.demand);
        let allocation = allocate(facts, &demand, &limits, &memory.in_flight, &mut memory.allocate);
        let course = Course { facts, estimates, pace: demand.pace, limits: &limits, target: allocation.target };
        let steering = steer::steer(course, &mut memory.in_flight, &mut memory.steer);

        summary.service = demand.service;
        summary.asked = Some(allocation.asked.0);
        summary.wanted = Some(allocation.wanted.0);
        summary.stand_ins = allocation.stand_ins.0;
        summary.at_max = allocation.is_at_max;
        reasons.extend(demand.reasons);
        reasons.extend(allocation.reasons);
        add_steering(plan, allocation.target.fleet, steering);
    }
}

fn add_steering(plan: &mut Plan, fleet: FleetId, steering: Steering) {
    plan.orders.extend(steering.actions.into_iter().map(|action| Order { fleet, action }));
    plan.reasons.extend(steering.reasons);
    plan.summary.surplus = steering.surplus.0;
    plan.summary.stuck_surplus = steering.stuck_surplus.0;
    plan.summary.handshaking = steering.is_handshaking;
}
