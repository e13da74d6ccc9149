//! What a pool remembers from one tick to the next.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::adoption::Adoption;
use crate::clock::{Steps, no_later_than};
use crate::doubt::Doubts;
use crate::liveness::Liveness;
use crate::release::ReleaseMemory;
use crate::rules::{Step, queue_size, wait_target};
use crate::spec::{Pool, Rule};
use crate::time::apart;
use crate::unheld::Unheld;
use crate::{Action, Worker, boot, progress};

/// How long a fleet is asked for no more than the largest size that it took.
const REFUSAL_BELIEVED: Duration = Duration::from_secs(300);

/// It is stored before the plan's actions are taken, so it describes intentions: a crash cannot repeat a step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub last_tick: Option<Timestamp>,
    /// How the fleet was before Headcount changed it.
    pub adoption: Option<Adoption>,
    pub boot: boot::BootTime,
    /// Since when the queues have shown waiting jobs at every reading.
    pub(crate) waiting_since: Option<Timestamp>,
    /// The last step of a rule that adds to the present size.
    pub(crate) step: Option<Step>,
    /// The desired size that the last plan left, to notice a change from outside.
    pub(crate) expected_size: Option<u32>,
    /// How many workers were outside every node group in demand before any was launched to try its luck.
    pub(crate) outsiders: Option<u32>,
    /// When the pool first expected agents. A worker from before then has the boot deadline to report.
    pub(crate) agents_since: Option<Timestamp>,
    pub(crate) release: ReleaseMemory,
    pub(crate) progress: progress::Progress,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) wait_target: wait_target::Learned,
    /// Whoever takes the plan's actions adds those that get no answer.
    #[serde(skip_serializing_if = "is_default")]
    pub doubts: Doubts,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) clock_steps: Steps,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) liveness: Liveness,
    /// Some of its agents are guards, which cannot count jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) guarded: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unheld: Option<Unheld>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) queue_size: Option<queue_size::Waits>,
    /// When the fleet last refused to grow, and the largest size that it took.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) largest_taken: Option<(Timestamp, u32)>,
}

/// Writes are billed by size, so what says nothing is left out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Memory {
    /// Lets time pass, and returns that of the tick before. No stored time in the future is believed.
    pub(crate) fn begin_tick(&mut self, pool: &Pool, now: Timestamp) -> Option<Timestamp> {
        let last_tick = self.last_tick.replace(now);
        self.clock_steps.observe(last_tick, now, pool.interval);
        self.doubts.expire(self.clock_steps, now);
        no_later_than(&mut self.waiting_since, now);
        no_later_than(&mut self.agents_since, now);
        if let Some(step) = &mut self.step {
            step.at = step.at.min(now);
        }
        last_tick.map(|at| at.min(now))
    }

    /// Whether the worker's agent has reported, and has then not been heard from for three minutes.
    pub fn is_silent(&self, worker: &Worker, now: Timestamp) -> bool {
        self.liveness.is_silent(worker, now)
    }

    /// Whether a call to end the worker may yet take effect.
    #[inline]
    pub(crate) fn is_unsettled(&self, worker: &Worker, now: Timestamp) -> bool {
        let commit = worker.agent.drain.filter(|drain| drain.is_committed());
        let may_land = commit.is_some_and(|drain| self.clock_steps.may_land(drain.at, now));
        (may_land || self.release.was_sent(&worker.id)) && !self.release.has_come_back(worker)
    }

    /// The size past which the fleet has lately refused to grow.
    pub(crate) fn refused_above(&self, now: Timestamp) -> Option<u32> {
        self.largest_taken.filter(|&(at, _)| apart(at, now) < REFUSAL_BELIEVED).map(|(_, size)| size)
    }

    /// Whether the rule has a use for the queues' own rates and ages just now. They cost money to read.
    pub fn wants_rates(&self, pool: &Pool, now: Timestamp) -> bool {
        match &pool.rule {
            _ if self.progress.is_unsure() && (self.guarded || !pool.has_agents()) => true,
            Rule::QueueSize(rule) => self.queue_size.as_ref().is_some_and(|waits| waits.may_be_overdue(rule, now)),
            Rule::WaitTarget(_) => self.guarded,
            _ => false,
        }
    }

    /// Notes that an action of the last plan has taken effect.
    pub fn done(&mut self, action: &Action) {
        if let Action::Release { worker, .. } = action {
            self.release.has_ended(worker);
        }
    }

    /// Notes that the fleet refused to grow past this size.
    pub fn refused_to_grow(&mut self, size: u32, now: Timestamp) {
        self.largest_taken = Some((now, size));
    }

    /// Whether the fleet has refused to grow past this size before.
    pub fn has_stopped_at(&self, size: u32) -> bool {
        self.largest_taken.is_some_and(|(_, largest)| largest == size)
    }

    /// Notes that an action of the last plan failed or was not tried.
    pub fn not_done(&mut self, action: &Action, may_have_taken_effect: bool) {
        if matches!(action, Action::Resize { .. } | Action::Release { .. }) {
            self.expected_size = None;
        }
        if action.shrinks() && !may_have_taken_effect {
            self.release.not_done(action);
        }
        if action.shrinks() && may_have_taken_effect {
            self.release.may_have_lowered();
        }
    }

    /// Notes that a job was seen after the decision was made.
    pub fn saw_work(&mut self) {
        self.release.quiet = None;
    }
}
