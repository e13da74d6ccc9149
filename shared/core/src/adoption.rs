//! Takes charge of a fleet's protection and settings, and remembers how to hand them back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::situation::Situation;
use crate::spec::WorkerMode;
use crate::{Action, Control, FleetReading, Owner, Worker, WorkerId, WorkerState};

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

    fn undo(&self, fleet: &FleetReading) -> Vec<Action> {
        let mut actions = Vec::new();
        if !self.by_default && fleet.controls.as_ref().is_some_and(|controls| controls.protects_new) {
            actions.push(Action::Configure { control: Control::ProtectNew(false) });
        }
        let ours =
            |worker: &Worker| worker.protected == Some(true) && self.by_default == self.exceptions.contains(&worker.id);
        actions.extend(protect(fleet, false, ours));
        actions
    }
}

impl Adoption {
    /// Whether the user protected this worker by hand, so that it is not ours to release.
    pub(crate) fn is_pinned(&self, worker: &Worker) -> bool {
        self.protection.as_ref().is_some_and(|was| !was.by_default && was.exceptions.contains(&worker.id))
    }
}

/// The changes that keep the fleet from ending a worker by itself. They are checked on every tick.
pub(crate) fn keep_up(situation: &Situation, adoption: &mut Option<Adoption>, actions: &mut Vec<Action>) {
    let (pool, fleet) = (situation.pool, situation.fleet);
    let adoption = adoption.get_or_insert_with(|| Adoption {
        rebalancing_was_suspended: fleet.controls.as_ref().is_some_and(|controls| controls.rebalancing_suspended),
        protection: None,
    });
    let protects = pool.workers != WorkerMode::SelfProtecting;
    if fleet.owner == Owner::Nobody {
        actions.push(Action::Configure { control: Control::Owner(Some(situation.observation.owner.to_string())) });
    }
    if let Some(controls) = &fleet.controls {
        // Deleting the hook would let go of the workers that it holds.
        let needs_hook = pool.has_agents() || (controls.drain_hook && situation.census.leaving > 0);
        let wanted = [
            (!controls.rebalancing_suspended).then_some(Control::SuspendRebalancing(true)),
            (protects && !controls.protects_new).then_some(Control::ProtectNew(true)),
            (controls.drain_hook != needs_hook).then_some(Control::DrainHook(needs_hook)),
        ];
        actions.extend(wanted.into_iter().flatten().map(|control| Action::Configure { control }));
    }
    if !protects {
        // The pool used to protect. Which workers now protect themselves cannot be told, so all keep what they have.
        if let Some(was) = adoption.protection.take() {
            actions.extend(was.undo(fleet).into_iter().filter(|action| matches!(action, Action::Configure { .. })));
        }
        return;
    }
    let was = adoption.protection.get_or_insert_with(|| Protection::found_in(fleet));
    if !was.exceptions.is_empty() {
        // Taking a hand-set protection off hands the worker over.
        let remains = |worker: &&Worker| {
            was.exceptions.contains(&worker.id) && (was.by_default || worker.protected == Some(true))
        };
        was.exceptions = fleet.workers.iter().filter(remains).map(|worker| worker.id.clone()).collect();
    }
    if situation.census.unprotected > 0 {
        actions.extend(protect(fleet, true, |worker| {
            worker.state == WorkerState::InService && worker.protected == Some(false)
        }));
    }
}

/// The actions that hand the fleet back. The owner tag goes last, so that an interrupted undo can be repeated.
pub fn undo(adoption: Option<&Adoption>, fleet: &FleetReading, owner: &str) -> Vec<Action> {
    let controls = fleet.controls.clone().unwrap_or_default();
    if fleet.other_owner(owner).is_some() {
        return Vec::new();
    }
    let protection = adoption.and_then(|adoption| adoption.protection.as_ref());
    let mut actions = protection.map(|was| was.undo(fleet)).unwrap_or_default();
    let we_suspended = adoption.is_some_and(|adoption| !adoption.rebalancing_was_suspended);
    let rest = [
        (we_suspended && controls.rebalancing_suspended).then_some(Control::SuspendRebalancing(false)),
        controls.drain_hook.then_some(Control::DrainHook(false)),
        fleet.owner.name().map(|_| Control::Owner(None)),
    ];
    actions.extend(rest.into_iter().flatten().map(|control| Action::Configure { control }));
    actions
}

fn protect(fleet: &FleetReading, on: bool, chosen: impl Fn(&Worker) -> bool) -> Option<Action> {
    let chosen = fleet.workers.iter().filter(|worker| worker.is_live() && chosen(worker));
    let workers: Vec<WorkerId> = chosen.map(|worker| worker.id.clone()).collect();
    (!workers.is_empty()).then_some(Action::Protect { workers, on })
}
