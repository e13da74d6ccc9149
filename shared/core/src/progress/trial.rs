//! Finds workers that are dead although their fleet lists them, by trying one more.
//!
//! Without agents that count jobs, a dead worker looks like an idle one, and a rule that is content with it would leave
//! its jobs waiting for ever.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::load::workers_for;
use crate::situation::Situation;
use crate::spec::Rule;
use crate::time::since;

/// How long nothing may run beside waiting jobs, under a rule that names no such time.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trial {
    /// Since when jobs have waited, and nothing has shown that any worker is alive.
    still_since: Option<Timestamp>,
    /// The capacity when one more worker was asked for.
    suspects: Option<u32>,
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
    pub fn observe(&mut self, situation: &Situation, any_started: bool) {
        let &Situation { fleet, load, now, boot_time, .. } = situation;
        let is_running = situation.running() > 0;
        self.weigh(situation);
        // Where only a live worker gives an abandoned job back, a running one is no sign of life.
        if any_started || (is_running && !load.needs_worker) || situation.in_service() == 0 {
            self.still_since = None;
            return;
        }
        let still_since = *self.still_since.insert(self.still_since.map_or(now, |at| at.min(now)));
        let can_tell = situation.is_complete() && situation.sees_running() && load.usable.is_none();
        // One trial is enough, unless it found a worker that worked and has since stopped.
        let is_new = self.suspects.is_none() || (self.outcome == Outcome::Dead && !is_running);
        let has_waited = patience(&situation.pool.rule).is_some_and(|patience| since(still_since, now) >= patience);
        if can_tell && is_new && has_waited && !situation.agents_count_jobs() {
            let mut launches = fleet.workers.iter().filter_map(|worker| worker.launched);
            if !launches.any(|launched| launched <= now && since(launched, now) < boot_time) {
                self.suspects = Some(situation.capacity().max(situation.in_service()));
                self.outcome = if is_running { Outcome::Unknown } else { Outcome::Pending };
            }
        }
    }

    /// For each reading at which none waits.
    pub fn pause(&mut self, situation: &Situation) {
        self.weigh(situation);
        self.still_since = None;
    }

    fn weigh(&mut self, situation: &Situation) {
        if situation.running() > 0 && self.outcome != Outcome::Unknown {
            self.outcome = Outcome::Dead;
            // Suspects that have gone, or are at work after all, are cleared.
            let at_work = workers_for(situation.running(), situation.load.slots);
            self.suspects = self.suspects.min(Some(situation.in_service().saturating_sub(at_work)));
        }
    }

    /// The size to have for as long as nothing moves.
    pub fn size(&self) -> Option<u32> {
        self.still_since.and(self.suspects).map(|suspects| suspects + 1)
    }

    pub fn has_suspects(&self) -> bool {
        self.outcome != Outcome::Unknown && self.suspects > Some(0)
    }

    pub fn dead_workers(&self) -> u32 {
        self.suspects.filter(|_| self.outcome == Outcome::Dead).unwrap_or(0)
    }
}

fn patience(rule: &Rule) -> Option<Duration> {
    match rule {
        Rule::QueueSize(rule) => rule.max_wait.0.map(|max_wait| max_wait.0),
        Rule::ItemAge(rule) => Some(PATIENCE + rule.max_age.0 + rule.calm_time.0),
        Rule::WaitTarget(rule) => Some(PATIENCE.max(rule.wait.0)),
        Rule::Steps(_) | Rule::Ratios(_) | Rule::AddRemove(_) => Some(PATIENCE),
    }
}
