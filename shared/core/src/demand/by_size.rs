//! The rules that name a size: queue-size, which is the default, and ratios.

use super::request::{Demand, Inputs};
use crate::model::spec::{QueueSize, Ratios};
use crate::model::{Reason, Slots, Workers};
use crate::observe::Facts;

/// A worker for so many waiting jobs, and slots of their own for jobs that have waited too long.
pub(super) fn queue_size(rule: &QueueSize, inputs: Inputs) -> Demand {
    let Inputs { facts, estimates, .. } = inputs;
    let waiting = facts.load.waiting;
    let running = facts.running();
    let per_worker = rule.items_per_instance;
    let jobs = if rule.count_running { waiting + running } else { waiting };
    let by_depth = jobs.slots().in_workers_of(Slots(per_worker.into()));
    let mut demand = Demand::reaching(facts.slots.of(by_depth)).because(if jobs.is_zero() {
        Reason::NothingWaiting { running }
    } else if rule.count_running {
        Reason::BacklogAndRunning { jobs, per_worker, need: by_depth }
    } else {
        Reason::Backlog { waiting, per_worker, need: by_depth }
    });

    if estimates.overdue.any()
        && let Some(max_wait) = facts.rule.max_wait
        && let Some(busy) = busy_slots(inputs)
    {
        let by_age = busy + estimates.overdue.slots() + facts.slots.each * estimates.progress.dead_workers;
        let need = facts.slots.workers_for(by_age);
        if need > by_depth {
            demand.need_at_least(by_age);
            demand.reasons.push(Reason::Overdue { jobs: estimates.overdue, max_wait, need });
        }
    }
    demand
}

/// The slots at work, if none is free. Beside a free slot, more workers would not start a job any sooner.
fn busy_slots(Inputs { facts, estimates, .. }: Inputs) -> Option<Slots> {
    let progress = &estimates.progress;
    let census = &facts.census;
    let in_service = facts.in_service();
    let working_slots = |workers: Workers| facts.slots.of(workers - progress.dead_workers);
    if progress.work_is_hidden {
        // Every worker has a job, unless nothing has been seen to start at all.
        let all_are_busy = census.booting.is_zero() && in_service.any() && progress.stalled.is_none();
        return all_are_busy.then(|| working_slots(in_service));
    }
    let running = facts.running().slots();
    let is_full = running.any() && running >= working_slots(in_service - census.draining);
    is_full.then(|| running.min(working_slots(census.live.max(in_service))))
}

pub(super) fn ratios(rule: &Ratios, facts: &Facts) -> Demand {
    let jobs = facts.load.waiting + facts.running();
    let need = Workers(rule.ratios.reached(jobs.0).map_or(0, |(_, workers)| workers));
    Demand::reaching(facts.slots.of(need)).because(Reason::Ratio { jobs, need })
}
