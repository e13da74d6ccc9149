//! The wait-target rule: start 95% of jobs within a wait, for the least idle time.
//!
//! It learns how long jobs run ([`job_time`]) and how they arrive ([`forecast`]). It puts a price on a late job, which
//! moves until just under 5% are late ([`price`]). Then it buys every worker that saves more than it costs: for the jobs
//! that wait ([`launches`]), and for those yet to come ([`reserve`]).
//!
//! Inside the rule, times are seconds, capacity is slots, and costs are slot-seconds.

mod billing;
mod finding;
mod flow;
mod forecast;
mod job_time;
mod launches;
mod price;
mod reserve;
mod service;
mod slots;
mod terms;
mod unreported;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Demand;
use crate::Reason;
use crate::clock::has_stepped;
use crate::progress::Verdict;
use crate::situation::Situation;
use crate::spec::WaitTarget;
use crate::time::since;
pub use finding::Finding;
use reserve::Outlook;
pub use service::Service;
use slots::Slots;
use terms::Terms;

/// The most slots to ask for while the job time is neither given nor measured.
const BLIND_SLOTS: f64 = 100.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Learned {
    at: Option<Timestamp>,
    /// Kept for when the fleet is empty.
    hourly: bool,
    flow: flow::Watch,
    job_time: job_time::JobTime,
    forecast: forecast::Forecast,
    price: price::Price,
    allowance: reserve::Allowance,
    waits: service::Waits,
}

impl Learned {
    /// For when what was taken for a count of jobs turns out to be none.
    pub fn forget_job_time(&mut self) {
        self.job_time = job_time::JobTime::default();
    }

    /// The seconds since the rule last ran. Nothing is learned from a gap, in which nobody saw what the workers did.
    fn time_passed(&mut self, situation: &Situation) -> f64 {
        let (now, interval) = (situation.now, situation.pool.interval);
        let Some(last) = self.at.replace(now) else { return 0.0 };
        if !has_stepped(last, now, interval) {
            return since(last, now).as_secs_f64();
        }
        self.flow.skip(since(last, now).saturating_sub(interval).as_secs_f64());
        interval.as_secs_f64()
    }
}

pub(super) fn demand(
    rule: &WaitTarget,
    situation: &Situation,
    verdict: &Verdict,
    learned: &mut Learned,
    reasons: &mut Vec<Reason>,
) -> Demand {
    let elapsed = learned.time_passed(situation);
    learned.hourly = billing::is_hourly(situation).unwrap_or(learned.hourly);
    let terms = Terms::new(rule, situation, elapsed, learned.flow.lag(), learned.hourly);
    let slots = Slots::count(situation, &terms, verdict.work_is_hidden);

    let flow = learned.flow.observe(situation, &terms, &slots, &mut learned.job_time, &mut learned.waits);
    let pace = learned.flow.correct(learned.job_time.pace(&terms));
    let window = Outlook::window(&terms, &pace);
    learned.forecast.observe(flow.arrived, elapsed, window);
    let outlook = Outlook::new(&terms, &pace, &slots, flow.in_time, &learned.forecast);
    let price = learned.price.of_a_late_job(&terms);

    let wished = outlook.reserve(&terms, &pace, price, flow.quiet_for);
    let reserve = learned.allowance.limit(wished, rule.spare_cap, &terms, &slots, flow.waiting);
    let for_backlog = launches::slots_for(learned.flow.backlog(), &terms, &pace, &slots, outlook.rate, price);

    let workers = |slots: f64| (slots / f64::from(situation.load.slots)).ceil() as u32;
    let mut grow_to = workers(reserve.grow_to.max(for_backlog));
    let mut keep = workers(reserve.keep).max(grow_to);
    let mut say = |finding| reasons.push(Reason::WaitTarget { finding });
    say(Finding::need(situation, &terms, &pace, outlook.rate, workers(for_backlog), workers(reserve.keep)));

    let paid_for = billing::paid_for(situation);
    if paid_for > keep {
        keep = paid_for;
        say(Finding::PaidFor { workers: paid_for });
    }
    let is_measured = learned.job_time.is_measured() || learned.flow.has_seen_work();
    if !is_measured && rule.job_time.is_none() && grow_to > workers(BLIND_SLOTS).max(situation.capacity()) {
        grow_to = workers(BLIND_SLOTS);
        say(Finding::Measuring { workers: grow_to });
    }
    if let Some(&(_, ceiling)) = verdict.stalled.as_ref().filter(|(_, ceiling)| keep >= *ceiling) {
        (grow_to, keep) = (grow_to.min(ceiling), ceiling);
        say(Finding::Held { workers: ceiling });
    }

    // No price would have saved jobs that are late for want of usable workers, so they must not raise it.
    let max = situation.limits.max;
    let is_powerless = verdict.stalled.is_some() || (grow_to > max && flow.waiting > 0.0);
    learned.price.observe(&flow, is_powerless, outlook.spread, elapsed);

    let mut service = learned.waits.service(situation, &terms);
    service.job_time_s = is_measured.then_some(pace.mean);
    if grow_to > max && (workers(for_backlog) > max || service.is_missed()) {
        service.unreachable = true;
        say(Finding::MaxTooLow { need: grow_to, max });
    } else if workers(reserve.grow_to) < workers(wished.grow_to) {
        service.unreachable = learned.price.is_overspent();
        let (wanted, allowed) = (workers(wished.grow_to), workers(reserve.grow_to));
        say(Finding::SparesCapped { wanted, allowed, spare_cap: rule.spare_cap, unreachable: service.unreachable });
    }
    Demand { grow_to, keep, service: Some(service), ..Demand::default() }
}
