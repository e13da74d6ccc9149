//! What the decision answers for one pool.

use super::memory::Memory;
use crate::allocate::Limits;
use crate::model::spec::Pool;
use crate::model::{Action, FleetId, Jobs, Order, Reason, Summary};
use crate::observe::{Age, Facts, Load};

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// In the order in which to carry them out.
    pub orders: Vec<Order>,
    pub reasons: Vec<Reason>,
    pub memory: Memory,
    pub summary: Summary,
}

impl Plan {
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.orders.iter().map(|order| &order.action)
    }

    pub fn actions_for(&self, fleet: FleetId) -> Vec<Action> {
        let orders = self.orders.iter().filter(|order| order.fleet == fleet);
        orders.map(|order| order.action.clone()).collect()
    }

    /// The size that the plan sets, if it sets one.
    pub fn resize_to(&self) -> Option<u32> {
        self.actions().find_map(|action| match action {
            Action::Resize { to, .. } => Some(*to),
            _ => None,
        })
    }
}

pub(super) fn summarize_queues(pool: &Pool, load: &Load, age: Age) -> Summary {
    let if_known = |count: Jobs| load.is_complete.then_some(count.0);
    Summary {
        waiting: if_known(load.waiting + load.held_back),
        running: if_known(load.running),
        delayed: if_known(load.delayed),
        held: load.held_back.0,
        age_s: load.is_complete.then_some(age.oldest.as_secs_f64()),
        min: pool.min.0,
        max: pool.max.0,
        ..Summary::default()
    }
}

pub(super) fn summarize_fleet(summary: &mut Summary, facts: &Facts, limits: &Limits) {
    let Facts { census, load, .. } = facts;
    summary.min = limits.min.0;
    summary.max = limits.max.0;
    summary.desired = Some(facts.fleet.desired);
    summary.workers = Some((census.live + facts.unlisted()).0);
    summary.booting = census.booting.0;
    summary.draining = census.draining.0;
    summary.not_working = census.not_working().0;
    if facts.knows_who_is_busy() {
        summary.idle = Some(census.idle.0);
    } else if load.is_complete {
        summary.idle = Some((census.ready + facts.unlisted() - facts.workers_for(load.running)).0);
    }
}
