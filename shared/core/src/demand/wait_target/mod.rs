//! The wait-target rule: start 95% of jobs within a wait, for the least idle time.
//!
//! It puts a price on a late job, which moves until just under 5% are late ([`price`]). Then it buys every slot that saves
//! more than it costs: for the jobs that wait ([`launches`]), and for those yet to come ([`reserve`]).
//!
//! Its formulas are in real numbers: times in seconds, capacity in slots, and costs in slot-seconds.

mod costs;
mod launches;
mod price;
mod reserve;
mod spare_cap;

use costs::Costs;
use price::Price;
use reserve::SlotForecast;
use serde::{Deserialize, Serialize};
use spare_cap::SpareCredit;

use super::request::{Demand, Inputs};
use crate::estimate::{ALLOWED_LATE, Traffic};
use crate::model::spec::WaitTarget;
use crate::model::{Reason, Slots, WaitTargetReason, Workers};
use crate::observe::Facts;

/// The most slots to ask for while the job time is neither given nor measured.
const MOST_UNMEASURED: Slots = Slots(100);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct WaitTargetMemory {
    /// Kept for when the fleet is empty.
    hourly: bool,
    price: Price,
    credit: SpareCredit,
}

pub(super) fn demand(rule: &WaitTarget, inputs: Inputs, traffic: &Traffic, memory: &mut WaitTargetMemory) -> Demand {
    let Inputs { facts, estimates, max, .. } = inputs;
    let whole = |slots: f64| Slots(slots.ceil() as u64);
    let workers = |slots: Slots| facts.slots.workers_for(slots);
    memory.hourly = costs::is_hourly(facts).unwrap_or(memory.hourly);
    let costs = Costs::new(&traffic.timing, memory.hourly);
    let price = memory.price.of_a_late_job(&traffic.timing, &costs);

    let forecast = SlotForecast::new(traffic);
    let uncapped = forecast.reserve(traffic, &costs, price, facts.pool.idle_time.as_secs_f64());
    let reserve = memory.credit.spend(uncapped, rule.spare_cap, traffic);
    let for_backlog = whole(launches::slots_for_backlog(traffic, &costs, price));
    let mut demand = Demand::reaching(whole(reserve.need).max(for_backlog));
    demand.keep = demand.keep.max(whole(reserve.keep));
    demand.reasons.push(main_reason(facts, traffic, workers(for_backlog), workers(whole(reserve.keep))).into());

    let paid_for = costs::paid_for(facts);
    if paid_for > workers(demand.keep) {
        demand.keep = facts.slots.of(paid_for);
        demand.reasons.push(WaitTargetReason::PaidFor { workers: paid_for }.into());
    }
    let is_a_guess = !traffic.is_measured && rule.job_time.is_none();
    if is_a_guess && workers(demand.need) > workers(MOST_UNMEASURED).max(facts.capacity()) {
        demand.need = MOST_UNMEASURED;
        demand.reasons.push(WaitTargetReason::Measuring { workers: workers(demand.need) }.into());
    }
    let stalled = estimates.progress.stalled;
    if let Some(stalled) = stalled.filter(|stalled| workers(demand.keep) >= stalled.ceiling) {
        demand.keep = facts.slots.of(stalled.ceiling);
        demand.need = demand.need.min(demand.keep);
        demand.reasons.push(WaitTargetReason::Held { workers: stalled.ceiling }.into());
    }

    let need = workers(demand.need);
    let is_powerless = stalled.is_some() || (need > max && traffic.flow.waiting > 0.0);
    memory.price.observe(&traffic.flow, is_powerless, forecast.spread, traffic.timing.elapsed);

    let mut service = traffic.service.clone();
    let is_missed = service.on_target.is_some_and(|share| share < 1.0 - ALLOWED_LATE);
    let wanted = workers(whole(uncapped.need));
    let allowed = workers(whole(reserve.need));
    if need > max && (workers(for_backlog) > max || is_missed) {
        service.unreachable = true;
        demand.reasons.push(WaitTargetReason::MaxTooLow { need, max }.into());
    } else if allowed < wanted {
        let unreachable = memory.price.is_overspent();
        service.unreachable = unreachable;
        let spare_cap = rule.spare_cap;
        demand.reasons.push(WaitTargetReason::SparesCapped { wanted, allowed, spare_cap, unreachable }.into());
    }
    Demand { service: Some(service), ..demand }
}

/// Whether the waiting jobs or those to come set the size.
fn main_reason(facts: &Facts, traffic: &Traffic, for_backlog: Workers, for_reserve: Workers) -> WaitTargetReason {
    let hundredths = |number: f64| (number * 100.0).round() / 100.0;
    let waiting = facts.load.waiting;
    let target_s = traffic.timing.target;
    let job_time_s = hundredths(traffic.job_times.mean);
    if for_reserve > for_backlog {
        let jobs_per_minute = hundredths(traffic.arrivals.rate * 60.0);
        WaitTargetReason::Reserve { jobs_per_minute, target_s, job_time_s, workers: for_reserve }
    } else if for_backlog.is_zero() && waiting.is_zero() {
        WaitTargetReason::NoReserve { running: facts.running() }
    } else {
        let boot_s = traffic.timing.boot.round();
        WaitTargetReason::Deadlines { waiting, target_s, job_time_s, boot_s, workers: for_backlog }
    }
}

impl From<WaitTargetReason> for Reason {
    fn from(finding: WaitTargetReason) -> Self {
        Self::WaitTarget { finding }
    }
}
