//! Takes charge of a fleet's protection and settings, and remembers how to hand them back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{Action, Control, FleetReading, Owner, Worker, WorkerId, WorkerState};
use crate::observe::{Facts, IdleProof};

/// How the fleet was before Headcount changed it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adoption {
    rebalancing_was_suspended: bool,
    /// `None` while Headcount leaves protection to the workers.
    protection: Option<Protection>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Protection {
    /// Whether the fleet protected new workers by itself.
    by_default: bool,
    /// The workers that somebody had set otherwise.
    exceptions: BTreeSet<WorkerId>,
}

impl Protection {
    fn found_in(fleet: &FleetReading) -> Self {
        let by_default = fleet.controls.as_ref().is_some_and(|controls| controls.protects_new);
        // Without a default to differ from, as with ECS's expiring protection, nothing shows that it was set by hand.
        let differs = |worker: &&Worker| {
            fleet.controls.is_some() && worker.state == WorkerState::InService && worker.protected == Some(!by_default)
        };
        Self { by_default, exceptions: fleet.workers.iter().filter(differs).map(|worker| worker.id.clone()).collect() }
    }

    /// Whether this worker would be protected without Headcount.
    fn covered(&self, worker: &Worker) -> bool {
        self.by_default != self.exceptions.contains(&worker.id)
    }

    /// Forgets workers that have gone. Taking a hand-set protection off also hands that worker over.
    fn forget_lapsed(&mut self, fleet: &FleetReading) {
        if self.exceptions.is_empty() {
            return;
        }
        let remains = |worker: &&Worker| {
            self.exceptions.contains(&worker.id) && (self.by_default || worker.protected == Some(true))
        };
        self.exceptions = fleet.workers.iter().filter(remains).map(|worker| worker.id.clone()).collect();
    }

    fn restore_default(&self, fleet: &FleetReading) -> Option<Action> {
        let protects_new = fleet.controls.as_ref().is_some_and(|controls| controls.protects_new);
        (protects_new && !self.by_default).then(|| configure(Control::ProtectNew(false)))
    }
}

/// The changes that keep the fleet from ending a worker by itself. They are checked on every tick.
pub(super) fn keep_up(facts: &Facts, adoption: &mut Option<Adoption>) -> Vec<Action> {
    let Facts { fleet, census, .. } = facts;
    let adoption = adoption.get_or_insert_with(|| Adoption {
        rebalancing_was_suspended: fleet.controls.as_ref().is_some_and(|controls| controls.rebalancing_suspended),
        protection: None,
    });
    let we_protect = facts.idle_proof != IdleProof::SelfProtected;
    let mut actions = Vec::new();
    if fleet.owner == Owner::Nobody {
        actions.push(configure(Control::Owner(Some(facts.observation.owner.to_string()))));
    }
    if let Some(controls) = &fleet.controls {
        if !controls.rebalancing_suspended {
            actions.push(configure(Control::SuspendRebalancing(true)));
        }
        if we_protect && !controls.protects_new {
            actions.push(configure(Control::ProtectNew(true)));
        }
        // Deleting the hook would let go of the workers that it holds.
        let needs_hook = facts.pool.has_reports() || (controls.drain_hook && census.leaving.any());
        if controls.drain_hook != needs_hook {
            actions.push(configure(Control::DrainHook(needs_hook)));
        }
    }
    if we_protect {
        adoption.protection.get_or_insert_with(|| Protection::found_in(fleet)).forget_lapsed(fleet);
        if census.unprotected.any() {
            let is_open = |worker: &Worker| worker.state == WorkerState::InService && worker.protected == Some(false);
            actions.extend(protect(fleet, true, is_open));
        }
    } else if let Some(was) = adoption.protection.take() {
        // The pool used to protect. Which workers now protect themselves cannot be told, so all keep what they have.
        actions.extend(was.restore_default(fleet));
    }
    actions
}

impl Adoption {
    /// The actions that put back the protection and the rebalancing.
    pub(crate) fn undo(&self, fleet: &FleetReading) -> Vec<Action> {
        let mut actions = Vec::new();
        if let Some(was) = &self.protection {
            actions.extend(was.restore_default(fleet));
            actions.extend(protect(fleet, false, |worker| worker.protected == Some(true) && !was.covered(worker)));
        }
        let is_suspended = fleet.controls.as_ref().is_some_and(|controls| controls.rebalancing_suspended);
        if is_suspended && !self.rebalancing_was_suspended {
            actions.push(configure(Control::SuspendRebalancing(false)));
        }
        actions
    }

    /// Whether the user protected this worker by hand, so that it is not ours to release.
    pub(super) fn is_pinned(&self, worker: &Worker) -> bool {
        self.protection.as_ref().is_some_and(|was| !was.by_default && was.covered(worker))
    }
}

fn configure(control: Control) -> Action {
    Action::Configure { control }
}

fn protect(fleet: &FleetReading, on: bool, chosen: impl Fn(&Worker) -> bool) -> Option<Action> {
    let chosen = fleet.live_workers().filter(|worker| chosen(worker));
    let workers: Vec<WorkerId> = chosen.map(|worker| worker.id.clone()).collect();
    (!workers.is_empty()).then_some(Action::Protect { workers, on })
}
