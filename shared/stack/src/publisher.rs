//! The publisher: reads every pool, and tells CloudWatch what it saw and how many workers the step policy should add.

use std::time::Duration;

use headcount_core::Failure;
use headcount_engine::{Connected, Engine, Peek, PoolBook, Stored, printable};

use crate::alarm_feed::{Feed, Scaler, feed};
use crate::in_force::InForce;
use crate::metrics::Batch;
use crate::{Invocation, Stack, each_pool};

/// The schedule starts both functions at once, so a tick often gets in the way of an ask. It is over in a moment.
const TRIES: u32 = 4;
const BETWEEN_TRIES: Duration = Duration::from_millis(1300);

/// Fails if any pool could not be read, once the others are published.
pub async fn run(stack: &Stack, _: Invocation) -> Result<(), Failure> {
    let in_force = InForce::read(stack).await?;
    let Some(toml) = &in_force.toml else { return Ok(()) };
    let (engine, from_file) = (stack.engine(toml).await?, in_force.file().is_some());
    let (batch, failures) = read_pools(stack, &engine, from_file, !from_file).await;
    batch.send(stack).await?;
    failures.into_iter().next().map_or(Ok(()), Err)
}

/// `has_policy`: the template has a step policy for the pool, which it can have only for a group that it names.
pub(crate) async fn read_pools(
    stack: &Stack,
    engine: &Engine,
    from_file: bool,
    has_policy: bool,
) -> (Batch, Vec<Failure>) {
    let readings = each_pool(engine, async |it| (&it.pool, read_pool(engine, it, has_policy).await)).await;
    let (mut batch, mut all_failures, mut all_counted) = (Batch::new(stack.clock.now()), Vec::new(), true);
    for (pool, (feed, failures)) in readings {
        batch.add_reading(pool, &feed.summary);
        all_counted &= feed.summary.waiting.is_some();
        if has_policy {
            batch.add_ask(pool, &feed);
        }
        let (waiting, running) = (feed.summary.waiting, feed.summary.running);
        tracing::info!(pool = pool.name, waiting, running, workers_to_add = feed.workers_to_add, "read");
        for Failure { kind, message, .. } in failures {
            tracing::error!(pool = pool.name, "{}", printable(&message));
            all_failures.push(Failure::new(kind, format!("{}: {message}", pool.name)));
        }
    }
    if from_file {
        batch.roll_up("WaitAge", f64::max);
        if all_counted {
            batch.roll_up("JobsWaiting", |a, b| a + b);
        }
    }
    (batch, all_failures)
}

/// An ask counts only once it is stored, as only then does the scaler keep room for it.
async fn read_pool(engine: &Engine, connected: &Connected, has_policy: bool) -> (Feed, Vec<Failure>) {
    let mut tries = 1..;
    loop {
        let Peek { observation, stored, .. } = engine.peek(connected).await;
        let unread = observation.queues.iter().filter_map(|queue| queue.as_ref().err());
        let mut failures: Vec<Failure> =
            unread.chain(observation.fleet.as_ref().err()).chain(stored.as_ref().err()).cloned().collect();

        let now = engine.clock().now();
        let Stored { state, feed: before, .. } = stored.clone().unwrap_or_default();
        let scaler = Scaler { memory: state.memory, heartbeat: state.heartbeat };
        let mut feed =
            feed(&connected.pool, &observation, scaler, &before.clone().unwrap_or_default(), has_policy, now);
        let asks = feed.workers_to_add > 0;
        let saved = match &stored {
            Ok(_) if before.as_ref() == Some(&feed.memory) => Ok(true),
            Ok(seen) => PoolBook::new(engine.store(), &connected.pool).set_feed(seen, &feed.memory, asks, now).await,
            Err(_) => {
                feed.summary.age_s = None;
                Ok(false)
            }
        };
        if saved == Ok(false) && asks && stored.is_ok() && tries.next() < Some(TRIES) {
            tokio::time::sleep(BETWEEN_TRIES).await;
            continue;
        }
        if saved != Ok(true) {
            feed.workers_to_add = 0;
        }
        failures.extend(saved.err());
        return (feed, failures);
    }
}
