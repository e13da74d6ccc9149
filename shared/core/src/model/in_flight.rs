//! Calls that have been sent and may still take effect.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::action::Action;
use super::clock::{Jump, may_land};
use super::observation::{FleetReading, Victims, Worker, WorkerId};
use super::time::apart;
use super::units::Workers;

/// The most releases that are followed to their end, so that the state fits in one item.
const MOST_LIVES: usize = 500;
/// Once a reading has lacked a worker this long after its release, no later one lists it.
const STALEST_READING: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InFlight {
    /// Whoever takes a plan's actions adds those that get no answer.
    pub unanswered: Unanswered,
    /// Workers without an agent whose release was lately asked for, and which a stale reading may still list.
    sent: BTreeMap<WorkerId, Timestamp>,
    /// Workers with an agent that were lately released, to tell each from a new worker with its id.
    lives: BTreeMap<WorkerId, Life>,
    jump: Option<Jump>,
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

/// Calls that could undo later ones if they landed late.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unanswered {
    /// A resize that lands after the fleet has grown past its size ends workers that may be busy.
    pub(crate) sizes: Option<Sizes>,
    /// A grant under a cluster cap hands out slots that may since have been promised to another agent.
    pub(crate) grant_sent: Option<Timestamp>,
}

/// The range of sizes that unanswered calls may yet set.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sizes {
    sent: Timestamp,
    pub lowest: Workers,
    pub highest: Workers,
}

impl Unanswered {
    /// Notes that this action on this fleet was sent, or is about to be, and has no answer.
    pub fn add(&mut self, action: &Action, fleet: &FleetReading, now: Timestamp) {
        match action {
            Action::Resize { to, .. } => self.add_size(Workers(*to), now),
            // Such a fleet releases its last worker by being resized.
            Action::Release { shrink: true, .. } if fleet.victims == Victims::Last => {
                self.add_size(Workers(fleet.desired) - Workers::ONE, now);
            }
            Action::Grant { grant: Some(grant), .. } if grant.lanes.iter().any(|lane| lane.reserved.is_some()) => {
                self.grant_sent = Some(now);
            }
            _ => {}
        }
    }

    /// Notes that a call which sets this size has no answer.
    pub fn add_size(&mut self, size: Workers, now: Timestamp) {
        let lowest = self.sizes.map_or(size, |sizes| sizes.lowest.min(size));
        let highest = self.sizes.map_or(size, |sizes| sizes.highest.max(size));
        self.sizes = Some(Sizes { sent: now, lowest, highest });
    }
}

impl InFlight {
    /// Forgets the calls that can no longer land. `new_jump` is the clock's since the last tick, if it made one.
    pub(crate) fn expire(&mut self, new_jump: Option<Jump>, now: Timestamp) {
        let jump = new_jump.or(self.jump).filter(|jump| !jump.is_over(now));
        self.jump = jump;
        self.unanswered.sizes.take_if(|sizes| !may_land(sizes.sent, jump, now));
        self.unanswered.grant_sent.take_if(|sent| !may_land(*sent, jump, now));
        self.sent.retain(|_, sent| may_land(*sent, jump, now));
        self.lives.retain(|_, life| may_land(life.released, jump, now));
    }

    pub(crate) fn may_land(&self, sent: Timestamp, now: Timestamp) -> bool {
        may_land(sent, self.jump, now)
    }

    /// Notes which of the workers that were released have left the fleet.
    pub(crate) fn observe_departures(&mut self, fleet: &FleetReading, now: Timestamp) {
        if self.lives.is_empty() && self.sent.is_empty() {
            return;
        }
        let listed: HashSet<&WorkerId> = fleet.workers.iter().map(|worker| &worker.id).collect();
        self.sent.retain(|id, sent| listed.contains(id) || apart(*sent, now) < STALEST_READING);
        for (id, life) in self.lives.iter_mut().filter(|(_, life)| life.has_ended) {
            life.has_left |= !listed.contains(id);
        }
    }

    /// Whether a call to end the worker may yet take effect.
    #[inline]
    pub(crate) fn may_end(&self, worker: &Worker, now: Timestamp) -> bool {
        let is_committed = worker.agent.drain.is_some_and(|drain| drain.is_committed() && self.may_land(drain.at, now));
        (is_committed || self.sent.contains_key(&worker.id)) && !self.has_come_back(worker)
    }

    /// Whether this is a new worker with the id of one that we ended.
    fn has_come_back(&self, worker: &Worker) -> bool {
        let is_over = |life: &Life| life.has_ended && (life.has_left || life.launched != worker.launched);
        self.lives.get(&worker.id).is_some_and(is_over)
    }

    /// Notes the release of a worker that has no record to say so.
    pub(crate) fn release_unrecorded(&mut self, worker: &Worker, now: Timestamp) {
        self.lives.remove(&worker.id);
        self.sent.insert(worker.id.clone(), now);
    }

    /// Notes the release of a worker whose record will say so, and whose id a later worker may have.
    pub(crate) fn release_recorded(&mut self, worker: &Worker, now: Timestamp) {
        self.lives.remove(&worker.id);
        if self.lives.len() < MOST_LIVES {
            let life = Life { released: now, launched: worker.launched, has_ended: false, has_left: false };
            self.lives.insert(worker.id.clone(), life);
        }
    }

    pub(crate) fn release_succeeded(&mut self, worker: &WorkerId) {
        if let Some(life) = self.lives.get_mut(worker) {
            life.has_ended = true;
        }
    }

    /// The call certainly had no effect, so it may be tried again at once.
    pub(crate) fn release_failed(&mut self, worker: &WorkerId) {
        self.sent.remove(worker);
    }

    pub(crate) fn has_unrecorded_releases(&self) -> bool {
        !self.sent.is_empty()
    }
}
