//! The third stage: how many slots the pool's rule asks for, before any limit. Only this file knows which rule that is.

mod by_size;
mod request;
mod stepwise;
mod wait_target;

pub(crate) use request::{Demand, Inputs, ReleasePace};
use serde::{Deserialize, Serialize};
pub use stepwise::Step;
use wait_target::WaitTargetMemory;

use crate::estimate::Stalled;
use crate::model::paid_hour::Window;
use crate::model::spec::Rule;
use crate::model::{Reason, Slots, Stall, Workers, is_default};
use crate::observe::{Facts, IdleProof};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DemandMemory {
    /// The last step of a rule that adds to the present size.
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<Step>,
    #[serde(skip_serializing_if = "is_default")]
    wait_target: WaitTargetMemory,
}

pub(crate) fn demand(inputs: Inputs, memory: &mut DemandMemory) -> Demand {
    let Inputs { facts, estimates, .. } = inputs;
    let mut demand = match (&facts.pool.rule, &estimates.traffic) {
        (Rule::WaitTarget(rule), Some(traffic)) => wait_target::demand(rule, inputs, traffic, &mut memory.wait_target),
        (Rule::WaitTarget(_), None) => hold(facts),
        _ if facts.is_blind() => hold(facts),
        (Rule::QueueSize(rule), _) => by_size::queue_size(rule, inputs),
        (Rule::Ratios(rule), _) => by_size::ratios(rule, facts),
        (Rule::ItemAge(rule), _) => stepwise::item_age(rule, inputs, &mut memory.step),
        (Rule::Steps(rule), _) => stepwise::steps(rule, inputs, &mut memory.step),
        (Rule::AddRemove(rule), _) => stepwise::add_remove(rule, inputs, &mut memory.step),
    };
    if facts.rule.times_releases {
        demand.pace.window = Window::latest(facts.pool.interval);
    } else {
        demand.pace.idle_time = facts.pool.idle_time;
    }
    try_one_more(inputs, &mut demand);
    if let Some(stalled) = estimates.progress.stalled {
        stop_growth(inputs, stalled, &mut demand);
    }
    serve_waiting_jobs(inputs, &mut demand);
    demand
}

fn hold(facts: &Facts) -> Demand {
    Demand::keeping(facts.slots.of(facts.capacity()))
}

fn try_one_more(Inputs { facts, estimates, .. }: Inputs, demand: &mut Demand) {
    let workers = estimates.progress.trial_size;
    if workers > facts.slots.workers_for(demand.need).max(facts.capacity()) {
        demand.reasons.push(Reason::NothingStarts { waiting: facts.load.waiting, workers });
    }
    demand.need_at_least(facts.slots.of(workers));
}

/// A stall is a cause to buy no more, and not to let workers go. So `keep` stands.
fn stop_growth(inputs: Inputs, Stalled { stall, mut ceiling }: Stalled, demand: &mut Demand) {
    let Inputs { facts, estimates, max, .. } = inputs;
    if estimates.progress.work_is_hidden && matches!(stall, Stall::IdleBesideBacklog { .. }) {
        // No job has been seen to run, but the workers may only be hiding theirs. So the fleet may double.
        let present = ceiling - Workers::ONE;
        ceiling = ceiling.max(present + present);
    }
    // Such a rule has its workers as soon as launches succeed, and no more than it needs.
    let is_harmless = facts.rule.names_a_size && matches!(stall, Stall::NoCapacity { .. });
    if facts.slots.workers_for(demand.need).min(max) > ceiling && !is_harmless {
        demand.need = facts.slots.of(ceiling);
        demand.reasons.push(Reason::GrowthStopped { workers: ceiling.max(facts.capacity()) });
    }
    demand.reasons.push(Reason::NoProgress { finding: stall });
}

/// The floors that hold under every rule.
fn serve_waiting_jobs(Inputs { facts, estimates, .. }: Inputs, demand: &mut Demand) {
    let waiting = facts.load.waiting;
    let capacity = facts.slots.of(facts.capacity());
    if demand.need.is_zero() && waiting.any() {
        demand.need_at_least(Slots::ONE);
        if capacity.is_zero() {
            demand.reasons.push(Reason::FirstWorker { waiting });
        }
    }
    if demand.need.is_zero() && facts.load.needs_worker {
        demand.need_at_least(Slots::ONE);
        demand.reasons.push(Reason::NeedsWorker);
    }
    if facts.idle_proof.is_by_drain() && waiting.any() && !facts.rule.times_releases {
        // A worker that is idle only because it was asked to drain must not go while there are jobs for it.
        demand.keep = demand.keep.max((facts.running() + waiting).slots().min(capacity));
    }
    let jobs_have_waited = !facts.age.oldest.is_zero() && estimates.progress.stalled.is_none();
    if facts.idle_proof == IdleProof::StopSignal && jobs_have_waited {
        // Any guarded worker may be busy, whatever the counts say, and its stop signal cannot be taken back.
        demand.keep = demand.keep.max(capacity);
    }
}
