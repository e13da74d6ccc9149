//! How many workers each rule asks for, before any limit.

mod stepwise;
pub mod wait_target;

pub(crate) use stepwise::Step;

use crate::config::Rule;
use crate::load::workers_for;
use crate::situation::Situation;
use crate::{Memory, Reason};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Demand {
    /// The capacity to reach.
    pub grow_to: u32,
    /// The capacity not to fall below. It is no reason to grow.
    pub keep: u32,
    /// The most workers to release now, other than at the end of a paid hour.
    pub most_released: Option<u32>,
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
    let demand = match &situation.pool.rule {
        Rule::QueueSize(rule) => {
            let need = workers_for(waiting, rule.items_per_instance);
            reasons.push(match waiting {
                0 => Reason::NothingWaiting { running: situation.running() },
                _ => Reason::Backlog { waiting, per_worker: rule.items_per_instance, need },
            });
            Demand::exactly(need)
        }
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
    reasons.extend(verdict.stalled.map(|(finding, _)| Reason::NoProgress { finding }));
    demand
}
