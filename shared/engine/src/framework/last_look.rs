//! Asks the processes once more just before their workers are ended, as one may have been restarted since the reading.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use headcount_core::spec::Pool;
use headcount_core::{Action, Failure, FleetReading, Proof, WorkerId};
use headcount_store::timed;
use tokio::time::sleep;

use super::matching::Matched;
use super::memory::FrameworkMemory;
use super::process::Process;
use super::reports::Sighting;

/// An idle process that exits when it is stopped has done so within this many looks.
const LOOKS_FOR_EXIT: u32 = 20;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

pub(crate) struct LastLook<'a> {
    pub pool: &'a Pool,
    pub sighting: &'a Sighting,
    pub fleet: &'a FleetReading,
    pub memory: &'a FrameworkMemory,
}

impl LastLook<'_> {
    /// For each action, whether it may still be taken.
    pub async fn allows(&self, actions: &[Action]) -> Result<Vec<bool>, Failure> {
        if !actions.iter().any(may_end_a_worker) {
            return Ok(vec![true; actions.len()]);
        }
        let mut matched = self.look().await?;
        if self.sighting.framework.kind().exits_when_stopped() {
            let going: BTreeSet<&WorkerId> = actions.iter().flat_map(|action| self.drained_by(action)).collect();
            matched = self.stop_and_await_exit(&going, matched).await?;
        }
        Ok(actions.iter().map(|action| !may_end_a_worker(action) || self.is_safe(action, &matched)).collect())
    }

    async fn look(&self) -> Result<Matched, Failure> {
        let framework = &self.sighting.framework;
        let roster = timed(framework.roster(&self.pool.queue_names())).await?;
        Ok(Sighting::new(framework.clone(), roster, self.fleet, self.memory).matched)
    }

    /// The worker is then ended at once, before whatever supervises the process has started another.
    async fn stop_and_await_exit(&self, going: &BTreeSet<&WorkerId>, mut matched: Matched) -> Result<Matched, Failure> {
        let processes = going.iter().flat_map(|worker| matched.on(worker));
        let to_stop = processes.filter(|process| process.takes_jobs() && self.memory.stopped.contains_key(&process.id));
        let stops: Vec<_> = to_stop.map(|process| timed(self.sighting.framework.stop(process))).collect();
        if try_join_all(stops).await?.is_empty() {
            return Ok(matched);
        }
        for _ in 0..LOOKS_FOR_EXIT {
            sleep(BETWEEN_LOOKS).await;
            matched = self.look().await?;
            let is_exiting = |process: &Process| process.is_idle() && !process.is_stopped();
            if !going.iter().flat_map(|worker| matched.on(worker)).any(is_exiting) {
                break;
            }
        }
        Ok(matched)
    }

    /// The workers whose drains the action relies on.
    fn drained_by<'w>(&'w self, action: &'w Action) -> Vec<&'w WorkerId> {
        match action {
            Action::Release { worker, proof: Proof::Drained(_), .. }
            | Action::FinishLeave { worker, proof: Proof::Drained(_) } => vec![worker],
            Action::Resize { .. } => self
                .fleet
                .live_workers()
                .filter(|worker| worker.agent.drain.is_some())
                .map(|worker| &worker.id)
                .collect(),
            _ => Vec::new(),
        }
    }

    fn is_safe(&self, action: &Action, matched: &Matched) -> bool {
        let is_drained = |worker: &&WorkerId| {
            let has_just_lost_its_process =
                matched.on(worker).is_empty() && !self.sighting.matched.on(worker).is_empty();
            let stays_drained = |process: &Process| process.is_drained() && !self.memory.may_come_back(process);
            !has_just_lost_its_process && matched.on(worker).iter().all(stays_drained)
        };
        let no_stranger_is_busy = || matched.strangers(&self.pool.queue_names()).all(Process::is_idle);
        let others_allow = match action {
            Action::Release { proof: Proof::Drained(_), .. } | Action::FinishLeave { proof: Proof::Drained(_), .. } => {
                true
            }
            Action::Release { worker, .. } | Action::FinishLeave { worker, .. } => {
                matched.on(worker).iter().all(Process::is_drained) && no_stranger_is_busy()
            }
            _ => matched.by_worker.values().flatten().all(Process::is_idle) && no_stranger_is_busy(),
        };
        others_allow && self.drained_by(action).iter().all(is_drained)
    }
}

fn may_end_a_worker(action: &Action) -> bool {
    matches!(action, Action::Release { .. } | Action::FinishLeave { .. }) || action.needs_quiet()
}
