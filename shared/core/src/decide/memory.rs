//! What a pool remembers from one tick to the next.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::allocate::AllocateMemory;
use crate::demand::DemandMemory;
use crate::estimate::EstimateMemory;
use crate::model::clock::Jump;
use crate::model::spec::Pool;
use crate::model::{Action, InFlight, QueueExtras, RuleTraits, Worker, is_default};
use crate::observe::ObserveMemory;
use crate::steer::SteerMemory;

/// Each stage has its own part, and changes no other.
///
/// It is stored before the plan's actions are taken, so it describes intentions: a crash cannot repeat a step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub last_tick: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub in_flight: InFlight,
    pub observe: ObserveMemory,
    pub estimate: EstimateMemory,
    pub demand: DemandMemory,
    pub allocate: AllocateMemory,
    pub steer: SteerMemory,
}

impl Memory {
    /// Lets time pass, and returns that of the tick before. No stored time in the future is believed.
    pub(super) fn begin_tick(&mut self, pool: &Pool, now: Timestamp) -> Option<Timestamp> {
        let last_tick = self.last_tick.replace(now);
        self.in_flight.expire(last_tick.and_then(|last| Jump::between(last, now, pool.interval)), now);
        self.steer.release.begin_tick(now);
        if let Some(step) = &mut self.demand.step {
            step.at = step.at.min(now);
        }
        last_tick.map(|at| at.min(now))
    }

    /// What the next decision will have a use for, beyond the queues' counts.
    pub fn queue_extras(&self, pool: &Pool, now: Timestamp) -> QueueExtras {
        let rule = RuleTraits::of(&pool.rule);
        let has_guards = self.observe.has_guards;
        let is_in_doubt = self.estimate.needs_queue_figures(rule, pool.has_agents() && !has_guards, now);
        let usual = QueueExtras::for_pool(pool);
        if is_in_doubt || (has_guards && rule.traffic.is_some()) {
            QueueExtras { age: true, rates: true, ..usual }
        } else {
            usual
        }
    }

    /// Whether the worker's agent has reported, and has then not been heard from for three minutes.
    pub fn is_silent(&self, worker: &Worker, now: Timestamp) -> bool {
        self.observe.liveness.is_silent(worker, now)
    }

    /// Notes that an action of the last plan has taken effect.
    pub fn done(&mut self, action: &Action) {
        if let Action::Release { worker, .. } = action {
            self.in_flight.release_succeeded(worker);
        }
    }

    /// Notes that an action of the last plan failed or was not tried.
    pub fn not_done(&mut self, action: &Action, may_have_taken_effect: bool) {
        if matches!(action, Action::Resize { .. } | Action::Release { .. }) {
            self.steer.expected_size = None;
        }
        if !action.shrinks() {
            return;
        }
        let release = &mut self.steer.release;
        if may_have_taken_effect {
            // A release that broke off may have lowered the size and left its worker running.
            release.was_lowered = true;
            return;
        }
        match action.worker() {
            Some(worker) => self.in_flight.release_failed(worker),
            None => release.shrinking = None,
        }
        if !self.in_flight.has_unrecorded_releases() {
            release.shrunk_at = None;
        }
    }

    /// Notes that a job was seen after the decision was made.
    pub fn saw_work(&mut self) {
        self.observe.quiet = None;
    }
}
