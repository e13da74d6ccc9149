//! What must be true of the world before a configuration is put in force.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use headcount_core::config::{Config, Pool, QueueConfig, QueueSource};
use headcount_core::{Failure, FailureKind, FleetReading, Workers};
use headcount_engine::{Connected, Engine, FleetExtras, Queue, QueueExtras, timed};

use crate::stack::POOLS_AT_ONCE;

/// Tries the queues and fleets that `old` does not have. One that it has may be down without blocking an edit.
pub(crate) async fn check(new: &Engine, old: Option<&Config>, owner: &str) -> Result<(), Failure> {
    let old_pools = old.iter().flat_map(|old| old.pools.values());
    let known: BTreeMap<String, &Pool> = old_pools.map(|pool| (pool.fleet.identity(), pool)).collect();
    let pools: Vec<&Connected> = new.pools().collect();
    let checks = stream::iter(0..pools.len()).map(|index| {
        let connected = pools[index];
        let before = known.get(&connected.pool.fleet.identity()).copied();
        async move { check_pool(connected, before, owner).await.map_err(|failure| in_pool(connected, failure)) }
    });
    checks.buffered(POOLS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

/// Reads every queue and fleet, new or not.
pub(crate) async fn reach_all(engine: &Engine) -> Result<(), Failure> {
    let pools: Vec<&Connected> = engine.pools().collect();
    let checks = stream::iter(0..pools.len()).map(|index| {
        let connected = pools[index];
        async move { reach_pool(connected).await.map_err(|failure| in_pool(connected, failure)) }
    });
    checks.buffered(POOLS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

async fn reach_pool(connected: &Connected) -> Result<(), Failure> {
    for (settings, queue) in connected.pool.queues.iter().zip(&connected.queues) {
        read_queue(settings, &**queue).await?;
    }
    read_fleet(connected).await.map(drop)
}

async fn check_pool(connected: &Connected, before: Option<&Pool>, owner: &str) -> Result<(), Failure> {
    let pool = &connected.pool;
    for (settings, queue) in pool.queues.iter().zip(&connected.queues) {
        if before.is_none_or(|before| before.queues.iter().all(|known| known.source != settings.source)) {
            read_queue(settings, &**queue).await?;
        }
    }
    if before.is_some_and(|before| !before.dry_run || pool.dry_run) {
        return Ok(());
    }
    let fleet = read_fleet(connected).await?;
    if pool.dry_run { Ok(()) } else { may_adopt(pool, &fleet, owner).map_err(Failure::refused) }
}

async fn read_queue(settings: &QueueConfig, queue: &dyn Queue) -> Result<(), Failure> {
    timed(queue.read(QueueExtras::default())).await.map(drop).map_err(|failure| {
        // SQS also calls a queue missing while the permission to read it is spreading.
        let may_be_denied = failure.kind == FailureKind::Missing && matches!(settings.source, QueueSource::Sqs(_));
        let kind = if may_be_denied { FailureKind::Denied } else { failure.kind };
        Failure::new(kind, format!("queue {} cannot be read: {failure}", settings.source.name()))
    })
}

async fn read_fleet(connected: &Connected) -> Result<FleetReading, Failure> {
    let name = connected.pool.fleet.identity();
    let reading = timed(connected.fleet.observe(FleetExtras::default())).await;
    reading.map_err(|failure| Failure::new(failure.kind, format!("{name} cannot be read: {failure}")))
}

fn in_pool(connected: &Connected, failure: Failure) -> Failure {
    Failure::new(failure.kind, format!("pool {:?}: {failure}", connected.pool.name))
}

fn may_adopt(pool: &Pool, fleet: &FleetReading, owner: &str) -> Result<(), String> {
    let name = pool.fleet.identity();
    match fleet.owner.name() {
        // A rollback takes back a fleet that was ours a moment ago.
        Some(tagged) if tagged == owner => return Ok(()),
        Some(other) => {
            return Err(format!(
                "{name} is already steered by {other}; uninstall that first, or remove the headcount:owner tag if it \
                 is gone"
            ));
        }
        None => {}
    }
    let size = fleet.desired.max(fleet.workers.iter().filter(|worker| worker.is_live()).count() as u32);
    let periods = pool.schedule.iter().flat_map(|schedule| &schedule.periods);
    let max = periods.map(|period| period.bounds(pool.min, pool.max).1).fold(pool.max, u32::max);
    if size > max {
        return Err(format!(
            "{name} already has {}, more than Max ({max}); raise it to at least {size}",
            Workers(size)
        ));
    }
    Ok(())
}
