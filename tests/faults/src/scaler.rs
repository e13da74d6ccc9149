//! Two replicas of the real engine, whose ticks come late, come twice, overlap and crash.

use std::sync::Arc;
use std::time::Duration;

use headcount_core::config::Pool;
use headcount_core::{Cause, Reason};
use headcount_engine::{Connected, Engine, PoolReport, Queue};
use tokio::time::{sleep, timeout};

use crate::cloud::World;
use crate::group::RemoteGroup;
use crate::network::RemoteStore;
use crate::queue::RemoteQueue;

const CLOCK_SKEW: Duration = Duration::from_secs(2);

pub async fn tick_forever(world: World) {
    let replicas = [engine(&world), engine(&world)];
    loop {
        let mut pause = world.config.interval();
        {
            let mut cloud = world.lock();
            for _ in 0..1 + u8::from(cloud.fault("duplicate tick", 0.15)) {
                let (engine, world) = (Arc::clone(&replicas[cloud.rng.usize(..2)]), world.clone());
                let late =
                    if cloud.fault("late tick", 0.1) { cloud.between(0.0, 90.0) } else { cloud.between(0.0, 0.4) };
                // A tick's calls take some 50 ms each, so this ends it between any two, or during one.
                let life =
                    if cloud.fault("scaler crash", 0.06) { cloud.between(0.0, 0.7) } else { Duration::from_secs(3600) };
                tokio::spawn(async move {
                    sleep(late).await;
                    timeout(life, engine.tick()).await.iter().flatten().for_each(|report| note(&world, report));
                });
            }
            if cloud.fault("scaler outage", 0.005) {
                pause = cloud.between(60.0, 400.0);
            }
        }
        sleep(pause).await;
    }
}

fn note(world: &World, report: &PoolReport) {
    let mut cloud = world.lock();
    cloud.say(|| report.to_string());
    let Some(decision) = &report.decision else { return cloud.count("tick without the lease") };
    if report.errors.is_empty() {
        cloud.group(&report.pool).was_recorded_at(decision.summary.desired);
    }
    for reason in &decision.reasons {
        match reason {
            Reason::DrainCancelled { .. } => cloud.count("drain cancelled"),
            Reason::Released { cause: Cause::OverLimit, .. } => cloud.count("eviction"),
            _ => {}
        }
    }
}

fn engine(world: &World) -> Arc<Engine> {
    let queue = |name: &str| Arc::new(RemoteQueue { world: world.clone(), name: name.to_owned() }) as Arc<dyn Queue>;
    let connect = |pool: &Pool| Connected {
        pool: pool.clone(),
        queues: pool.queues.iter().map(|it| queue(it.source.name())).collect(),
        fleet: Arc::new(RemoteGroup { world: world.clone(), pool: pool.name.clone() }),
        audit: None,
    };
    let store = Arc::new(RemoteStore { world: world.clone(), agent: None });
    let engine = Engine::new(&world.config, world.config.pools.values().map(connect).collect(), store);
    Arc::new(engine.with_clock(world.lock().skewed_clock(CLOCK_SKEW)))
}
