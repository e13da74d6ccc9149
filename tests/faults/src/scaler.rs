//! Two replicas of the real engine, whose ticks come late, come twice, overlap and crash.

use std::sync::Arc;
use std::time::Duration;

use headcount_config::simulated::Config;
use headcount_core::Owner;
use headcount_core::spec::Pool;
use headcount_engine::{Connected, Engine, Queue};
use headcount_store::{MemoryStore, Store};
use tokio::time::{sleep, timeout};

use crate::checks;
use crate::cloud::World;
use crate::fleet::RemoteFleet;
use crate::network::RemoteStore;
use crate::queue::{RemoteQueue, TOMORROW};

const CLOCK_SKEW: Duration = Duration::from_secs(2);

pub async fn tick_forever(world: World) {
    let replicas = [replica(&world, Duration::ZERO), replica(&world, Duration::ZERO)];
    let a_day_ahead = replica(&world, TOMORROW);
    loop {
        let mut pause = world.scenario.config.interval();
        {
            let mut cloud = world.lock();
            for _ in 0..1 + u8::from(cloud.fault("duplicate tick", 0.15)) {
                let is_ahead = world.scenario.wild_clocks && cloud.fault("tick with the clock a day ahead", 0.01);
                let engine = Arc::clone(if is_ahead { &a_day_ahead } else { &replicas[cloud.rng.usize(..2)] });
                let late =
                    if cloud.fault("late tick", 0.1) { cloud.between(0.0, 90.0) } else { cloud.between(0.0, 0.4) };
                // A tick's calls take some 50 ms each, so this ends it between any two, or during one.
                let life =
                    if cloud.fault("scaler crash", 0.06) { cloud.between(0.0, 0.7) } else { Duration::from_secs(3600) };
                let checker = world.clone();
                world.spawn(async move {
                    sleep(late).await;
                    for report in timeout(life, engine.tick()).await.iter().flatten() {
                        checks::decision_is_sound(&mut checker.lock(), report);
                    }
                });
            }
            if cloud.fault("scaler outage", 0.005) {
                pause = cloud.lasting(60.0, 400.0) - tokio::time::Instant::now();
            }
        }
        sleep(pause).await;
    }
}

/// A second daemon, which is started once the fleets bear their owner's mark.
pub async fn rival(world: World) {
    while world.lock().fleets.values().any(|fleet| fleet.owner == Owner::Nobody) {
        sleep(Duration::from_secs(10)).await;
    }
    let engine = engine(&world, &world.scenario.rivals_config(), Arc::new(MemoryStore::default()), true);
    let engine = engine.with_clock(world.lock().skewed_clock(CLOCK_SKEW));
    while world.lock().stormy {
        sleep(Duration::from_secs(30)).await;
        engine.tick().await;
        world.lock().count("tick of a second daemon");
    }
}

fn replica(world: &World, ahead: Duration) -> Arc<Engine> {
    let store = Arc::new(RemoteStore { world: world.clone(), agent: None });
    let clock = world.lock().skewed_clock(CLOCK_SKEW);
    Arc::new(engine(world, &world.scenario.config, store, false).with_clock(Arc::new(move || clock.now() + ahead)))
}

fn engine(world: &World, config: &Config, store: Arc<dyn Store>, is_rival: bool) -> Engine {
    let queue = |name: &str| Arc::new(RemoteQueue { world: world.clone(), name: name.to_owned() }) as Arc<dyn Queue>;
    let connect = |pool: &Pool| Connected {
        pool: pool.clone(),
        queues: pool.queues.iter().map(|it| queue(&it.name)).collect(),
        fleet: Arc::new(RemoteFleet { world: world.clone(), pool: pool.name.clone(), is_rival }),
        audit: None,
    };
    Engine::new(config.pools.values().map(connect).collect(), &config.budgets, store, &config.state.identity())
}
