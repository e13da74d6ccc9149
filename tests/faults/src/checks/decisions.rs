//! Checks on what each tick did, against what was true of the workers.

use std::time::Duration;

use headcount_core::spec::{Pool, Rule};
use headcount_core::{Action, Cause, Limit, Reason, Worker, WorkerId};
use headcount_engine::{Decision, Effect, PoolReport};
use headcount_protocol::Swap;
use tokio::time::Instant;

use crate::Promise;
use crate::cloud::Cloud;
use crate::platform::GRACE_PERIOD;
use crate::scenario::{Mode, Platform};

/// More recalls than this within the span, with no release between them, are flapping.
const MOST_RECALLS: usize = 6;
const FLAP_SPAN: Duration = Duration::from_secs(300);
/// Whatever a pool wanted this long ago may still be moving workers between the pools of its budget.
const DEMAND_LINGERS: Duration = Duration::from_secs(900);
/// No instance takes longer than this from joining its fleet to its first report, unless it is broken.
const LONGEST_BOOT: Duration = Duration::from_secs(90);

/// What the checks remember of one pool.
#[derive(Default)]
pub struct Watch {
    /// The workers in the last reading that the scaler was given.
    pub served: Vec<Worker>,
    /// When the pool last had a cause to want more workers, or more than its budget allows.
    wanted_more_at: Option<Instant>,
    /// When it last had no room to grow.
    pub full_at: Option<Instant>,
    /// When a tick was first stored that must have seen a job outlast the grace period.
    pub long_job_seen_at: Option<Instant>,
    recalls: Vec<Instant>,
}

pub fn decision_is_sound(cloud: &mut Cloud, report: &PoolReport) {
    cloud.say(|| report.to_string());
    let scenario = cloud.scenario.clone();
    let pool = &scenario.config.pools[&report.pool];
    // Another pool's report of this same tick may be yet to come.
    scenario.config.pools.values().for_each(|pool| note_demand(cloud, pool));
    let Some(decision) = &report.decision else { return cloud.count("tick without the lease") };
    cloud.decisions.push(decision.clone());
    if report.errors.is_empty() {
        let fleet = cloud.fleet(&pool.name);
        fleet.operations.record(decision.summary.desired, fleet.desired);
        let mut jobs = fleet.instances.iter().flat_map(|instance| &instance.jobs);
        let has_read_all = decision.summary.running.is_some() && decision.summary.desired.is_some();
        if has_read_all && jobs.any(|job| job.started.elapsed() > 2 * GRACE_PERIOD) {
            fleet.watch.long_job_seen_at.get_or_insert(Instant::now());
        }
    }
    ready_workers_are_kept(cloud, pool, decision);
    busy_fleet_is_kept(cloud, pool, decision);
    budget_evicts_for_a_cause(cloud, pool, decision);
    boot_has_its_time(cloud, pool, decision);
    drains_do_not_flap(cloud, pool, decision);
}

fn done(decision: &Decision) -> impl Iterator<Item = &Action> {
    decision.outcomes.iter().filter(|outcome| outcome.result == Effect::Done).map(|outcome| &outcome.action)
}

fn released_for(decision: &Decision, is_cause: fn(Cause) -> bool) -> impl Iterator<Item = &WorkerId> {
    decision.reasons.iter().filter_map(move |reason| match reason {
        Reason::Released { worker, cause } if is_cause(*cause) => Some(worker),
        _ => None,
    })
}

/// A worker that has come up does not go in place of one that has not. A rollout and a limit have their own rules.
fn ready_workers_are_kept(cloud: &mut Cloud, pool: &Pool, decision: &Decision) {
    let going: Vec<&WorkerId> = released_for(decision, |cause| {
        matches!(cause, Cause::Surplus | Cause::EndOfPaidHour { .. } | Cause::Volunteered | Cause::AboveDesired)
    })
    .collect();
    let fleet = &cloud.fleets[&pool.name];
    let is_up = |worker: &&Worker| {
        let instance = fleet.instances.iter().find(|instance| instance.worker.id == worker.id);
        // Without an agent or a readiness check, nothing tells a scaler whether a worker has come up.
        let is_told = cloud.scenario.has_reports() || fleet.platform == Platform::Deployment;
        let has_come_up = instance.is_none_or(|instance| instance.came_up.is_some()) || !is_told;
        worker.is_live() && worker.trouble.is_none() && has_come_up
    };
    let up: Vec<&Worker> = fleet.watch.served.iter().filter(is_up).collect();
    let was_working = |worker: &&&Worker| {
        let instance = fleet.instances.iter().find(|instance| instance.worker.id == worker.id);
        going.contains(&&worker.id) && !worker.outdated && instance.is_some_and(|instance| instance.came_up.is_some())
    };
    let gone = up.iter().filter(was_working).count();
    let (left, wanted) = ((up.len() - gone) as u32, decision.summary.wanted.unwrap_or(0));
    if gone > 0 && left < wanted.min(decision.summary.desired.unwrap_or(0)) {
        let what = format!("{} was left with {left} workers that are up, and wanted {wanted}", pool.name);
        cloud.violation(Promise::KeepsWhatItNeeds, what);
    }
}

/// Under no limit, a fleet keeps the workers that its running jobs need, and no guard is signalled while jobs wait.
fn busy_fleet_is_kept(cloud: &mut Cloud, pool: &Pool, decision: &Decision) {
    let summary = &decision.summary;
    let served = &cloud.fleets[&pool.name].watch.served;
    let is_limited = summary.desired.max(summary.workers) > Some(summary.max) || summary.workers > summary.desired;
    let is_stalled = decision.reasons.iter().any(|reason| matches!(reason, Reason::NoProgress { .. }));
    if is_limited || is_stalled || served.iter().any(|worker| worker.outdated) {
        return;
    }
    let is_sound = |id: &WorkerId| served.iter().any(|it| it.id == *id && it.is_live() && it.trouble.is_none());
    let has_come_up = |id: &WorkerId| {
        let instances = &cloud.fleets[&pool.name].instances;
        instances.iter().any(|instance| instance.worker.id == *id && !instance.jobs.is_empty())
    };
    // A worker that is on its way out may be finishing a job.
    let finishing = served.iter().filter(|it| cloud.scenario.mode == Mode::Graceful && !it.is_live()).count() as u64;
    let mut broken = Vec::new();
    for action in done(decision) {
        match action {
            Action::Drain { worker, swap: Swap { from: None, .. } }
                if cloud.scenario.mode == Mode::Guard
                    && summary.waiting > Some(summary.held)
                    && is_sound(worker)
                    && has_come_up(worker) =>
            {
                broken.push(format!("{}/{worker} was signalled while jobs waited", pool.name));
            }
            Action::Resize { from, to, .. }
                if !cloud.scenario.has_reports()
                    && to < from
                    && Some(u64::from(*to) * pool.slots.0 + finishing) < summary.running =>
            {
                broken.push(format!("{} was shrunk to {to} under {:?} running jobs", pool.name, summary.running));
            }
            _ => {}
        }
    }
    broken.into_iter().for_each(|what| cloud.violation(Promise::KeepsWhatItNeeds, what));
}

fn note_demand(cloud: &mut Cloud, pool: &Pool) {
    let has_jobs = cloud.queues[&pool.queues[0].name].left() > 0;
    let total: u32 = cloud.fleets.values().map(|fleet| fleet.desired.max(fleet.live().count() as u32)).sum();
    let is_overdrawn = pool.budget.as_ref().is_some_and(|budget| total > cloud.scenario.config.budgets[budget].0);
    let fleet = cloud.fleet(&pool.name);
    let is_short = (fleet.live().filter(|instance| instance.is_at_work()).count() as u32) < pool.min.0;
    // A wait target may want spares at any time.
    if has_jobs || is_short || is_overdrawn || matches!(pool.rule, Rule::WaitTarget(_)) {
        fleet.watch.wanted_more_at = Some(Instant::now());
    }
}

/// A budget takes workers from one pool only for another that wants them, and never below a fair share.
fn budget_evicts_for_a_cause(cloud: &mut Cloud, pool: &Pool, decision: &Decision) {
    let summary = &decision.summary;
    let is_capped = |reason: &Reason| matches!(reason, Reason::Capped { by: Limit::Budget, .. });
    if !decision.reasons.iter().any(is_capped) || summary.desired <= Some(summary.max) {
        return;
    }
    cloud.count("eviction");
    let mut others = cloud.fleets.iter().filter(|(name, _)| **name != pool.name);
    let is_wanted = others.any(|(_, other)| other.watch.wanted_more_at.is_some_and(|at| at.elapsed() < DEMAND_LINGERS));
    let config = &cloud.scenario.config;
    let is_outranked = config.pools.values().any(|other| other.priority > pool.priority);
    let fair_share = config.budgets["all"].0 / config.pools.len() as u32;
    if !is_wanted || (!is_outranked && summary.max < fair_share.min(summary.asked.unwrap_or(0))) {
        let what = format!("{} was cut to {} for a pool that had no claim to the rest", pool.name, summary.max);
        cloud.violation(Promise::KeepsWhatItNeeds, what);
    }
}

/// Unless a clock has jumped, a worker has until its boot deadline, wherever it was before it joined.
fn boot_has_its_time(cloud: &mut Cloud, pool: &Pool, decision: &Decision) {
    let instances = &cloud.fleets[&pool.name].instances;
    let is_new = |id: &&WorkerId| instances.iter().any(|it| it.worker.id == **id && it.joined.elapsed() < LONGEST_BOOT);
    let early = released_for(decision, |cause| cause == Cause::NeverCameUp).find(is_new);
    if let Some(id) = early.filter(|_| !cloud.scenario.wild_clocks) {
        cloud.violation(Promise::KeepsWhatItNeeds, format!("{}/{id} was given up as soon as it joined", pool.name));
    }
}

fn drains_do_not_flap(cloud: &mut Cloud, pool: &Pool, decision: &Decision) {
    let is_recall = |action: &Action| matches!(action, Action::Drain { swap: Swap { from: Some(drain), to: None }, .. } if !drain.volunteer);
    let recalls = &mut cloud.fleet(&pool.name).watch.recalls;
    recalls.retain(|at| at.elapsed() < FLAP_SPAN && decision.released() == 0);
    if !done(decision).any(is_recall) {
        return;
    }
    recalls.push(Instant::now());
    let count = recalls.len();
    cloud.count("drain cancelled");
    if count > MOST_RECALLS {
        cloud.violation(Promise::NoFlapping, format!("{} recalled drains {count} times in five minutes", pool.name));
    }
}
