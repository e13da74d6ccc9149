//! Gathers a pool's observation.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{join, join_all};
use headcount_core::spec::Pool;
use headcount_core::{Failure, FleetReading, Observation, QueueReading, WorkerId};
use headcount_protocol::{AgentRecord, Tally};
use headcount_store::{AgentBook, agent_key};

use crate::{Connected, Engine, FleetExtras, PoolBook, PoolState, QueueExtras, Stored, timed};

/// A record outlives its worker by this many seconds: an agent that is still shutting down must go on finding its
/// drain committed.
const RECORD_GRACE_S: i64 = 600;

/// A look at a pool that takes no lease and writes nothing.
#[derive(Debug, Clone)]
pub struct Peek {
    pub observation: Observation,
    pub stored: Result<Stored, Failure>,
}

impl Engine {
    /// For the publisher, `status` and `check`. It never samples messages.
    pub async fn peek(&self, connected: &Connected) -> Peek {
        let stored = PoolBook::new(self.store(), &connected.pool).read().await;
        let extras = QueueExtras { age: true, ..QueueExtras::default() };
        let (observation, _) = self.observe(connected, &mut stored.clone().unwrap_or_default(), extras).await;
        Peek { observation, stored }
    }

    /// Also returns the keys of agents' records that are due for deletion, once the state is saved.
    pub(crate) async fn observe(
        &self,
        connected: &Connected,
        stored: &mut Stored,
        extras: QueueExtras,
    ) -> (Observation, Vec<String>) {
        let pool = &connected.pool;
        let labels = pool.lanes.iter().any(|lane| lane.profile.as_ref().is_some_and(|profile| profile.group.is_some()));
        let (queues, fleet) =
            join(read_queues(connected, extras), timed(connected.fleet.observe(FleetExtras { labels }))).await;
        let mut observation = Observation {
            pause: stored.pause,
            step_policy: stored.feed.as_ref().map(|feed| feed.step_policy(self.clock.now())).unwrap_or_default(),
            owner: self.naming.of(pool, fleet.as_ref().ok(), &mut stored.state),
            ..Observation::new(queues, fleet)
        };
        let mut spent = Vec::new();
        if let (true, Ok(fleet)) = (pool.has_agents(), &mut observation.fleet) {
            observation.work = Some(self.read_agents(pool, fleet, &mut stored.state, &mut spent).await);
        }
        (observation, spent)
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
        let gone_records = read_records(&AgentBook(self.store()), pool, fleet, &gone).await?;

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
