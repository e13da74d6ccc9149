//! What must be true of the world before a configuration is put in force.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use headcount_core::spec::{Pool, QueueSpec};
use headcount_core::{Failure, FailureKind, FleetReading, Workers};
use headcount_engine::{Connected, Engine, FleetExtras, Queue, QueueExtras, timed};
use headcount_runtime::{Backends, Config};

use crate::stack::POOLS_AT_ONCE;

/// A pool of the configuration in force.
#[derive(Clone, Copy)]
struct Known<'a> {
    pool: &'a Pool,
    backends: &'a Backends,
}

/// Tries the queues and fleets that `old` does not have. One that it has may be down without blocking an edit.
pub(crate) async fn check(engine: &Engine, new: &Config, old: Option<&Config>, owner: &str) -> Result<(), Failure> {
    let mut by_fleet = BTreeMap::new();
    if let Some(old) = old {
        for (name, pool) in &old.pools {
            by_fleet.insert(&pool.fleet.identity, Known { pool, backends: &old.backends[name] });
        }
    }
    let check = async |connected: &Connected| {
        let known = by_fleet.get(&connected.pool.fleet.identity).copied();
        check_pool(connected, &new.backends[&connected.pool.name], known, owner).await
    };
    each_pool(engine, check).await
}

/// Reads every queue and fleet, new or not.
pub(crate) async fn reach_all(engine: &Engine) -> Result<(), Failure> {
    each_pool(engine, reach_pool).await
}

/// Fails as the first pool does.
async fn each_pool(engine: &Engine, check: impl AsyncFn(&Connected) -> Result<(), Failure>) -> Result<(), Failure> {
    let named = async |connected: &Connected| check(connected).await.map_err(|failure| in_pool(connected, failure));
    let results: Vec<_> = stream::iter(engine.pools()).map(named).buffered(POOLS_AT_ONCE).collect().await;
    results.into_iter().collect()
}

async fn reach_pool(connected: &Connected) -> Result<(), Failure> {
    for (spec, queue) in connected.pool.queues.iter().zip(&connected.queues) {
        read_queue(spec, &**queue).await?;
    }
    read_fleet(connected).await.map(drop)
}

async fn check_pool(
    connected: &Connected,
    backends: &Backends,
    known: Option<Known<'_>>,
    owner: &str,
) -> Result<(), Failure> {
    let pool = &connected.pool;
    for (index, settings) in backends.queues.iter().enumerate() {
        let mut known_queues = known.iter().flat_map(|known| &known.backends.queues);
        if !known_queues.any(|queue| queue.equals(settings.as_any())) {
            read_queue(&pool.queues[index], &*connected.queues[index]).await?;
        }
    }
    // A fleet that was only watched has yet to be adopted.
    if known.is_some_and(|known| !known.pool.dry_run || pool.dry_run) {
        return Ok(());
    }
    let fleet = read_fleet(connected).await?;
    if pool.dry_run { Ok(()) } else { may_adopt(pool, &fleet, owner).map_err(Failure::refused) }
}

async fn read_queue(spec: &QueueSpec, queue: &dyn Queue) -> Result<(), Failure> {
    let Err(failure) = timed(queue.read(QueueExtras::default())).await else { return Ok(()) };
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

fn in_pool(connected: &Connected, failure: Failure) -> Failure {
    failure.after(format_args!("pool {:?}: ", connected.pool.name))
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
