//! Hands a fleet back as it was found.

use headcount_core::{Action, Control, Failure, FailureKind, FleetReading, Held, Worker, WorkerState, hand_back};
use headcount_store::AgentBook;
use tokio::time::Instant;

use crate::framework::Intake;
use crate::observe::{Seen, read_records};
use crate::tick::{ACTING_TIME, place};
use crate::{Connected, Effect, Engine, FleetExtras, Outcome, PoolBook, PoolState, QueueExtras, Stored, timed};

/// A message names at most this many workers.
const MOST_NAMED: usize = 5;

impl Engine {
    /// Undoes the protection, tags, hook and suspension that Headcount set, frees the pool's agents, and forgets the
    /// pool. It is safe to repeat, and must be repeated after an error. Stop the pool's ticks first.
    ///
    /// While the drain hook holds a worker that may be busy, the hook and the owner tag stay, and the error is
    /// [`FailureKind::NotYet`]. Repeat it then at least once a minute, as that is what keeps the worker held.
    pub async fn leave(&self, connected: &Connected) -> Result<Vec<Outcome>, Failure> {
        let book = PoolBook::new(self.store(), &connected.pool);
        let before = book.read().await?;
        if connected.pool.dry_run && before.state.memory.steer.adoption.is_none() {
            return Ok(Vec::new());
        }
        // Another owner may share the state, and needs what it holds. So no lease is taken before the fleet is known.
        let mut seen = self.observe_once(connected, &before).await;
        match &seen.observation.fleet {
            Ok(fleet) if fleet.other_owner(&seen.observation.owner).is_some() => return Ok(Vec::new()),
            Err(failure) if failure.kind != FailureKind::Missing => return Err(failure.clone()),
            _ => {}
        }
        let deadline = Instant::now() + ACTING_TIME;
        let Some((lease, mut stored)) = book.lease(fastrand::u64(..), self.clock.now()).await? else {
            return Err(Failure::new(FailureKind::Throttled, "a tick holds the pool's lease; try again in a minute"));
        };
        if stored.state != before.state {
            // A tick has ended since, and may have changed the fleet.
            seen = self.observe_once(connected, &stored).await;
        }
        let undone = self.undo(connected, seen, &mut stored.state, deadline).await;
        match undone {
            Ok(_) => book.delete().await?,
            Err(_) => book.save(&lease, &stored.state, false).await?,
        }
        undone
    }

    async fn observe_once(&self, connected: &Connected, stored: &Stored) -> Seen {
        self.observe(connected, &mut stored.clone(), QueueExtras::default()).await
    }

    async fn undo(
        &self,
        connected: &Connected,
        Seen { mut observation, sighting, .. }: Seen,
        state: &mut PoolState,
        deadline: Instant,
    ) -> Result<Vec<Outcome>, Failure> {
        let pool = &connected.pool;
        let agents = AgentBook(self.store());
        agents.withdraw_terms(&pool.name, &pool.fleet.identity).await?;
        let fleet = match &mut observation.fleet {
            Err(failure) if failure.kind == FailureKind::Missing => return Ok(Vec::new()),
            fleet => fleet.as_mut().map_err(|failure| failure.clone())?,
        };
        let has_records = observation.work.clone().transpose()?.is_some();
        if !has_records && fleet.controls.as_ref().is_some_and(|controls| controls.drain_hook) {
            // The pool had agents when the hook was added, and its workers may still run them.
            read_records(&agents, pool, fleet, &[]).await?;
        }

        let fleet = fleet.clone();
        let now = self.clock.now();
        let plan = hand_back(&fleet, &observation.owner, &observation.queues, &state.memory, now);
        let intake = sighting.as_ref().map(|it| Intake::plan(it, &fleet, &plan.first, &mut state.framework, now));
        let stopped = state.framework.clone();
        let mut actor = self.actor(connected, &observation, sighting.as_ref(), &stopped, deadline);
        let mut outcomes = actor.take_all(plan.first).await;
        if let Some((intake, place)) = intake.zip(place(&sighting, &observation, pool, &agents)) {
            let is_waiting = intake.is_waiting;
            intake.carry_out(place, &outcomes, &mut state.framework, deadline).await?;
            if is_waiting {
                return Err(Failure::not_yet(
                    "a process that was told to stop can be restarted only once its jobs have ended",
                ));
            }
        }
        none_failed(&outcomes)?;
        none_held(&plan.held)?;
        all_done(&outcomes)?;
        for control in plan.last {
            if control == Control::DrainHook(false) {
                none_held(&newly_held(connected, &fleet).await?)?;
            }
            outcomes.extend(actor.take_all(vec![Action::Configure { control }]).await);
            all_done(&outcomes)?;
        }
        Ok(outcomes)
    }
}

/// The fleet may have begun to end a worker since `before` was read, as its protection has just been lifted.
async fn newly_held(connected: &Connected, before: &FleetReading) -> Result<Vec<Held>, Failure> {
    let is_held = |worker: &Worker| worker.state == WorkerState::Leaving;
    let was_held = |worker: &Worker| before.workers.iter().any(|then| then.id == worker.id && is_held(then));
    let fleet = timed(connected.fleet.observe(FleetExtras::default())).await?;
    let new = fleet.workers.into_iter().filter(|worker| is_held(worker) && !was_held(worker));
    Ok(new.map(|worker| Held { worker: worker.id, until: "until its agent has been asked" }).collect())
}

fn none_held(held: &[Held]) -> Result<(), Failure> {
    if held.is_empty() {
        return Ok(());
    }
    let mut named: Vec<String> =
        held.iter().take(MOST_NAMED).map(|Held { worker, until }| format!("{worker} {until}")).collect();
    if held.len() > MOST_NAMED {
        named.push(format!("and {} more", held.len() - MOST_NAMED));
    }
    let message = format!("the drain hook is holding back the termination of {}", named.join(", "));
    Err(Failure::not_yet(message))
}

fn none_failed(outcomes: &[Outcome]) -> Result<(), Failure> {
    outcomes.iter().try_for_each(|outcome| match &outcome.result {
        Effect::Failed { failure } => Err(Failure::new(failure.kind, outcome)),
        _ => Ok(()),
    })
}

/// What was only withheld is worth another try at once.
fn all_done(outcomes: &[Outcome]) -> Result<(), Failure> {
    none_failed(outcomes)?;
    let withheld = outcomes.iter().find(|outcome| outcome.result != Effect::Done);
    withheld.map_or(Ok(()), |outcome| Err(Failure::new(FailureKind::Throttled, outcome)))
}
