//! Finds workers that are dead although their fleet lists them, by trying one more.
//!
//! Without agents that count jobs, a dead worker looks like an idle one, and a rule that is content with it would leave
//! its jobs waiting for ever.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Workers;
use crate::model::clock::true_for;
use crate::model::time::since;
use crate::observe::Facts;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trial {
    /// Since when jobs have waited, and nothing has shown that any worker is alive.
    still_since: Option<Timestamp>,
    /// The capacity when one more worker was asked for.
    suspects: Option<Workers>,
    outcome: Outcome,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    /// The suspects may be at work: their jobs are counted as running, or nothing is.
    #[default]
    Unknown,
    /// They ran nothing, and no new worker has either.
    Pending,
    /// They ran nothing, and a job has run since.
    Dead,
}

impl Trial {
    /// For each reading at which jobs wait.
    pub fn observe(&mut self, facts: &Facts, boot_time: Duration, any_started: bool) {
        let Facts { fleet, load, now, .. } = facts;
        self.update_outcome(facts);
        let is_running = facts.running().any();
        // Where only a live worker gives an abandoned job back, a running one is no sign of life.
        let shows_life = any_started || (is_running && !load.needs_worker);
        let is_still = !shows_life && facts.in_service().any();
        let Some(still_for) = true_for(&mut self.still_since, is_still, *now) else { return };

        let can_tell = facts.is_complete() && facts.sees_running() && load.usable.is_none();
        // One trial is enough, unless it found a worker that worked and has since stopped.
        let is_new = self.suspects.is_none() || (self.outcome == Outcome::Dead && !is_running);
        let is_due = facts.rule.patience.is_some_and(|patience| still_for >= patience);
        let is_young = |launched: Timestamp| launched <= *now && since(launched, *now) < boot_time;
        let any_is_young = || fleet.workers.iter().filter_map(|worker| worker.launched).any(is_young);
        if can_tell && is_new && is_due && !facts.job_signal.is_reported() && !any_is_young() {
            self.suspects = Some(facts.capacity().max(facts.in_service()));
            self.outcome = if is_running { Outcome::Unknown } else { Outcome::Pending };
        }
    }

    /// For each reading at which none waits.
    pub fn pause(&mut self, facts: &Facts) {
        self.update_outcome(facts);
        self.still_since = None;
    }

    fn update_outcome(&mut self, facts: &Facts) {
        if facts.running().any() && self.outcome != Outcome::Unknown {
            self.outcome = Outcome::Dead;
            // Suspects that have gone, or are at work after all, are cleared.
            let not_at_work = facts.in_service() - facts.workers_for(facts.running());
            self.suspects = self.suspects.map(|suspects| suspects.min(not_at_work));
        }
    }

    /// The size to have for as long as nothing moves. It is zero if there is no trial.
    pub fn size(&self) -> Workers {
        self.still_since.and(self.suspects).map_or(Workers::ZERO, |suspects| suspects + Workers::ONE)
    }

    pub fn has_suspects(&self) -> bool {
        self.outcome != Outcome::Unknown && self.suspects.is_some_and(Workers::any)
    }

    pub fn dead_workers(&self) -> Workers {
        self.suspects.filter(|_| self.outcome == Outcome::Dead).unwrap_or_default()
    }
}
