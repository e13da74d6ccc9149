//! Hands a fleet back as it was found.

use headcount_core::{
    Action, Control, Failure, FailureKind, FleetReading, Memory, Proof, QueueReading, Worker, WorkerId, WorkerState,
    adoption,
};
use headcount_protocol::{Phase, Swap};
use headcount_store::{AgentBook, agent_key};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::act::Actor;
use crate::tick::ACTING_TIME;
use crate::*;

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
        if !self.is_ours_to_leave(connected, book.read().await?).await? {
            return Ok(Vec::new());
        }
        let deadline = Instant::now() + ACTING_TIME;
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

    /// Another owner may share the state, and needs what it holds.
    async fn is_ours_to_leave(&self, connected: &Connected, mut stored: Stored) -> Result<bool, Failure> {
        if connected.pool.dry_run && stored.state.memory.adoption.is_none() {
            return Ok(false);
        }
        let (observation, _) = self.observe(connected, &mut stored, QueueExtras::default()).await;
        match observation.fleet {
            Err(failure) if failure.kind == FailureKind::Missing => Ok(true),
            fleet => Ok(fleet?.other_owner(&observation.owner).is_none()),
        }
    }

    async fn undo(
        &self,
        connected: &Connected,
        stored: &mut Stored,
        deadline: Instant,
    ) -> Result<Vec<Outcome>, Failure> {
        let agents = AgentBook(self.store());
        agents.withdraw_terms(&connected.pool.name, &connected.pool.fleet.identity).await?;
        let (observation, _) = self.observe(connected, stored, QueueExtras::default()).await;
        let mut fleet = match observation.fleet {
            Err(failure) if failure.kind == FailureKind::Missing => return Ok(Vec::new()),
            fleet => fleet?,
        };
        if observation.work.transpose()?.is_none() && fleet.controls.as_ref().is_some_and(|it| it.drain_hook) {
            // The pool had agents when the hook was added, and its workers may still run them.
            read_records(&agents, &connected.pool.name, &mut fleet).await?;
        }

        let now = self.clock.now();
        let held = Held::in_fleet(&fleet, &observation.queues, &stored.state.memory, now);
        let settings = adoption::undo(stored.state.memory.adoption.as_ref(), &fleet, &observation.owner);
        let (last, first): (Vec<_>, Vec<_>) = settings.into_iter().partition(|action| {
            matches!(action, Action::Configure { control: Control::DrainHook(false) | Control::Owner(None) })
        });
        let key_prefix = fleet.agent_key_prefix.as_deref();
        let mut actor =
            Actor { connected, agents, key_prefix, clock: &*self.clock, deadline, no_shrinking: None, saw_work: false };
        let mut outcomes = actor.take_all([held.actions, first, back_to_work(&fleet, now)].concat()).await;
        none_failed(&outcomes)?;
        none_waiting(&held.waiting)?;
        all_done(&outcomes)?;

        // The owner tag stays until all else is undone, as the permission to try again may depend on it.
        for action in last {
            if action == (Action::Configure { control: Control::DrainHook(false) }) {
                none_waiting(&newly_held(connected, &fleet).await?)?;
            }
            outcomes.extend(actor.take_all(vec![action]).await);
            all_done(&outcomes)?;
        }
        Ok(outcomes)
    }
}

/// What becomes of the workers that the drain hook holds. Removing the hook would let them all terminate.
#[derive(Default)]
struct Held {
    actions: Vec<Action>,
    /// Those that may have a job, each with how that is known.
    waiting: Vec<(WorkerId, &'static str)>,
}

impl Held {
    fn in_fleet(
        fleet: &FleetReading,
        queues: &[Result<QueueReading, Failure>],
        memory: &Memory,
        now: Timestamp,
    ) -> Self {
        let mut held = Self::default();
        let unreported_jobs = may_have_unreported_jobs(fleet, queues, memory, now);
        for leaving in fleet.workers.iter().filter(|worker| is_held(worker)) {
            let (worker, report, drain) = (leaving.id.clone(), leaving.agent.report.as_ref(), leaving.agent.drain);
            if let Some(drain) = drain.filter(|drain| drain.phase != Phase::Asked) {
                held.actions.push(Action::FinishLeave { worker, proof: Proof::Drained(drain) });
                continue;
            }
            if report.is_none() && unreported_jobs == Some(false) {
                held.actions.push(Action::FinishLeave { worker, proof: Proof::NeverReported });
                continue;
            }
            let answers = report.is_some() && !memory.is_silent(leaving, now);
            // With no queue to ask, a silent agent's last word stands.
            let may_be_busy = answers || unreported_jobs.unwrap_or(report.is_some_and(|it| it.busy != Some(0)));
            if let Some(swap) = Swap::ask_or_renew(drain, now).filter(|_| may_be_busy) {
                held.actions.push(Action::Drain { worker: worker.clone(), swap });
                held.actions.push(Action::ExtendLeave { worker: worker.clone() });
            }
            let until = match (answers, may_be_busy) {
                (true, _) => "until its jobs have ended",
                (false, true) => {
                    "while it may have a job, as no agent answers for it (if it has none, terminate it in EC2)"
                }
                (false, false) => "until the hook times out, as no agent answers for it",
            };
            held.waiting.push((worker, until));
        }
        held
    }
}

fn is_held(worker: &Worker) -> bool {
    worker.state == WorkerState::Leaving
}

/// Whether jobs may be running that no live agent accounts for. `None` for a pool that has no queues to read.
fn may_have_unreported_jobs(
    fleet: &FleetReading,
    queues: &[Result<QueueReading, Failure>],
    memory: &Memory,
    now: Timestamp,
) -> Option<bool> {
    let running = queues.iter().map(|queue| {
        let queue = queue.as_ref().ok()?;
        queue.running.filter(|_| queue.partial.is_none() && queue.may_be_busy.is_none())
    });
    let running: Option<u64> = running.sum();
    let heard = fleet.workers.iter().filter(|worker| !memory.is_silent(worker, now));
    let reported: u64 = heard.filter_map(|worker| worker.agent.report.as_ref()?.busy).map(u64::from).sum();
    (!queues.is_empty()).then(|| running.is_none_or(|running| running > reported))
}

/// The fleet may have begun to end a worker since `before` was read, as its protection has just been lifted.
async fn newly_held(connected: &Connected, before: &FleetReading) -> Result<Vec<(WorkerId, &'static str)>, Failure> {
    let was_held = |id: &WorkerId| before.workers.iter().any(|worker| worker.id == *id && is_held(worker));
    let fleet = timed(connected.fleet.observe(FleetExtras::default())).await?;
    let new = fleet.workers.into_iter().filter(|worker| is_held(worker) && !was_held(&worker.id));
    Ok(new.map(|worker| (worker.id, "until its agent has been asked")).collect())
}

async fn read_records(agents: &AgentBook, pool: &str, fleet: &mut FleetReading) -> Result<(), Failure> {
    let key = |worker: &Worker| agent_key(pool, fleet.agent_key_prefix.as_deref(), &worker.id);
    let keys: Vec<String> = fleet.workers.iter().map(key).collect();
    for (worker, record) in fleet.workers.iter_mut().zip(agents.read(&keys).await?) {
        worker.agent = record;
    }
    Ok(())
}

/// Takes back the drains and the grants of the workers that stay.
fn back_to_work(fleet: &FleetReading, now: Timestamp) -> Vec<Action> {
    let mut actions = Vec::new();
    for worker in fleet.workers.iter().filter(|worker| worker.is_live()) {
        let (id, record) = (&worker.id, &worker.agent);
        if record.drain.is_some_and(|drain| !drain.is_unsettled(now)) {
            actions.push(Action::Drain { worker: id.clone(), swap: Swap { from: record.drain, to: None } });
        }
        if record.grant.is_some() {
            actions.push(Action::Grant { worker: id.clone(), grant: None });
        }
    }
    actions
}

fn none_waiting(waiting: &[(WorkerId, &str)]) -> Result<(), Failure> {
    if waiting.is_empty() {
        return Ok(());
    }
    let mut named: Vec<String> =
        waiting.iter().take(MOST_NAMED).map(|(worker, until)| format!("{worker} {until}")).collect();
    if waiting.len() > MOST_NAMED {
        named.push(format!("and {} more", waiting.len() - MOST_NAMED));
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
