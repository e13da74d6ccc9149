//! The daemon inside another program, with that program's own back ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use anyhow::Result;
use headcount_runtime::{
    Config, Connector, Daemon, Failure, Fleet, FleetExtras, FleetReading, HealthStatus, MemoryStore, Queue,
    QueueExtras, QueueReading, async_trait,
};
use tokio::time::sleep;

/// 30 jobs wait, and the fleet is a number.
#[derive(Default)]
struct Backend {
    size: AtomicU32,
    reads: AtomicU32,
    hangs: bool,
    panics: AtomicBool,
    fleet_is_down: AtomicBool,
    looks: AtomicU32,
}

#[async_trait]
impl Queue for Backend {
    async fn read(&self, _: QueueExtras) -> Result<QueueReading, Failure> {
        self.reads.fetch_add(1, SeqCst);
        assert!(!self.panics.load(SeqCst), "a fault in the program's own queue");
        if self.hangs {
            std::future::pending::<()>().await;
        }
        Ok(QueueReading::counts(30, 0))
    }
}

#[async_trait]
impl Fleet for Backend {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        self.looks.fetch_add(1, SeqCst);
        match self.fleet_is_down.load(SeqCst) {
            true => Err(Failure::uncertain("down")),
            false => Ok(FleetReading { desired: self.size.load(SeqCst), ..FleetReading::default() }),
        }
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        self.size.store(to, SeqCst);
        Ok(())
    }
}

fn config(names: &[impl AsRef<str>]) -> Result<Config> {
    let pool = |name| {
        format!(
            "[pools.{name}]\nqueues = [{{ kind = 'custom', name = '{name}' }}]\nfleet = {{ kind = 'custom', name = '{name}' }}\n\
             workers = 'unknown'\n"
        )
    };
    Ok(Config::parse(&format!(
        "interval = '1s'\n{}",
        names.iter().map(|name| pool(name.as_ref())).collect::<String>()
    ))?)
}

async fn start(backends: &[(impl AsRef<str>, &Arc<Backend>)]) -> Result<Daemon> {
    let mut connector = Connector::new().with_store(Arc::new(MemoryStore::default()));
    for (name, backend) in backends {
        connector = connector.with_queue(name.as_ref(), Arc::<Backend>::clone(backend));
        connector = connector.with_fleet(name.as_ref(), Arc::<Backend>::clone(backend));
    }
    Ok(Daemon::start(connector, &config(&backends.iter().map(|(name, _)| name).collect::<Vec<_>>())?).await?)
}

fn seconds(seconds: u64) -> tokio::time::Sleep {
    sleep(Duration::from_secs(seconds))
}

#[tokio::test(start_paused = true)]
async fn hundreds_of_pools_that_hang_do_not_hold_up_another() -> Result<()> {
    let (hung, well) = (Arc::new(Backend { hangs: true, ..Backend::default() }), Arc::<Backend>::default());
    let pools: Vec<_> = (0..300).map(|index| (format!("hung{index}"), &hung)).chain([("well".into(), &well)]).collect();
    let _daemon = start(&pools).await?;
    seconds(3).await;
    assert_eq!(well.size.load(SeqCst), 3);
    seconds(8).await;
    assert!(well.reads.load(SeqCst) >= 8);
    assert_eq!(hung.reads.load(SeqCst), 300, "a pool's ticks never overlap");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_pool_whose_back_end_panics_is_shown_as_failing() -> Result<()> {
    let (broken, well) = (Arc::new(Backend { panics: true.into(), ..Backend::default() }), Arc::<Backend>::default());
    let daemon = start(&[("broken", &broken), ("well", &well)]).await?;
    sleep(Duration::from_micros(1)).await;
    assert_eq!((daemon.health().status, daemon.health().failing), (HealthStatus::Degraded, vec!["broken".to_owned()]));
    assert_eq!(well.size.load(SeqCst), 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_dropped_fleet_is_tried_until_it_has_been_handed_back() -> Result<()> {
    let (kept, dropped) = (Arc::<Backend>::default(), Arc::<Backend>::default());
    let mut daemon = start(&[("kept", &kept), ("dropped", &dropped)]).await?;
    seconds(2).await;
    dropped.fleet_is_down.store(true, SeqCst);
    let looks_in = async |span| {
        let before = dropped.looks.load(SeqCst);
        seconds(span).await;
        dropped.looks.load(SeqCst) - before
    };
    daemon.reload(&config(&["kept"])?).await?;
    assert_eq!(looks_in(12).await, 3);
    daemon.reload(&config(&["kept"])?).await?;
    assert_eq!(looks_in(12).await, 3, "a later reload does not forget it");
    dropped.fleet_is_down.store(false, SeqCst);
    assert!(looks_in(6).await > 0);
    assert_eq!(looks_in(60).await, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn dropping_the_daemon_stops_it() -> Result<()> {
    let backend = Arc::<Backend>::default();
    let daemon = start(&[("jobs", &backend)]).await?;
    seconds(2).await;
    drop(daemon);
    let reads = backend.reads.load(SeqCst);
    seconds(60).await;
    assert!(reads > 0 && backend.reads.load(SeqCst) == reads);
    Ok(())
}

#[test]
fn the_example_has_the_pools_that_it_says() -> Result<()> {
    let config = Config::parse(include_str!("../../../shared/runtime/examples/embedded.toml"))?;
    let fleets: Vec<String> = config.pools.values().map(|pool| pool.fleet.identity.clone()).collect();
    assert_eq!(fleets, ["heroku my-app/mainworker", "heroku my-app/fooworker"]);
    Ok(())
}
