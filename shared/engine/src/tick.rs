//! One tick of a group of pools: lease, observe, decide, act, record.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use headcount_core::spec::Pool;
use headcount_core::{Action, Failure, FailureKind, FleetId, Observation, Plan, Turn, WorkerId, Workers, decide};
use headcount_store::AgentBook;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::act::Actor;
use crate::framework::{FrameworkMemory, Intake, LastLook, Place, Sighting};
use crate::observe::Seen;
use crate::pool_state::{LEASE_TIME, Lease, Terms};
use crate::*;

/// The part of the lease in which calls may begin.
pub(crate) const ACTING_TIME: Duration = Duration::from_secs(LEASE_TIME.as_secs() - CALL_TIMEOUT.as_secs() - 3);

/// A pool whose lease is held and whose observation has been taken.
struct Leased<'a> {
    connected: &'a Connected,
    book: PoolBook,
    lease: Lease,
    state: PoolState,
    observation: Observation,
    spent_records: Vec<String>,
    sighting: Option<Sighting>,
    errors: Vec<Failure>,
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
        let mut begun = join_all(group.pools.iter().map(|connected| self.begin(connected))).await;
        let now = self.clock.now();
        let mut plans = decide_group(group, &begun, now);
        // CPU figures cost money, so they are fetched only for a plan that relies on quiet queues, which is then redone.
        let with_plans = begun.iter_mut().flatten().zip(&plans);
        let relying_on_quiet = with_plans.filter(|(_, plan)| plan.actions().any(Action::needs_quiet));
        if !join_all(relying_on_quiet.map(|(leased, _)| read_cpu(leased))).await.is_empty() {
            plans = decide_group(group, &begun, now);
        }

        let mut plans = plans.into_iter();
        let endings = group.pools.iter().zip(begun).map(|(connected, begun)| {
            let planned = begun.map(|leased| (leased, plans.next().expect("each leased pool has a plan")));
            async move {
                match planned {
                    Ok((leased, plan)) => self.finish(leased, plan, now, deadline).await,
                    Err(error) => skipped(connected, error),
                }
            }
        });
        join_all(endings).await
    }

    /// The error is `None` when another run holds the lease.
    async fn begin<'a>(&self, connected: &'a Connected) -> Result<Leased<'a>, Option<Failure>> {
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
        let mut extras = stored.state.memory.queue_extras(&connected.pool, self.clock.now());
        // A run that must change nothing receives no message.
        extras.sample &= !self.is_dry(&connected.pool) && !paused;
        let Seen { observation, spent_records, sighting } = self.observe(connected, &mut stored, extras).await;
        Ok(Leased {
            connected,
            book,
            lease,
            state: stored.state,
            observation,
            spent_records,
            sighting,
            errors: Vec::new(),
        })
    }

    async fn finish(&self, mut leased: Leased<'_>, plan: Plan, now: Timestamp, deadline: Instant) -> PoolReport {
        let pool = &leased.connected.pool;
        // A pool is connected to one fleet.
        let actions = plan.actions_for(FleetId::FIRST);
        let Plan { reasons, memory, summary, .. } = plan;
        let memory_before = std::mem::replace(&mut leased.state.memory, memory);

        let records = self.records(pool);
        if let Some(place) = place(&leased.sighting, &leased.observation, pool, &records) {
            leased.errors.extend(place.store_reports().await.err());
        }

        let outcomes = if self.is_dry(pool) {
            leased.state.memory.steer.adoption = memory_before.steer.adoption;
            actions.into_iter().map(|action| Outcome { action, result: Effect::DryRun }).collect()
        } else {
            let no_shrinking = leased.errors.first().map(Failure::to_string);
            match self.publish_terms(&mut leased).await {
                Ok(()) => self.act(&mut leased, actions, no_shrinking, deadline).await,
                // A worker that found no terms would work unrestricted, so none is launched yet.
                Err(failure) => {
                    let outcomes = all_refused(actions, format!("the agents' terms could not be saved: {failure}"));
                    leased.errors.push(failure);
                    outcomes
                }
            }
        };
        remember(&mut leased, &outcomes, now);
        let decision = Decision { at: now, rule: pool.rule.kind().to_owned(), summary, reasons, outcomes };
        self.record(&mut leased, &decision).await;
        PoolReport { pool: pool.name.clone(), decision: Some(decision), errors: leased.errors }
    }

    async fn publish_terms(&self, leased: &mut Leased<'_>) -> Result<(), Failure> {
        let pool = &leased.connected.pool;
        let terms = Some(Terms { pool: pool.name.clone(), needs_grant: pool.grants_slots() });
        if (pool.has_agents() || leased.state.published.is_some()) && leased.state.published != terms {
            AgentBook(self.store()).publish_terms(&pool.name, &pool.fleet.identity, pool.grants_slots()).await?;
            leased.state.published = terms;
        }
        Ok(())
    }

    async fn act(
        &self,
        leased: &mut Leased<'_>,
        actions: Vec<Action>,
        no_shrinking: Option<String>,
        deadline: Instant,
    ) -> Vec<Outcome> {
        // The memory goes first: after a crash, the next tick knows what may have been done and what there is to undo.
        let unanswered = leased.state.memory.in_flight.unanswered;
        let mut after_a_crash = unanswered;
        let mut intake = Intake::default();
        let Leased { connected, ref observation, ref sighting, .. } = *leased;
        if let Ok(fleet) = &observation.fleet {
            actions.iter().for_each(|action| after_a_crash.add(action, fleet, self.clock.now()));
            if let Some(sighting) = sighting.as_ref().filter(|_| fleet.other_owner(&observation.owner).is_none()) {
                intake = Intake::plan(sighting, fleet, &actions, &mut leased.state.framework, self.clock.now());
            }
        }
        let is_routine = actions.iter().all(Action::is_upkeep) && after_a_crash == unanswered && !intake.has_calls();
        leased.state.memory.in_flight.unanswered = after_a_crash;
        let saved = if is_routine { Ok(()) } else { leased.book.save(&leased.lease, &leased.state, true).await };
        leased.state.memory.in_flight.unanswered = unanswered;
        if let Err(failure) = saved {
            return all_refused(actions, format!("the state could not be saved: {failure}"));
        }
        let mut actor = self.actor(connected, observation, sighting.as_ref(), &leased.state.framework, deadline);
        actor.no_shrinking = no_shrinking;
        let outcomes = actor.take_all(actions).await;
        if actor.saw_work {
            leased.state.memory.saw_work();
        }
        let records = self.records(&connected.pool);
        if let Some(place) = place(sighting, observation, &connected.pool, &records) {
            leased.errors.extend(intake.carry_out(place, &outcomes, &mut leased.state.framework, deadline).await.err());
        }
        outcomes
    }

    pub(crate) fn actor<'a>(
        &'a self,
        connected: &'a Connected,
        observation: &'a Observation,
        sighting: Option<&'a Sighting>,
        memory: &'a FrameworkMemory,
        deadline: Instant,
    ) -> Actor<'a> {
        let pool = &connected.pool;
        let fleet = observation.fleet.as_ref().ok();
        let asked = sighting.zip(fleet).filter(|_| pool.workers.is_framework());
        Actor {
            connected,
            agents: self.records(pool),
            key_prefix: fleet.and_then(|fleet| fleet.agent_key_prefix.as_deref()),
            last_look: asked.map(|(sighting, fleet)| LastLook { pool, sighting, fleet, memory }),
            clock: &*self.clock,
            deadline,
            no_shrinking: None,
            saw_work: false,
        }
    }

    async fn record(&self, leased: &mut Leased<'_>, decision: &Decision) {
        let pool = &leased.connected.pool;
        let abridged = decision.abridged();
        if self.scratch.is_none() && History::is_due(&leased.state, &abridged) {
            match History::new(self.store(), pool).keep(&abridged).await {
                Ok(()) => leased.state.history_at = Some(decision.at),
                Err(error) => leased.errors.push(error),
            }
        }
        leased.state.last = Some(abridged);
        if !decision.failed() {
            leased.state.heartbeat = Some(decision.at);
        }
        let saved = leased.book.save(&leased.lease, &leased.state, false).await;
        if !self.is_dry(pool) {
            if saved.is_ok() {
                // A record that is left behind expires by itself.
                join_all(leased.spent_records.iter().map(|key| self.store.delete(key))).await;
            }
            if let Some(audit) = &leased.connected.audit {
                let entries = decision.audit_entries(&pool.name);
                if !entries.is_empty() {
                    leased.errors.extend(timed(audit.send(&entries)).await.err());
                }
            }
        }
        leased.errors.extend(saved.err());
    }

    fn is_dry(&self, pool: &Pool) -> bool {
        pool.dry_run || self.scratch.is_some()
    }

    pub(crate) fn memory_store(&self) -> Arc<dyn headcount_store::Store> {
        self.scratch.clone().unwrap_or_else(|| self.store())
    }
}

/// Where the calls to a framework go, if the pool has one.
pub(crate) fn place<'a>(
    sighting: &'a Option<Sighting>,
    observation: &'a Observation,
    pool: &'a Pool,
    records: &'a AgentBook,
) -> Option<Place<'a>> {
    let key_prefix = observation.fleet.as_ref().ok()?.agent_key_prefix.as_deref();
    Some(Place { sighting: sighting.as_ref()?, records, pool: &pool.name, key_prefix })
}

/// One plan for each pool that is leased.
fn decide_group(group: &Group, begun: &[Result<Leased, Option<Failure>>], now: Timestamp) -> Vec<Plan> {
    let mut turns = Vec::new();
    let mut absent = Vec::new();
    for (Connected { pool, .. }, begun) in group.pools.iter().zip(begun) {
        match begun {
            Ok(Leased { observation, state, .. }) => {
                turns.push(Turn { pool, observation, memory: state.memory.clone() })
            }
            Err(_) => absent.push(pool),
        }
    }
    decide(turns, group.budget.as_ref().map(|(_, most)| *most), &absent, now)
}

async fn read_cpu(leased: &mut Leased<'_>) {
    let Ok(fleet) = &mut leased.observation.fleet else { return };
    let ids: Vec<WorkerId> = fleet.live_workers().map(|worker| Arc::clone(&worker.id)).collect();
    match timed(leased.connected.fleet.cpu(&ids)).await {
        Ok(cpu) => fleet.workers.iter_mut().for_each(|worker| worker.cpu = cpu.get(&worker.id).copied()),
        Err(failure) => leased.errors.push(Failure::new(failure.kind, format!("CPU use could not be read: {failure}"))),
    }
}

/// Tells the memory what came of each action.
fn remember(leased: &mut Leased<'_>, outcomes: &[Outcome], now: Timestamp) {
    let memory = &mut leased.state.memory;
    let Ok(fleet) = &leased.observation.fleet else { return };
    for Outcome { action, result } in outcomes {
        if *result == Effect::Done {
            memory.done(action);
            continue;
        }
        memory.not_done(action, result.is_uncertain());
        let unanswered = &mut memory.in_flight.unanswered;
        match (action, result) {
            _ if result.is_uncertain() => unanswered.add(action, fleet, now),
            (_, Effect::Partly { size, failure }) if failure.may_have_taken_effect() => {
                unanswered.add(action, fleet, now);
                unanswered.add_size(Workers(size + 1), now);
            }
            (_, Effect::Partly { size, failure }) if failure.kind == FailureKind::Refused => {
                memory.allocate.refused_to_grow(Workers(*size), now)
            }
            (&Action::Resize { from, to, .. }, Effect::Failed { failure })
                if to > from
                    && failure.kind == FailureKind::Refused
                    && memory.allocate.has_stopped_at(Workers(from)) =>
            {
                memory.allocate.refused_to_grow(Workers(from), now);
            }
            _ => {}
        }
    }
}

fn all_refused(actions: Vec<Action>, why: String) -> Vec<Outcome> {
    let result = Effect::Failed { failure: Failure::refused(why) };
    actions.into_iter().map(|action| Outcome { action, result: result.clone() }).collect()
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
