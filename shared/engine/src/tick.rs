//! One tick of a group of pools: lease, observe, decide, act, record.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use headcount_core::budget::{Bid, share_out};
use headcount_core::spec::Pool;
use headcount_core::{Action, Failure, FailureKind, Observation, Plan, WorkerId, decide};
use headcount_store::AgentBook;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::act::Actor;
use crate::pool_state::{LEASE_TIME, Lease};
use crate::*;

/// The part of the lease in which calls may begin.
pub(crate) const ACTING_TIME: Duration = Duration::from_secs(LEASE_TIME.as_secs() - CALL_TIMEOUT.as_secs() - 3);

/// A pool whose lease is held and whose observation has been taken.
struct Turn<'a> {
    connected: &'a Connected,
    book: PoolBook,
    lease: Lease,
    state: PoolState,
    observation: Observation,
    spent_records: Vec<String>,
}

impl Engine {
    /// One tick of one group. It logs one line for each pool.
    pub async fn tick_group(&self, group: &Group) -> Vec<PoolReport> {
        self.tick_group_until(group, Instant::now() + ACTING_TIME).await
    }

    /// As [`Engine::tick_group`], for a caller whose time is limited. No action begins after `last_call`: what is left
    /// is reported as withheld, and the tick goes on to record its decision and give up its lease.
    pub async fn tick_group_until(&self, group: &Group, last_call: Instant) -> Vec<PoolReport> {
        let deadline = last_call.min(Instant::now() + ACTING_TIME);
        let reports = match &group.budget {
            None => self.tick_pools(group, deadline).await,
            // The budget's own lease keeps two replicas from each taking half of its pools.
            Some((name, _)) => {
                let book = PoolBook::of_budget(self.memory_store(), name);
                match book.lease(fastrand::u64(..), self.clock.now()).await {
                    Ok(Some((lease, stored))) => {
                        let mut reports = self.tick_pools(group, deadline).await;
                        let error = book.save(&lease, &stored.state, false).await.err();
                        reports.iter_mut().for_each(|report| report.errors.extend(error.clone()));
                        reports
                    }
                    Ok(None) => group.pools.iter().map(|connected| skipped(connected, None)).collect(),
                    Err(error) => group.pools.iter().map(|connected| skipped(connected, Some(error.clone()))).collect(),
                }
            }
        };
        reports.iter().for_each(log);
        reports
    }

    async fn tick_pools(&self, group: &Group, deadline: Instant) -> Vec<PoolReport> {
        let mut turns = join_all(group.pools.iter().map(|connected| self.begin(connected))).await;
        if let Some((_, budget)) = group.budget {
            let now = self.clock.now();
            let bid =
                |(connected, turn): (&Connected, &Result<Turn, _>)| self.bid(&connected.pool, turn.as_ref().ok(), now);
            let bids: Vec<Bid> = group.pools.iter().zip(&turns).map(bid).collect();
            for (turn, share) in turns.iter_mut().zip(share_out(budget, &bids)) {
                let Ok(Turn { observation, .. }) = turn else { continue };
                observation.share = Some(share);
            }
        }
        join_all(group.pools.iter().zip(turns).map(|(connected, turn)| async move {
            match turn {
                Ok(turn) => self.finish(turn, deadline).await,
                Err(error) => skipped(connected, error),
            }
        }))
        .await
    }

    /// The error is `None` when another run holds the lease.
    async fn begin<'a>(&self, connected: &'a Connected) -> Result<Turn<'a>, Option<Failure>> {
        let book = PoolBook::new(self.memory_store(), &connected.pool);
        let (lease, mut stored) = book.lease(fastrand::u64(..), self.clock.now()).await?.ok_or(None)?;
        if self.scratch.is_some() {
            let own = stored.state;
            stored = PoolBook::new(self.store(), &connected.pool).read().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "the dry run goes on without the stored state");
                Stored::default()
            });
            if own.last.is_some() {
                stored.state = own;
            }
        }
        let paused = stored.pause.is_some_and(|pause| pause.holds_at(self.clock.now()));
        let mut extras = QueueExtras::for_pool(&connected.pool);
        if stored.state.memory.wants_rates(&connected.pool, self.clock.now()) {
            extras.rates = true;
            extras.age = true;
        }
        // A run that must change nothing receives no message.
        extras.sample &= !self.is_dry(&connected.pool) && !paused;
        let (observation, spent_records) = self.observe(connected, &mut stored, extras).await;
        Ok(Turn { connected, book, lease, state: stored.state, observation, spent_records })
    }

    /// A pool that cannot be steered in this tick keeps all that it may have.
    fn bid(&self, pool: &Pool, turn: Option<&Turn>, now: Timestamp) -> Bid {
        let (weight, priority) = (pool.weight, pool.priority);
        let unknown = |size| Bid { size, seen: None, min: size, wanted: size, weight, priority };
        let Some(Turn { observation, state, .. }) = turn else { return unknown(pool.max.0) };
        let Plan { summary, memory, .. } = decide(pool, observation, state.memory.clone(), now);
        let asked = state.lately_asked(now).max(memory.doubts.sizes.map_or(0, |sizes| sizes.highest));
        let Some(seen) = size_of(observation) else { return unknown(state.size.unwrap_or(pool.min.0).max(asked)) };
        let frozen = Bid { seen: Some(seen), ..unknown(seen.max(asked)) };
        match summary.wanted.filter(|_| !pool.dry_run) {
            Some(wanted) => Bid { min: summary.min, wanted: (wanted + summary.stand_ins).min(summary.max), ..frozen },
            None => Bid { min: seen, wanted: seen, ..frozen },
        }
    }

    async fn finish(&self, mut turn: Turn<'_>, deadline: Instant) -> PoolReport {
        let pool = &turn.connected.pool;
        let mut errors = Vec::new();
        let now = self.clock.now();
        let plan = self.plan(&mut turn, now, &mut errors).await;
        if let Some(size) = plan.resize_to().filter(|_| pool.budget.is_some()) {
            turn.state.asked = Some((now, size.max(turn.state.lately_asked(now))));
        }
        let Plan { actions, reasons, memory, summary } = plan;
        let adoption_before = std::mem::replace(&mut turn.state.memory, memory).adoption;
        turn.state.size =
            size_of(&turn.observation).or(turn.state.size).map(|size| size.max(turn.state.lately_asked(now)));

        let outcomes = if self.is_dry(pool) {
            turn.state.memory.adoption = adoption_before;
            actions.into_iter().map(|action| Outcome { action, result: Effect::DryRun }).collect()
        } else {
            let no_shrinking = errors.first().map(Failure::to_string);
            match self.publish_terms(&mut turn).await {
                Ok(()) => self.act(&mut turn, actions, no_shrinking, deadline).await,
                // A worker that found no terms would work unrestricted, so none is launched yet.
                Err(failure) => {
                    let outcomes = all_refused(actions, format!("the agents' terms could not be saved: {failure}"));
                    errors.push(failure);
                    outcomes
                }
            }
        };
        remember(&mut turn, &outcomes, now);
        let decision = Decision { at: now, rule: pool.rule.kind().to_owned(), summary, reasons, outcomes };
        self.record(&mut turn, &decision, &mut errors).await;
        PoolReport { pool: pool.name.clone(), decision: Some(decision), errors }
    }

    /// CPU figures cost money, so they are fetched only for a plan that relies on quiet queues, which is then redone.
    async fn plan(&self, turn: &mut Turn<'_>, now: Timestamp, errors: &mut Vec<Failure>) -> Plan {
        let pool = &turn.connected.pool;
        let plan = decide(pool, &turn.observation, turn.state.memory.clone(), now);
        let (true, Ok(fleet)) = (plan.actions.iter().any(Action::needs_quiet), &mut turn.observation.fleet) else {
            return plan;
        };
        let ids: Vec<WorkerId> = fleet.workers.iter().filter(|w| w.is_live()).map(|w| Arc::clone(&w.id)).collect();
        match timed(turn.connected.fleet.cpu(&ids)).await {
            Ok(cpu) => fleet.workers.iter_mut().for_each(|worker| worker.cpu = cpu.get(&worker.id).copied()),
            Err(failure) => {
                errors.push(Failure { message: format!("CPU use could not be read: {failure}"), ..failure })
            }
        }
        decide(pool, &turn.observation, turn.state.memory.clone(), now)
    }

    async fn publish_terms(&self, turn: &mut Turn<'_>) -> Result<(), Failure> {
        let pool = &turn.connected.pool;
        let terms = Some((pool.name.clone(), pool.grants_slots()));
        if (pool.has_agents() || turn.state.terms.is_some()) && turn.state.terms != terms {
            AgentBook(self.store()).publish_terms(&pool.name, &pool.fleet.identity, pool.grants_slots()).await?;
            turn.state.terms = terms;
        }
        Ok(())
    }

    async fn act(
        &self,
        turn: &mut Turn<'_>,
        actions: Vec<Action>,
        no_shrinking: Option<String>,
        deadline: Instant,
    ) -> Vec<Outcome> {
        // The memory goes first: after a crash, the next tick knows what may have been done and what there is to undo.
        let doubts = turn.state.memory.doubts;
        if let Ok(fleet) = &turn.observation.fleet {
            actions.iter().for_each(|action| turn.state.memory.doubts.add(action, fleet, self.clock.now()));
        }
        let is_routine = actions.iter().all(Action::is_upkeep) && turn.state.memory.doubts == doubts;
        let saved = if is_routine { Ok(()) } else { turn.book.save(&turn.lease, &turn.state, true).await };
        turn.state.memory.doubts = doubts;
        if let Err(failure) = saved {
            return all_refused(actions, format!("the state could not be saved: {failure}"));
        }
        let mut actor = Actor {
            connected: turn.connected,
            agents: AgentBook(self.store()),
            key_prefix: turn.observation.fleet.as_ref().ok().and_then(|fleet| fleet.agent_key_prefix.as_deref()),
            clock: &*self.clock,
            deadline,
            no_shrinking,
            saw_work: false,
        };
        let outcomes = actor.take_all(actions).await;
        if actor.saw_work {
            turn.state.memory.saw_work();
        }
        outcomes
    }

    async fn record(&self, turn: &mut Turn<'_>, decision: &Decision, errors: &mut Vec<Failure>) {
        let (pool, abridged) = (&turn.connected.pool, decision.abridged());
        if self.scratch.is_none() && History::is_due(&turn.state, &abridged) {
            match History::new(self.store(), pool).keep(&abridged).await {
                Ok(()) => turn.state.history_at = Some(decision.at),
                Err(error) => errors.push(error),
            }
        }
        turn.state.last = Some(abridged);
        if !decision.failed() {
            turn.state.heartbeat = Some(decision.at);
        }
        let saved = turn.book.save(&turn.lease, &turn.state, false).await;
        if !self.is_dry(pool) {
            if saved.is_ok() {
                // A record that is left behind expires by itself.
                join_all(turn.spent_records.iter().map(|key| self.store.delete(key))).await;
            }
            if let Some(audit) = &turn.connected.audit {
                let entries = decision.audit_entries(&pool.name);
                if !entries.is_empty() {
                    errors.extend(timed(audit.send(&entries)).await.err());
                }
            }
        }
        errors.extend(saved.err());
    }

    fn is_dry(&self, pool: &Pool) -> bool {
        pool.dry_run || self.scratch.is_some()
    }

    fn memory_store(&self) -> Arc<dyn headcount_store::Store> {
        self.scratch.clone().unwrap_or_else(|| self.store())
    }
}

/// Tells the memory what came of each action.
fn remember(turn: &mut Turn<'_>, outcomes: &[Outcome], now: Timestamp) {
    let (memory, Ok(fleet)) = (&mut turn.state.memory, &turn.observation.fleet) else { return };
    for Outcome { action, result } in outcomes {
        if *result == Effect::Done {
            memory.done(action);
            continue;
        }
        memory.not_done(action, result.is_uncertain());
        match (action, result) {
            _ if result.is_uncertain() => memory.doubts.add(action, fleet, now),
            (_, Effect::Partly { size, failure }) if failure.may_have_taken_effect() => {
                memory.doubts.add(action, fleet, now);
                memory.doubts.add_size(size + 1, now);
            }
            (_, Effect::Partly { size, failure }) if failure.kind == FailureKind::Refused => {
                memory.refused_to_grow(*size, now)
            }
            (Action::Resize { from, to, .. }, Effect::Failed { failure })
                if to > from && failure.kind == FailureKind::Refused && memory.has_stopped_at(*from) =>
            {
                memory.refused_to_grow(*from, now);
            }
            _ => {}
        }
    }
}

fn all_refused(actions: Vec<Action>, why: String) -> Vec<Outcome> {
    let result = Effect::Failed { failure: Failure::refused(why) };
    actions.into_iter().map(|action| Outcome { action, result: result.clone() }).collect()
}

/// The workers that a fleet has or has been asked for.
fn size_of(observation: &Observation) -> Option<u32> {
    let fleet = observation.fleet.as_ref().ok()?;
    Some(fleet.size())
}

fn skipped(connected: &Connected, error: Option<Failure>) -> PoolReport {
    PoolReport { pool: connected.pool.name.clone(), decision: None, errors: error.into_iter().collect() }
}

fn log(report: &PoolReport) {
    let decision = report.decision.as_ref();
    let summary = decision.map(|decision| &decision.summary);
    macro_rules! line {
        ($level:ident) => {
            tracing::$level!(
                target: "headcount::decision",
                pool = report.pool,
                rule = decision.map(|decision| decision.rule.as_str()),
                waiting = summary.and_then(|summary| summary.waiting),
                running = summary.and_then(|summary| summary.running),
                workers = summary.and_then(|summary| summary.workers),
                wanted = summary.and_then(|summary| summary.wanted),
                action = decision.map(Decision::what),
                reason = decision.map(Decision::why),
                "{report}"
            )
        };
    }
    if report.failed() { line!(warn) } else { line!(info) }
}
