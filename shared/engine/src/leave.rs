//! Hands a fleet back as it was found.

use headcount_core::handshake::Swap;
use headcount_core::{Action, Control, Failure, FailureKind, adoption};
use tokio::time::Instant;

use crate::act::Actor;
use crate::tick::ACTING_TIME;
use crate::*;

impl Engine {
    /// Undoes the protection, tags, hook and suspension that Headcount set, frees the pool's agents, and forgets the
    /// pool. It is safe to repeat, and must be repeated after an error. Stop the pool's ticks first.
    pub async fn leave(&self, connected: &Connected) -> Result<Vec<Outcome>, Failure> {
        let deadline = Instant::now() + ACTING_TIME;
        let book = PoolBook::new(self.store(), &connected.pool);
        let Some((lease, mut stored)) = book.lease(fastrand::u64(..), self.clock.now()).await? else {
            return Err(Failure::new(FailureKind::Throttled, "a tick holds the pool's lease; try again in a minute"));
        };
        let undone = self.undo(connected, &mut stored, deadline).await;
        match undone {
            Ok(_) => book.delete().await?,
            Err(_) => book.save(&lease, &stored.state, false).await?,
        }
        undone
    }

    async fn undo(
        &self,
        connected: &Connected,
        stored: &mut Stored,
        deadline: Instant,
    ) -> Result<Vec<Outcome>, Failure> {
        let agents = AgentBook(self.store());
        agents.withdraw_terms(&connected.pool).await?;
        let (observation, _) = self.observe(connected, stored, QueueExtras::default()).await;
        let fleet = match observation.fleet {
            Err(failure) if failure.kind == FailureKind::Missing => return Ok(Vec::new()),
            fleet => fleet?,
        };
        observation.work.transpose()?;

        let mut actions = adoption::undo(stored.state.memory.adoption.as_ref(), &fleet, &observation.owner);
        for worker in fleet.workers.iter().filter(|worker| worker.is_live()) {
            let (id, record) = (&worker.id, &worker.agent);
            if record.drain.is_some_and(|drain| !drain.is_unsettled(self.clock.now())) {
                actions.push(Action::Drain { worker: id.clone(), swap: Swap { from: record.drain, to: None } });
            }
            if record.grant.is_some() {
                actions.push(Action::Grant { worker: id.clone(), grant: None });
            }
        }
        let key_prefix = fleet.agent_key_prefix.as_deref();
        let mut actor =
            Actor { connected, agents, key_prefix, clock: &*self.clock, deadline, no_shrinking: None, saw_work: false };
        // The owner tag stays until all else is undone, as the permission to try again may depend on it.
        let (last, first) =
            actions.into_iter().partition(|it| *it == Action::Configure { control: Control::Owner(None) });
        let mut outcomes = actor.take_all(first).await;
        if outcomes.iter().all(|outcome| outcome.result == Effect::Done) {
            outcomes.extend(actor.take_all(last).await);
        }
        match outcomes.iter().find(|outcome| outcome.result != Effect::Done) {
            Some(outcome) => Err(Failure::uncertain(outcome)),
            None => Ok(outcomes),
        }
    }
}
