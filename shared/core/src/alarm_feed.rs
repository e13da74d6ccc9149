//! What the publisher feeds the alarm whose step policies grow an Auto Scaling group.
//!
//! Step policies know nothing of a pool, so the metric that they watch is the answer itself: workers to add.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Pool, Rule};
use crate::rules::Step;
use crate::time::since;
use crate::{Memory, Observation, Summary, decide};

/// A scaler or a publisher that has not succeeded for this long is taken to be dead.
pub const STALE_AFTER: Duration = Duration::from_secs(180);

/// The publisher's own memory, which it needs when the scaler's has stopped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedMemory {
    /// Set by the publisher once the metric is published.
    pub fed_at: Option<Timestamp>,
    waiting_since: Option<Timestamp>,
    step: Option<Step>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Feed {
    /// Never past the pool's max. Zero when it is not the alarm's turn, or the pool is paused, closed or in a dry run.
    pub workers_to_add: u32,
    pub summary: Summary,
    pub memory: FeedMemory,
}

/// `scaler` and `heartbeat` are what the scaler last stored.
pub fn feed(
    pool: &Pool,
    observation: &Observation,
    scaler: Memory,
    heartbeat: Option<Timestamp>,
    own: &FeedMemory,
    now: Timestamp,
) -> Feed {
    let its_turn = matches!(pool.rule, Rule::Steps(_)) || heartbeat.is_none_or(|at| since(at, now) > STALE_AFTER);
    let step = if its_turn { own.step.or(scaler.step) } else { scaler.step };
    let memory = Memory { waiting_since: own.waiting_since, step, ..scaler };
    let plan = decide(pool, &Observation { alarm_fed_at: None, ..observation.clone() }, memory, now);

    let paused = observation.pause.is_some_and(|pause| pause.holds_at(now));
    let growth = plan.resize_to().zip(plan.summary.desired).map_or(0, |(to, from)| to.saturating_sub(from));
    Feed {
        workers_to_add: if its_turn && !paused && !pool.dry_run { growth } else { 0 },
        summary: plan.summary,
        memory: FeedMemory {
            fed_at: own.fed_at,
            waiting_since: plan.memory.waiting_since,
            step: plan.memory.step.filter(|_| its_turn),
        },
    }
}

/// Whether the alarm's step policies are the ones to apply the steps rule.
pub(crate) fn alarms_grow(observation: &Observation, now: Timestamp) -> bool {
    observation.alarm_fed_at.is_some_and(|at| since(at, now) <= STALE_AFTER)
}
