//! What must be true of the world before a configuration is put in force.

use std::collections::BTreeMap;

use headcount_core::spec::Pool;
use headcount_core::{Failure, FailureKind, FleetReading, Workers};
use headcount_engine::{Connected, Engine, FleetExtras, QueueExtras, timed};
use headcount_runtime::Config;

use crate::each_pool;

/// Tries the queues and fleets that `old` does not have. One that it has may be down without blocking an edit.
pub(crate) async fn check(engine: &Engine, new: &Config, old: Option<&Config>, owner: &str) -> Result<(), Failure> {
    let old_pools = old.iter().flat_map(|old| old.pools.values().map(|pool| (pool, &old.backends[&pool.name])));
    let by_fleet: BTreeMap<_, _> = old_pools.map(|(pool, backends)| (&pool.fleet.identity, (pool, backends))).collect();
    let check_pool = async |connected: &Connected| {
        let pool = &connected.pool;
        let (old_pool, old_backends) = by_fleet.get(&pool.fleet.identity).copied().unzip();
        for (index, settings) in new.backends[&pool.name].queues.iter().enumerate() {
            let mut old_queues = old_backends.iter().flat_map(|backends| &backends.queues);
            if !old_queues.any(|queue| queue.equals(settings.as_any())) {
                read_queue(connected, index).await?;
            }
        }
        // A fleet that was only watched has yet to be adopted.
        if old_pool.is_some_and(|old_pool| !old_pool.dry_run || pool.dry_run) {
            return Ok(());
        }
        let fleet = read_fleet(connected).await?;
        if pool.dry_run { Ok(()) } else { may_adopt(pool, &fleet, owner).map_err(Failure::refused) }
    };
    try_each_pool(engine, check_pool).await
}

/// Reads every queue and fleet, new or not.
pub(crate) async fn reach_all(engine: &Engine) -> Result<(), Failure> {
    let reach = async |connected: &Connected| {
        for index in 0..connected.queues.len() {
            read_queue(connected, index).await?;
        }
        read_fleet(connected).await.map(drop)
    };
    try_each_pool(engine, reach).await
}

/// Fails as the first pool does.
async fn try_each_pool(engine: &Engine, check: impl AsyncFn(&Connected) -> Result<(), Failure>) -> Result<(), Failure> {
    let named = async |connected: &Connected| {
        check(connected).await.map_err(|failure| failure.after(format_args!("pool {:?}: ", connected.pool.name)))
    };
    each_pool(engine, named).await.into_iter().collect()
}

async fn read_queue(connected: &Connected, index: usize) -> Result<(), Failure> {
    let spec = &connected.pool.queues[index];
    let Err(failure) = timed(connected.queues[index].read(QueueExtras::default())).await else { return Ok(()) };
    // The permission to read it may still be spreading.
    let may_be_denied = failure.kind == FailureKind::Missing && spec.abilities.hides_denial;
    let kind = if may_be_denied { FailureKind::Denied } else { failure.kind };
    Err(Failure::new(kind, format!("queue {} cannot be read: {failure}", spec.name)))
}

async fn read_fleet(connected: &Connected) -> Result<FleetReading, Failure> {
    let name = &connected.pool.fleet.identity;
    let reading = timed(connected.fleet.observe(FleetExtras::default())).await;
    reading.map_err(|failure| failure.after(format_args!("{name} cannot be read: ")))
}

fn may_adopt(pool: &Pool, fleet: &FleetReading, owner: &str) -> Result<(), String> {
    let name = &pool.fleet.identity;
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
    let size = fleet.size().0;
    let periods = pool.schedule.iter().flat_map(|schedule| &schedule.periods);
    let max = periods.map(|period| period.bounds(pool.min.0, pool.max.0).1).fold(pool.max.0, u32::max);
    if size > max {
        return Err(format!(
            "{name} already has {}, more than Max ({max}); raise it to at least {size}",
            Workers(size)
        ));
    }
    Ok(())
}
