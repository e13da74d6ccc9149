//! How many workers each rule asks for, before any limit.

mod backlog;
pub(crate) mod queue_size;
mod stepwise;
pub mod wait_target;

pub(crate) use stepwise::Step;

use crate::progress::Finding;
use crate::situation::Situation;
use crate::spec::Rule;
use crate::{Memory, Reason};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Demand {
    /// The capacity to reach.
    pub grow_to: u32,
    /// The capacity not to fall below. It is no reason to grow.
    pub keep: u32,
    /// The most workers to release now, other than at the end of a paid hour.
    pub most_released: Option<u32>,
    /// More workers would bring no more work done.
    pub is_stalled: bool,
    pub service: Option<wait_target::Service>,
}

impl Demand {
    pub fn exactly(workers: u32) -> Self {
        Self { grow_to: workers, keep: workers, ..Self::default() }
    }

    pub fn keeping(workers: u32) -> Self {
        Self { keep: workers, ..Self::default() }
    }
}

pub(crate) fn demand(situation: &Situation, memory: &mut Memory, reasons: &mut Vec<Reason>) -> Demand {
    let verdict = memory.progress.observe(situation);
    let waiting = situation.load.waiting;
    let mut demand = match &situation.pool.rule {
        Rule::QueueSize(rule) => queue_size::demand(rule, situation, &verdict, &mut memory.queue_size, reasons),
        Rule::Ratios(rule) => {
            let jobs = waiting.saturating_add(situation.running());
            let need = rule.ratios.reached(jobs).map_or(0, |(_, workers)| workers);
            reasons.push(Reason::Ratio { jobs, need });
            Demand::exactly(need)
        }
        Rule::ItemAge(rule) => stepwise::item_age(rule, situation, memory, reasons),
        Rule::Steps(rule) => stepwise::steps(rule, situation, &mut memory.step, reasons),
        Rule::AddRemove(rule) => stepwise::add_remove(rule, situation, &mut memory.step, reasons),
        Rule::WaitTarget(rule) => wait_target::demand(rule, situation, &verdict, &mut memory.wait_target, reasons),
    };
    if let Some(workers) = verdict.trial_size.filter(|&size| size > demand.grow_to.max(situation.capacity())) {
        reasons.push(Reason::NothingStarts { waiting, workers });
    }
    demand.grow_to = demand.grow_to.max(verdict.trial_size.unwrap_or(0));
    if let Some((finding, ceiling)) = verdict.stalled {
        demand.is_stalled = true;
        // Where no job has been seen to run, the workers may only be hiding theirs. So the fleet may double.
        let is_unsure = verdict.work_is_hidden && matches!(finding, Finding::IdleBesideBacklog { .. });
        let ceiling = if is_unsure { ceiling.max(ceiling.saturating_sub(1).saturating_mul(2)) } else { ceiling };
        // A rule that names a size asks for no more while launches fail, and has its workers as soon as they succeed.
        let names_a_size = matches!(situation.pool.rule, Rule::QueueSize(_) | Rule::Ratios(_));
        let is_harmless = names_a_size && matches!(finding, Finding::NoCapacity { .. });
        if demand.grow_to.min(situation.limits.max) > ceiling && !is_harmless {
            // The rule's `keep` stands: a stall is a cause to buy no more, and not to let workers go.
            demand.keep = demand.keep.max(demand.grow_to);
            demand.grow_to = ceiling;
            reasons.push(Reason::GrowthStopped { workers: ceiling.max(situation.capacity()) });
        }
        reasons.push(Reason::NoProgress { finding });
    }
    demand
}
