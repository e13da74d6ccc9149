//! The rules that add to the present size: item-age, steps and add-remove.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Demand;
use crate::alarm_feed::alarms_grow;
use crate::situation::Situation;
use crate::spec::{AddRemove, ItemAge, Steps};
use crate::time::since;
use crate::{Memory, Reason};

/// A step is remembered by the size that it reaches, so that a repeated or failed tick asks for the same again.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub at: Timestamp,
    to: u32,
}

impl Step {
    fn take(last: &mut Option<Self>, situation: &Situation, add: u32) -> Demand {
        let to = situation.capacity().saturating_add(add);
        *last = Some(Self { at: situation.now, to });
        Demand::exactly(to)
    }

    /// The demand of a step that was taken less than `hold` ago.
    fn holding(last: Option<Self>, hold: Duration, situation: &Situation, reasons: &mut Vec<Reason>) -> Option<Demand> {
        let step = last?;
        let left = hold.checked_sub(since(step.at, situation.now)).filter(|left| !left.is_zero())?;
        reasons.push(Reason::Calm { size: situation.limits.clamp(step.to), left });
        Some(Demand { keep: step.to.max(while_waiting(situation).keep), ..Demand::exactly(step.to) })
    }
}

/// While jobs wait the size holds; with none, only the running jobs and the min keep workers.
fn while_waiting(situation: &Situation) -> Demand {
    Demand::keeping(if situation.load.waiting > 0 { situation.capacity() } else { 0 })
}

pub(super) fn item_age(
    rule: &ItemAge,
    situation: &Situation,
    memory: &mut Memory,
    reasons: &mut Vec<Reason>,
) -> Demand {
    let (age, max_age, calm) = (situation.age, rule.max_age.0, rule.calm_time.0);
    let first = reasons.len();
    let (demand, add) = match Step::holding(memory.step, calm, situation, reasons) {
        Some(demand) => (demand, 0),
        None if age >= max_age => (Step::take(&mut memory.step, situation, rule.resize_by), rule.resize_by),
        None => (while_waiting(situation), 0),
    };
    let seen = match situation.load.waiting {
        0 => Reason::NothingWaiting { running: situation.running() },
        _ => Reason::Age { age, max_age, source: situation.age_source, add },
    };
    reasons.insert(first, seen);
    let rested = memory.release.shrunk_at.is_none_or(|at| since(at, situation.now) >= calm);
    Demand { most_released: Some(if rested { rule.resize_by } else { 0 }), ..demand }
}

pub(super) fn steps(rule: &Steps, situation: &Situation, last: &mut Option<Step>, reasons: &mut Vec<Reason>) -> Demand {
    let waiting = situation.load.waiting;
    if waiting == 0 {
        reasons.push(Reason::NothingWaiting { running: situation.running() });
        return Demand::default();
    }
    if alarms_grow(situation.observation, situation.now) {
        reasons.push(Reason::AlarmsGrow { waiting });
        return while_waiting(situation);
    }
    // Ticks come a little early or late. Without slack a one-minute cooldown would often take two one-minute ticks.
    let slack = (rule.cooldown.0 / 12).min(situation.pool.interval / 2);
    Step::holding(*last, rule.cooldown.0 - slack, situation, reasons).unwrap_or_else(|| {
        let add = rule.steps.reached(waiting).map_or(0, |(_, add)| add);
        reasons.push(Reason::Step { waiting, add });
        if add > 0 { Step::take(last, situation, add) } else { while_waiting(situation) }
    })
}

/// The queue is well under its length at this many tenths of it, or fewer. In between, the size holds.
const WELL_UNDER_TENTHS: u64 = 7;

pub(super) fn add_remove(
    rule: &AddRemove,
    situation: &Situation,
    last: &mut Option<Step>,
    reasons: &mut Vec<Reason>,
) -> Demand {
    if let Some(demand) = Step::holding(*last, situation.pool.interval / 2, situation, reasons) {
        return demand;
    }
    let (waiting, length, capacity) = (situation.load.waiting, u64::from(rule.length), situation.capacity());
    // The last change must show in the queue before the next is made.
    let arriving = !situation.fleet.workers.is_empty() && situation.census.ready < capacity;
    let (change, demand) = if waiting > length && !arriving {
        (1, Step::take(last, situation, 1))
    } else if waiting <= length * WELL_UNDER_TENTHS / 10 {
        (-1, Demand::keeping(capacity.saturating_sub(1)))
    } else {
        (0, Demand::keeping(capacity))
    };
    reasons.push(Reason::Length { waiting, length: rule.length, change });
    demand
}
