//! Takes a plan's actions, with the last checks that stand between a decision and the end of a worker.

use std::mem::discriminant;

use futures::future::join_all;
use headcount_core::{Action, Failure, FailureKind, Proof, WorkerId};
use headcount_protocol::{Drain, Swap};
use headcount_store::{AgentBook, agent_key};
use tokio::time::Instant;

use crate::framework::{LastLook, as_stored};
use crate::grow::grow;
use crate::observe::read_queues;
use crate::{Clock, Connected, Effect, Outcome, QueueExtras, timed};

const STORE_WRITES_AT_ONCE: usize = 32;

pub(crate) struct Actor<'a> {
    pub connected: &'a Connected,
    pub agents: AgentBook,
    pub key_prefix: Option<&'a str>,
    /// For a pool whose framework is asked.
    pub last_look: Option<LastLook<'a>>,
    pub clock: &'a dyn Clock,
    /// No call begins after this, so that none is in flight when the lease ends.
    pub deadline: Instant,
    /// Why nothing more may be taken away in this tick.
    pub no_shrinking: Option<String>,
    /// The last look at the queues found a job.
    pub saw_work: bool,
}

impl Actor<'_> {
    pub async fn take_all(&mut self, actions: Vec<Action>) -> Vec<Outcome> {
        let mut results = Vec::with_capacity(actions.len());
        for alike in actions.chunk_by(are_alike) {
            let per_call = match alike[0] {
                Action::Release { .. } => self.connected.fleet.release_batch_size(alike.len()),
                _ => 1,
            };
            for batch in alike.chunks(if per_call > 1 { per_call } else { self.at_once(&alike[0]) }) {
                let effects = self.take_batch(batch, per_call > 1).await.unwrap_or_else(|failure| {
                    self.no_shrinking = Some(failure.to_string());
                    vec![Effect::Failed { failure }; batch.len()]
                });
                for (action, effect) in batch.iter().zip(&effects) {
                    // One worker that the fleet will not give up says nothing of the others.
                    if let Effect::Failed { failure } = effect
                        && !(matches!(action, Action::Release { .. }) && is_about_one_worker(failure))
                    {
                        self.no_shrinking = Some("an earlier call failed".to_owned());
                    }
                }
                results.extend(effects);
            }
        }
        actions.into_iter().zip(results).map(|(action, result)| Outcome { action, result }).collect()
    }

    /// It fails, with nothing done, if a last look does.
    async fn take_batch(&mut self, batch: &[Action], is_one_call: bool) -> Result<Vec<Effect>, Failure> {
        if self.no_shrinking.is_none() && batch.iter().any(Action::needs_quiet) {
            self.look_again().await?;
        }
        let unread = |failure: Failure| Failure::refused(format!("the workers could not be asked again: {failure}"));
        let allowed = match self.last_look.as_ref().filter(|_| self.withheld(&batch[0]).is_none()) {
            Some(last_look) => last_look.allows(batch).await.map_err(unread)?,
            None => vec![true; batch.len()],
        };
        for (action, _) in batch.iter().zip(&allowed).filter(|(_, allowed)| !**allowed) {
            if let Action::FinishLeave { worker, .. } = action {
                // Or the hook would time out under it.
                self.in_time(self.connected.fleet.extend_leave(worker)).await.map_err(Failure::unsent)?;
            }
        }
        let to_take = batch.iter().zip(&allowed).filter(|(_, allowed)| **allowed);
        let to_take: Vec<Action> = to_take.map(|(action, _)| action.clone()).collect();
        let effects = if is_one_call && !to_take.is_empty() {
            self.release_batch(&to_take).await
        } else {
            join_all(to_take.iter().map(|action| self.take(action))).await
        };
        let mut effects = effects.into_iter();
        let may_be_busy = || Effect::Withheld { why: "a process may have taken a job since the decision".to_owned() };
        Ok(allowed
            .into_iter()
            .map(|allowed| allowed.then(|| effects.next()).flatten().unwrap_or_else(may_be_busy))
            .collect())
    }

    fn at_once(&self, action: &Action) -> usize {
        match action {
            Action::Drain { .. } | Action::Grant { .. } => STORE_WRITES_AT_ONCE,
            Action::Release { .. } | Action::FinishLeave { .. } | Action::ExtendLeave { .. } => {
                self.connected.fleet.parallel_releases().max(1)
            }
            Action::Configure { .. } | Action::Protect { .. } | Action::Resize { .. } => 1,
        }
    }

    async fn look_again(&mut self) -> Result<(), Failure> {
        for reading in read_queues(self.connected, QueueExtras::default()).await {
            let unread = |failure: Failure| Failure::refused(format!("the queue could not be read again: {failure}"));
            if !reading.map_err(unread)?.is_quiet() {
                self.no_shrinking = Some("a job arrived after the decision".to_owned());
                self.saw_work = true;
            }
        }
        Ok(())
    }

    async fn take(&self, action: &Action) -> Effect {
        if let Some(withheld) = self.withheld(action) {
            return withheld;
        }
        let fleet = &self.connected.fleet;
        let done = |()| Effect::Done;
        let result = match action {
            Action::Configure { control } => timed(fleet.configure(control)).await.map(done),
            Action::Protect { workers, on } => timed(fleet.protect(workers, *on)).await.map(done),
            Action::Resize { from, to, .. } if to > from => {
                grow(&**fleet, *from, *to, self.connected.pool.min.0, self.deadline).await
            }
            Action::Resize { to, .. } => timed(fleet.resize(*to)).await.map(done),
            Action::Release { worker, shrink, proof } => self.end(worker, *proof, fleet.release(worker, *shrink)).await,
            Action::FinishLeave { worker, proof } => self.end(worker, *proof, fleet.finish_leave(worker)).await,
            Action::ExtendLeave { worker } => timed(fleet.extend_leave(worker)).await.map(done),
            Action::Drain { worker, swap } => {
                self.swap(worker, *swap).await.map(|won| if won { Effect::Done } else { agent_moved() })
            }
            Action::Grant { worker, grant } => {
                self.agents.grant(&self.key(worker), grant.as_ref(), self.clock.now()).await.map(done)
            }
        };
        result.unwrap_or_else(not_done)
    }

    fn withheld(&self, action: &Action) -> Option<Effect> {
        match &self.no_shrinking {
            Some(why) if action.shrinks() => Some(Effect::Withheld { why: why.clone() }),
            _ => (Instant::now() > self.deadline).then(out_of_time),
        }
    }

    /// Commits the worker's drain, if it has one, and only then makes the call that ends it.
    async fn end(
        &self,
        worker: &str,
        proof: Proof,
        call: impl Future<Output = Result<(), Failure>>,
    ) -> Result<Effect, Failure> {
        let commit = Drain::committed(self.clock.now());
        if !self.commit(worker, proof, commit).await? {
            return Ok(agent_moved());
        }
        let mut result = self.in_time(call).await;
        let pool = &self.connected.pool;
        if pool.workers.exits_when_stopped() && pool.fleet.abilities.has_no_set_size {
            // The worker was that process, and has gone with it.
            result = result.or_else(|it| if it.kind == FailureKind::Missing { Ok(Effect::Done) } else { Err(it) });
        }
        self.uncommit_if_alive(worker, proof, commit, &result).await;
        result
    }

    /// As [`Self::end`], with one call for all the workers whose drains could be committed.
    async fn release_batch(&self, batch: &[Action]) -> Vec<Effect> {
        if let Some(withheld) = self.withheld(&batch[0]) {
            return vec![withheld; batch.len()];
        }
        let shrink = lowers_size(&batch[0]);
        let commit = Drain::committed(self.clock.now());
        let releases: Vec<(&WorkerId, Proof)> = (batch.iter())
            .filter_map(|action| match action {
                Action::Release { worker, proof, .. } => Some((worker, *proof)),
                _ => None,
            })
            .collect();
        let commits = join_all(releases.iter().map(|&(worker, proof)| self.commit(worker, proof, commit))).await;
        let won = releases.iter().zip(&commits).filter(|(_, won)| **won == Ok(true));
        let committed: Vec<(&WorkerId, Proof)> = won.map(|(release, _)| *release).collect();

        let workers: Vec<WorkerId> = committed.iter().map(|&(worker, _)| worker.clone()).collect();
        let result = match workers.is_empty() {
            true => Ok(agent_moved()),
            false => self.in_time(self.connected.fleet.release_batch(&workers, shrink)).await,
        };
        join_all(committed.iter().map(|&(worker, proof)| self.uncommit_if_alive(worker, proof, commit, &result))).await;
        let effect = result.unwrap_or_else(not_done);
        let effects = commits.into_iter().map(|won| match won {
            Ok(true) => effect.clone(),
            Ok(false) => agent_moved(),
            Err(failure) => not_done(failure),
        });
        effects.collect()
    }

    /// Whether the worker may be ended: its drain is now committed, or its proof needs none.
    async fn commit(&self, worker: &str, proof: Proof, commit: Drain) -> Result<bool, Failure> {
        let won = match proof {
            Proof::Quiet | Proof::Graceful | Proof::Interruptible => Ok(true),
            Proof::Drained(from) => self.swap(worker, Swap { from: Some(from), to: Some(commit) }).await,
            Proof::NeverReported => self.agents.commit_unreported(&self.key(worker), commit).await,
        };
        won.map_err(|failure| Failure::refused(format!("its drain could not be committed: {failure}")))
    }

    async fn in_time(&self, call: impl Future<Output = Result<(), Failure>>) -> Result<Effect, Failure> {
        if Instant::now() > self.deadline { Ok(out_of_time()) } else { timed(call).await.map(|()| Effect::Done) }
    }

    async fn uncommit_if_alive(&self, worker: &str, proof: Proof, commit: Drain, result: &Result<Effect, Failure>) {
        let certainly_alive = match result {
            Ok(effect) => *effect != Effect::Done,
            Err(failure) => !failure.may_have_taken_effect() && failure.kind != FailureKind::Missing,
        };
        let is_our_commit = match proof {
            Proof::Quiet | Proof::Graceful | Proof::Interruptible => false,
            // A commit that was there before may belong to a call that is still on its way.
            Proof::Drained(from) => !from.is_committed(),
            Proof::NeverReported => true,
        };
        if certainly_alive && is_our_commit {
            // Should this fail too, a later tick sends the worker back to work.
            let _ = self.swap(worker, Swap { from: Some(commit), to: None }).await;
        }
    }

    /// Whether it was won.
    async fn swap(&self, worker: &str, mut swap: Swap) -> Result<bool, Failure> {
        if self.connected.pool.workers.is_framework() {
            swap = Swap { from: swap.from.map(as_stored), to: swap.to.map(as_stored) };
        }
        Ok(self.agents.swap(&self.key(worker), swap).await?.0)
    }

    fn key(&self, worker: &str) -> String {
        agent_key(&self.connected.pool.name, self.key_prefix, worker)
    }
}

fn are_alike(a: &Action, b: &Action) -> bool {
    discriminant(a) == discriminant(b) && lowers_size(a) == lowers_size(b)
}

fn lowers_size(action: &Action) -> bool {
    matches!(action, Action::Release { shrink: true, .. })
}

fn not_done(failure: Failure) -> Effect {
    match failure.kind {
        FailureKind::NotYet => Effect::Withheld { why: failure.message },
        _ => Effect::Failed { failure },
    }
}

fn is_about_one_worker(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Refused | FailureKind::Missing)
}

fn agent_moved() -> Effect {
    Effect::Withheld { why: "its agent changed its record first".to_owned() }
}

fn out_of_time() -> Effect {
    Effect::Withheld { why: "the tick ran out of time, so the next one will".to_owned() }
}
