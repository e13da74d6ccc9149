//! Finds workers that are dead although their fleet lists them, by trying one more.
//!
//! Without agents that count jobs, a dead worker looks like an idle one, and a rule that is content with it would leave
//! its jobs waiting for ever.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Rule;
use crate::situation::Situation;
use crate::time::since;

/// How long nothing may run beside waiting jobs, under a rule that names no such time.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trial {
    /// Since when jobs have waited, and none has started or run.
    idle_since: Option<Timestamp>,
    /// The capacity that was running nothing when one more worker was asked for.
    suspects: Option<u32>,
    /// A job has run since then.
    is_proven: bool,
}

impl Trial {
    /// For each reading at which jobs wait.
    pub fn observe(&mut self, situation: &Situation, any_started: bool) {
        let &Situation { fleet, load, now, boot_time, .. } = situation;
        if situation.running() > 0 || any_started || situation.in_service() == 0 {
            self.idle_since = None;
            self.is_proven |= self.suspects.is_some() && situation.running() > 0;
            return;
        }
        let idle_since = *self.idle_since.insert(self.idle_since.map_or(now, |at| at.min(now)));
        let can_tell = situation.is_complete() && situation.sees_running() && load.usable.is_none();
        // One trial is enough, unless it found a worker that worked and has since stopped.
        let is_needed = !situation.agents_count_jobs() && (self.suspects.is_none() || self.is_proven);
        let has_waited = patience(&situation.pool.rule).is_some_and(|patience| since(idle_since, now) >= patience);
        if can_tell && is_needed && has_waited {
            let mut launches = fleet.workers.iter().filter_map(|worker| worker.launched);
            if !launches.any(|launched| launched <= now && since(launched, now) < boot_time) {
                self.suspects = Some(situation.capacity());
                self.is_proven = false;
            }
        }
    }

    pub fn size(&self) -> Option<u32> {
        self.suspects.map(|suspects| suspects + 1)
    }

    pub fn dead_workers(&self) -> u32 {
        self.suspects.filter(|_| self.is_proven).unwrap_or(0)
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
