//! Gathers a pool's observation.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{join, join_all};
use headcount_core::spec::{Pool, WorkerMode};
use headcount_core::{Failure, FleetReading, Observation, QueueReading, WorkerId};
use headcount_protocol::{AgentRecord, Tally};
use headcount_store::{AgentBook, agent_key};

use crate::framework::Sighting;
use crate::{Connected, Engine, FleetExtras, Matched, PoolBook, PoolState, QueueExtras, Stored, timed};

/// A record outlives its worker by this many seconds: an agent that is still shutting down must go on finding its
/// drain committed.
const RECORD_GRACE_S: i64 = 600;

/// A look at a pool that takes no lease and writes nothing.
#[derive(Debug, Clone)]
pub struct Peek {
    pub observation: Observation,
    pub stored: Result<Stored, Failure>,
    /// Of a framework, if the pool has one and it answered.
    pub processes: Option<Matched>,
}

/// An observation, and what acting on it takes.
pub(crate) struct Seen {
    pub observation: Observation,
    /// The keys of records that are due for deletion, once the state is saved.
    pub spent_records: Vec<String>,
    pub sighting: Option<Sighting>,
}

impl Engine {
    /// For the publisher, `status` and `check`. It never samples messages.
    pub async fn peek(&self, connected: &Connected) -> Peek {
        let stored = PoolBook::new(self.store(), &connected.pool).read().await;
        let extras = QueueExtras { age: true, ..QueueExtras::default() };
        let Seen { observation, sighting, .. } =
            self.observe(connected, &mut stored.clone().unwrap_or_default(), extras).await;
        Peek { observation, stored, processes: sighting.map(|sighting| sighting.matched) }
    }

    pub(crate) async fn observe(&self, connected: &Connected, stored: &mut Stored, extras: QueueExtras) -> Seen {
        let pool = &connected.pool;
        let labels = pool.lanes.iter().any(|lane| lane.profile.as_ref().is_some_and(|profile| profile.group.is_some()));
        let grace_period = pool.workers == WorkerMode::Graceful;
        let fleet_extras = FleetExtras { labels, hosts: pool.workers.is_framework(), grace_period };
        let (queues, fleet) = join(read_queues(connected, extras), timed(connected.fleet.observe(fleet_extras))).await;
        let mut observation = Observation {
            pause: stored.pause,
            step_policy: stored.feed.as_ref().map(|feed| feed.step_policy(self.clock.now())).unwrap_or_default(),
            owner: self.naming.of(pool, fleet.as_ref().ok(), &mut stored.state),
            ..Observation::new(queues, fleet)
        };
        let mut spent_records = Vec::new();
        if let (true, Ok(fleet)) = (pool.has_reports(), &mut observation.fleet) {
            observation.work = Some(self.read_agents(pool, fleet, &mut stored.state, &mut spent_records).await);
        }
        let sighting = self.ask_framework(connected, &mut observation, &mut stored.state).await;
        Seen { observation, spent_records, sighting }
    }

    /// A pool that has just been given other `workers` still asks, until no process is left stopped.
    async fn ask_framework(
        &self,
        connected: &Connected,
        observation: &mut Observation,
        state: &mut PoolState,
    ) -> Option<Sighting> {
        let pool = &connected.pool;
        let is_needed = pool.workers.is_framework() || state.framework.has_stopped_any();
        let has_records = observation.work.as_ref().is_none_or(Result::is_ok);
        let fleet = observation.fleet.as_mut().ok().filter(|_| is_needed && has_records)?;
        let sighting = match connected.queues[0].framework() {
            Some(framework) => timed(framework.roster(&pool.queue_names()))
                .await
                .map(|roster| Sighting::new(framework, roster, fleet, &state.framework)),
            None => Err(Failure::refused("its queue has no framework to ask").with_fix("change workers")),
        };
        match sighting {
            Ok(mut sighting) if pool.workers.is_framework() => {
                observation.framework = sighting.fill_in(pool, fleet, &mut state.framework, self.clock.now());
                let has_record = fleet.workers.iter().any(|worker| worker.agent != AgentRecord::default());
                if observation.framework.unmatched_host.is_some() && !has_record && !fleet.workers.is_empty() {
                    // The processes may be on these workers under other names, so the workers are unknown.
                    observation.work = None;
                }
                Some(sighting)
            }
            Err(failure) if pool.workers.is_framework() => {
                observation.work = Some(Err(failure));
                None
            }
            sighting => sighting.ok(),
        }
    }

    /// Where the records of the pool's workers are. A framework's are the scaler's own, so a dry run keeps them apart.
    pub(crate) fn records(&self, pool: &Pool) -> AgentBook {
        AgentBook(if pool.workers.is_framework() { self.memory_store() } else { self.store() })
    }

    /// Gives each worker its record, and sums all the work ever reported.
    async fn read_agents(
        &self,
        pool: &Pool,
        fleet: &mut FleetReading,
        state: &mut PoolState,
        spent: &mut Vec<String>,
    ) -> Result<Tally, Failure> {
        let now = self.clock.now().as_second();
        let present: BTreeSet<&WorkerId> = fleet.workers.iter().map(|worker| &worker.id).collect();
        let gone: Vec<WorkerId> = state.recorded.keys().filter(|id| !present.contains(id)).cloned().collect();
        let gone_records = read_records(&self.records(pool), pool, fleet, &gone).await?;

        let mut work = state.retired.clone();
        let records = fleet.workers.iter().map(|worker| &worker.agent).chain(&gone_records);
        for report in records.filter_map(|record| record.report.as_ref()) {
            work.add(&report.tally);
        }
        for worker in fleet.workers.iter().filter(|worker| worker.agent != AgentRecord::default()) {
            state.recorded.insert(Arc::clone(&worker.id), None);
        }
        for (id, record) in gone.into_iter().zip(gone_records) {
            let left = *state.recorded.entry(Arc::clone(&id)).or_default().get_or_insert(now);
            if (now - left).abs() >= RECORD_GRACE_S {
                state.retired.add(&record.report.unwrap_or_default().tally);
                state.recorded.remove(&id);
                spent.push(agent_key(&pool.name, fleet.agent_key_prefix.as_deref(), &id));
            }
        }
        Ok(work)
    }
}

/// Gives each worker its record, and returns those of the others that are named.
pub(crate) async fn read_records(
    agents: &AgentBook,
    pool: &Pool,
    fleet: &mut FleetReading,
    others: &[WorkerId],
) -> Result<Vec<AgentRecord>, Failure> {
    let ids = fleet.workers.iter().map(|worker| &worker.id).chain(others);
    let keys: Vec<String> = ids.map(|id| agent_key(&pool.name, fleet.agent_key_prefix.as_deref(), id)).collect();
    let mut records = agents.read(&keys).await?.into_iter();
    for (worker, record) in fleet.workers.iter_mut().zip(records.by_ref()) {
        worker.agent = record;
    }
    Ok(records.collect())
}

pub(crate) async fn read_queues(connected: &Connected, extras: QueueExtras) -> Vec<Result<QueueReading, Failure>> {
    join_all(connected.queues.iter().map(|queue| timed(queue.read(extras)))).await
}
