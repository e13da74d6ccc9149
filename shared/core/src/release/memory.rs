//! What the release remembers from one tick to the next.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::evidence::Quiet;
use crate::clock::{Steps, no_later_than};
use crate::memory::is_default;
use crate::situation::Situation;
use crate::time::{HOUR, apart, since};
use crate::{Action, FleetReading, Owner, Worker, WorkerId};

/// The most releases that are followed to their end, so that the state fits in one item.
const MOST_LIVES: usize = 500;
/// Once a reading has lacked a worker this long after its release, no later one lists it.
const STALEST_READING: Duration = Duration::from_secs(20);
/// Growth from outside this soon after a release undoes it. So many times in an hour, it is another scaler's doing.
const UNDONE_WITHIN: Duration = Duration::from_secs(600);
const CONTESTED_AT: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReleaseMemory {
    pub quiet: Option<Quiet>,
    pub shrunk_at: Option<Timestamp>,
    pub(super) replaced_at: Option<Timestamp>,
    pub(super) surplus_since: Option<Timestamp>,
    /// The capacities that were needed within `idle_time`, each with when it last was, highest first.
    needs: Vec<(Timestamp, u32)>,
    /// Workers without an agent whose release was lately asked for, and which a stale reading may still list.
    sent: BTreeMap<WorkerId, Timestamp>,
    /// A fading mean of the running jobs that no agent reports.
    pub(super) unexplained: f32,
    /// Workers with an agent that were lately released, to tell each from a new worker with its id.
    #[serde(skip_serializing_if = "is_default")]
    lives: BTreeMap<WorkerId, Life>,
    /// Since when the fleet has had more workers than it desires.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) excess_since: Option<Timestamp>,
    /// That is because somebody lowered the desired size.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) was_lowered: bool,
    /// The ticks that have cancelled a drain since the last release.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) recalls: u32,
    /// When a fleet that picks its victims was last resized with all its agents drained, and to what.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) shrinking: Option<(Timestamp, u32)>,
    /// When something else undid a release, in the last hour.
    #[serde(skip_serializing_if = "is_default")]
    undone_at: Vec<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Life {
    released: Timestamp,
    launched: Option<Timestamp>,
    /// The call was answered, so it cannot land on a later life.
    has_ended: bool,
    /// A reading has shown the fleet without it.
    has_left: bool,
}

impl ReleaseMemory {
    pub fn begin_tick(&mut self, quiet: bool, steps: Steps, now: Timestamp) {
        self.quiet = quiet.then(|| Quiet::extend(self.quiet, now));
        for stored in [&mut self.shrunk_at, &mut self.replaced_at, &mut self.surplus_since, &mut self.excess_since] {
            no_later_than(stored, now);
        }
        self.needs.iter_mut().for_each(|(at, _)| *at = now.min(*at));
        self.sent.retain(|_, at| steps.may_land(*at, now));
        self.lives.retain(|_, life| steps.may_land(life.released, now));
        self.undone_at.retain(|&at| apart(at, now) < HOUR);
    }

    /// Notes which of the workers that were released have left the fleet.
    pub fn observe_departures(&mut self, fleet: &FleetReading, now: Timestamp) {
        if self.lives.is_empty() && self.sent.is_empty() {
            return;
        }
        let listed: HashSet<&WorkerId> = fleet.workers.iter().map(|worker| &worker.id).collect();
        self.sent.retain(|id, at| listed.contains(id) || apart(*at, now) < STALEST_READING);
        for (id, life) in self.lives.iter_mut().filter(|(_, life)| life.has_ended) {
            life.has_left |= !listed.contains(id);
        }
    }

    /// Notes that the plan ends this worker. Where it has an agent, its record will say so.
    pub(super) fn releasing(&mut self, worker: &Worker, situation: &Situation) {
        let now = situation.now;
        // An instance that is terminated by name does not go back to a warm pool.
        let may_come_back = !situation.pool.fleet.abilities.has_unique_ids;
        self.lives.remove(&worker.id);
        if !situation.agents {
            self.sent.insert(worker.id.clone(), now);
        } else if may_come_back && self.lives.len() < MOST_LIVES {
            let life = Life { released: now, launched: worker.launched, has_ended: false, has_left: false };
            self.lives.insert(worker.id.clone(), life);
        }
        self.recalls = 0;
    }

    #[inline]
    pub fn was_sent(&self, worker: &WorkerId) -> bool {
        self.sent.contains_key(worker)
    }

    pub fn has_ended(&mut self, worker: &WorkerId) {
        if let Some(life) = self.lives.get_mut(worker) {
            life.has_ended = true;
        }
    }

    /// Whether this is a new worker with the id of one that we ended, whose release is nothing to it.
    pub fn has_come_back(&self, worker: &Worker) -> bool {
        let is_over = |life: &Life| life.has_ended && (life.has_left || life.launched != worker.launched);
        self.lives.get(&worker.id).is_some_and(is_over)
    }

    /// The action certainly had no effect, so it may be tried again at once.
    pub fn not_done(&mut self, action: &Action) {
        match action.worker() {
            Some(worker) => drop(self.sent.remove(worker)),
            None => self.shrinking = None,
        }
        if self.sent.is_empty() {
            self.shrunk_at = None;
        }
    }

    /// A release that broke off may have lowered the size and left its worker running.
    pub fn may_have_lowered(&mut self) {
        self.was_lowered = true;
    }

    /// Somebody else has changed the desired size.
    pub fn notice_outside_change(&mut self, situation: &Situation, from: u32, to: u32) {
        let follows_release = self.shrunk_at.is_some_and(|at| since(at, situation.now) < UNDONE_WITHIN);
        if to < from {
            self.was_lowered = true;
            // The rise before may have been a stale reading, which has now caught up.
            self.undone_at.pop();
        } else if follows_release && situation.fleet.owner == Owner::Unmarkable {
            self.undone_at.push(situation.now);
        }
    }

    /// Whether another scaler seems to steer a fleet that cannot bear an owner's mark.
    pub(super) fn is_contested(&self) -> bool {
        self.undone_at.len() >= CONTESTED_AT
    }

    /// How much of `capacity` has been surplus for all of `idle_time`, or else how long until some has.
    pub(super) fn ripen(
        &mut self,
        capacity: u32,
        keep: u32,
        idle_time: Duration,
        now: Timestamp,
    ) -> Result<u32, Duration> {
        self.surplus_since = (capacity > keep).then(|| self.surplus_since.unwrap_or(now));
        if idle_time.is_zero() {
            return Ok(capacity.saturating_sub(keep));
        }
        self.needs.retain(|&(at, need)| need > keep && since(at, now) < idle_time);
        self.needs.push((now, keep));
        let (needed_at, need) = self.needs[0];
        let lasted = since(self.surplus_since.unwrap_or(now), now);
        match capacity.saturating_sub(need) {
            _ if lasted < idle_time => Err(idle_time - lasted),
            0 => Err(idle_time.saturating_sub(since(needed_at, now))),
            ripe => Ok(ripe),
        }
    }
}
