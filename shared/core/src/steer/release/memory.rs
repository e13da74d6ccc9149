//! What the release remembers from one tick to the next.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::clock::SizeAt;
use crate::model::clock::{no_later_than, true_for};
use crate::model::time::{HOUR, apart, since};
use crate::model::{Owner, Workers, is_default};
use crate::observe::Facts;

/// Growth from outside this soon after a release undoes it. So many times in an hour, it is another scaler's doing.
const UNDONE_WITHIN: Duration = Duration::from_secs(600);
const CONTESTED_AT: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReleaseMemory {
    pub shrunk_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) replaced_at: Option<Timestamp>,
    pub(super) surplus_since: Option<Timestamp>,
    /// The capacities that were needed within `idle_time`, highest first.
    #[serde(skip_serializing_if = "is_default")]
    needs: Vec<SizeAt>,
    /// A moving average of the running jobs that no agent reports.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unexplained: f32,
    /// Since when the fleet has had more workers than it desires.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) excess_since: Option<Timestamp>,
    /// That is because somebody lowered the desired size.
    #[serde(skip_serializing_if = "is_default")]
    pub was_lowered: bool,
    /// The ticks that have cancelled a drain since the last release.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) recalls: u32,
    /// The last resize of a fleet that picks its victims, with all its agents drained.
    #[serde(skip_serializing_if = "is_default")]
    pub shrinking: Option<SizeAt>,
    /// When something else undid a release, in the last hour.
    #[serde(skip_serializing_if = "is_default")]
    undone_at: Vec<Timestamp>,
}

impl ReleaseMemory {
    pub fn begin_tick(&mut self, now: Timestamp) {
        for stored in [&mut self.shrunk_at, &mut self.replaced_at, &mut self.surplus_since, &mut self.excess_since] {
            no_later_than(stored, now);
        }
        for need in &mut self.needs {
            need.at = need.at.min(now);
        }
        self.undone_at.retain(|&at| apart(at, now) < HOUR);
    }

    /// Somebody else has changed the desired size.
    pub fn notice_outside_change(&mut self, facts: &Facts, from: Workers, to: Workers) {
        let follows_release = self.shrunk_at.is_some_and(|at| since(at, facts.now) < UNDONE_WITHIN);
        if to < from {
            self.was_lowered = true;
            // The rise before may have been a stale reading, which has now caught up.
            self.undone_at.pop();
        } else if follows_release && facts.fleet.owner == Owner::Unmarkable {
            self.undone_at.push(facts.now);
        }
    }

    /// Whether another scaler seems to steer a fleet that cannot bear an owner's mark.
    pub(super) fn is_contested(&self) -> bool {
        self.undone_at.len() >= CONTESTED_AT
    }

    /// How much of `capacity` has been surplus for all of `idle_time`, or else how long until some has.
    pub(super) fn surplus_older_than(
        &mut self,
        idle_time: Duration,
        capacity: Workers,
        keep: Workers,
        now: Timestamp,
    ) -> Result<Workers, Duration> {
        let lasted = true_for(&mut self.surplus_since, capacity > keep, now).unwrap_or_default();
        if idle_time.is_zero() {
            return Ok(capacity - keep);
        }
        self.needs.retain(|need| need.size > keep && since(need.at, now) < idle_time);
        self.needs.push(SizeAt { at: now, size: keep });
        let highest = self.needs[0];
        if lasted < idle_time {
            Err(idle_time - lasted)
        } else if capacity <= highest.size {
            Err(idle_time.saturating_sub(since(highest.at, now)))
        } else {
            Ok(capacity - highest.size)
        }
    }
}
