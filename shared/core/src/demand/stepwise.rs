//! The rules that add to the present size: item-age, steps and add-remove.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::request::{Demand, Inputs};
use crate::model::spec::{AddRemove, ItemAge, Steps};
use crate::model::time::since;
use crate::model::{Jobs, Reason, Workers};
use crate::observe::{Age, Facts};

/// Under add-remove, the queue is well under its length at this many tenths of it. In between, the size holds.
const WELL_UNDER_TENTHS: u64 = 7;

/// A step is remembered by the size that it reaches, so that a repeated or failed tick asks for the same again.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub at: Timestamp,
    to: Workers,
}

fn take_step(last: &mut Option<Step>, facts: &Facts, add: Workers) -> Demand {
    let to = facts.capacity() + add;
    *last = Some(Step { at: facts.now, to });
    Demand::reaching(facts.slots.of(to))
}

/// The demand of a step that was taken less than `cooldown` ago.
fn cooling_down(last: Option<Step>, cooldown: Duration, inputs: Inputs) -> Option<Demand> {
    let Inputs { facts, min, max, .. } = inputs;
    let step = last?;
    let left = cooldown.saturating_sub(since(step.at, facts.now));
    if left.is_zero() {
        return None;
    }
    let mut demand = no_step(facts);
    demand.need_at_least(facts.slots.of(step.to));
    Some(demand.because(Reason::Calm { size: step.to.clamp(min, max), left }))
}

/// While jobs wait the size holds. With none, only the running jobs and the min keep workers.
fn no_step(facts: &Facts) -> Demand {
    if facts.load.waiting.any() { Demand::keeping(facts.slots.of(facts.capacity())) } else { Demand::default() }
}

pub(super) fn item_age(rule: &ItemAge, inputs: Inputs, last: &mut Option<Step>) -> Demand {
    let facts = inputs.facts;
    let Age { oldest: age, source } = facts.age;
    let max_age = rule.max_age.0;
    let calm_time = rule.calm_time.0;
    let resize_by = Workers(rule.resize_by);
    let (mut demand, add) = match cooling_down(*last, calm_time, inputs) {
        Some(demand) => (demand, Workers::ZERO),
        None if age >= max_age => (take_step(last, facts, resize_by), resize_by),
        None => (no_step(facts), Workers::ZERO),
    };
    let is_calm = inputs.shrunk_at.is_none_or(|at| since(at, facts.now) >= calm_time);
    demand.pace.most = if is_calm { resize_by } else { Workers::ZERO };
    if facts.load.waiting.any() {
        demand.because(Reason::Age { age, max_age, source, add })
    } else {
        demand.because(Reason::NothingWaiting { running: facts.running() })
    }
}

pub(super) fn steps(rule: &Steps, inputs: Inputs, last: &mut Option<Step>) -> Demand {
    let facts = inputs.facts;
    let waiting = facts.load.waiting;
    if waiting.is_zero() {
        return no_step(facts).because(Reason::NothingWaiting { running: facts.running() });
    }
    if facts.observation.step_policy.is_active(facts.now) {
        return no_step(facts).because(Reason::AlarmsGrow { waiting });
    }
    // Ticks come a little early or late. Without slack a one-minute cooldown would often take two one-minute ticks.
    let slack = (rule.cooldown.0 / 12).min(facts.pool.interval / 2);
    if let Some(demand) = cooling_down(*last, rule.cooldown.0 - slack, inputs) {
        return demand;
    }
    let add = Workers(rule.steps.reached(waiting.0).map_or(0, |(_, add)| add));
    let demand = if add.any() { take_step(last, facts, add) } else { no_step(facts) };
    demand.because(Reason::Step { waiting, add })
}

pub(super) fn add_remove(rule: &AddRemove, inputs: Inputs, last: &mut Option<Step>) -> Demand {
    let facts = inputs.facts;
    if let Some(demand) = cooling_down(*last, facts.pool.interval / 2, inputs) {
        return demand;
    }
    let waiting = facts.load.waiting;
    let length = u64::from(rule.length);
    let capacity = facts.capacity();
    let reason = |change| Reason::Length { waiting, length: rule.length, change };
    // The last change must show in the queue before the next is made.
    let is_arriving = !facts.members.is_empty() && facts.census.ready < capacity;
    if waiting > Jobs(length) && !is_arriving {
        take_step(last, facts, Workers::ONE).because(reason(1))
    } else if waiting <= Jobs(length * WELL_UNDER_TENTHS / 10) {
        Demand::keeping(facts.slots.of(capacity - Workers::ONE)).because(reason(-1))
    } else {
        Demand::keeping(facts.slots.of(capacity)).because(reason(0))
    }
}
