//! What a pool remembers from one tick to the next.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::adoption::Adoption;
use crate::release::ReleaseMemory;
use crate::rules::{Step, wait_target};
use crate::{Action, boot, progress};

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
    pub(crate) wait_target: wait_target::Learned,
}

impl Memory {
    /// Notes that an action of the last plan failed or was not tried.
    pub fn not_done(&mut self, action: &Action, may_have_taken_effect: bool) {
        if matches!(action, Action::Resize { .. } | Action::Release { .. }) {
            self.expected_size = None;
        }
        if action.shrinks() && !may_have_taken_effect {
            self.release.not_done(action);
        }
    }

    /// Notes that a job was seen after the decision was made.
    pub fn saw_work(&mut self) {
        self.release.quiet = None;
    }

    /// The desired size that the last plan left.
    pub fn expected_size(&self) -> Option<u32> {
        self.expected_size
    }
}
