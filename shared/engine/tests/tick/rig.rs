//! An engine on scripted back ends, in paused time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use headcount_config::simulated::Config;
use headcount_core::*;
use headcount_engine::*;
use headcount_store::{Item, MemoryStore, Store, Update, Updated};
use tokio::time::{Instant, sleep};

/// One pool's queue, fleet and audit queue.
#[derive(Default)]
pub struct Site {
    /// Each read takes the first, until one is left.
    pub readings: VecDeque<Result<QueueReading, Failure>>,
    pub framework: Option<Arc<dyn Framework>>,
    pub hangs: bool,
    /// The next read panics.
    pub panics: bool,
    pub fleet: FleetReading,
    pub unreadable: bool,
    pub cpu: Option<Result<f64, Failure>>,
    /// What every change of the fleet fails with.
    pub failure: Option<Failure>,
    /// It refuses any size above this.
    pub largest: Option<u32>,
    pub calls: Vec<String>,
    pub audit: Vec<AuditEntry>,
}

#[derive(Default)]
struct Backend(Mutex<Site>);

impl Backend {
    fn site(&self) -> MutexGuard<'_, Site> {
        self.0.lock().unwrap()
    }

    fn change(&self, call: String, effect: impl FnOnce(&mut FleetReading)) -> Result<(), Failure> {
        let mut site = self.site();
        site.calls.push(call);
        site.failure.clone().map_or(Ok(()), Err)?;
        effect(&mut site.fleet);
        Ok(())
    }
}

#[async_trait]
impl Queue for Backend {
    async fn read(&self, _: QueueExtras) -> Result<QueueReading, Failure> {
        let panics = std::mem::take(&mut self.site().panics);
        assert!(!panics, "as scripted");
        let takes = Duration::from_millis(if self.site().hangs { 3_600_000 } else { 5 });
        sleep(takes).await;
        let readings = &mut self.site().readings;
        if readings.len() > 1 { readings.pop_front().unwrap() } else { readings[0].clone() }
    }

    fn framework(&self) -> Option<Arc<dyn Framework>> {
        self.site().framework.clone()
    }
}

#[async_trait]
impl Fleet for Backend {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let site = self.site();
        if site.unreadable { Err(Failure::uncertain("timed out")) } else { Ok(site.fleet.clone()) }
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        if self.site().largest.is_some_and(|largest| to > largest) {
            self.site().calls.push(format!("refused {to}"));
            return Err(Failure::refused("cannot_update_above_limit"));
        }
        self.change(format!("resize {to}"), |fleet| fleet.desired = to)
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        self.change(format!("release {worker}"), |fleet| {
            fleet.workers.retain(|other| &*other.id != worker);
            fleet.desired -= u32::from(shrink);
        })
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        self.change("configure".to_owned(), |fleet| fleet.apply(control.clone()))
    }

    async fn cpu(&self, workers: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
        let cpu = self.site().cpu.clone().transpose()?;
        Ok(workers.iter().filter_map(|id| Some((id.clone(), cpu?))).collect())
    }
}

#[async_trait]
impl Audit for Backend {
    async fn send(&self, entries: &[AuditEntry]) -> Result<(), Failure> {
        self.site().audit.extend_from_slice(entries);
        Ok(())
    }
}

/// A store in which writes to one item are throttled.
#[derive(Default)]
pub struct Throttled {
    pub key: Mutex<Option<&'static str>>,
    items: MemoryStore,
}

#[async_trait]
impl Store for Throttled {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        self.items.get(keys).await
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        if *self.key.lock().unwrap() == Some(key) {
            return Err(Failure::new(FailureKind::Throttled, "slow down"));
        }
        self.items.update(key, update).await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.items.delete(key).await
    }
}

pub struct Rig {
    pub config: Config,
    pub store: Arc<dyn Store>,
    pub clock: Arc<dyn Clock>,
    backends: BTreeMap<String, Arc<Backend>>,
}

impl Rig {
    /// Each pool is (name, workers, settings).
    pub fn new(pools: &[(&str, u32, &str)]) -> Self {
        let section = |(name, _, settings): &(&str, u32, &str)| {
            let own = format!("{{ kind = 'custom', name = '{name}' }}");
            let workers = if settings.contains("workers =") { "" } else { "workers = 'unknown'" };
            format!("[pools.{name}]\nfleet = {own}\nqueues = [{own}]\nidle_time = '0s'\n{workers}\n{settings}\n")
        };
        let config = Config::parse(&pools.iter().map(section).collect::<String>()).unwrap();
        let backend = |&(name, desired, _): &(&str, u32, &str)| {
            let workers = (1..=desired).map(|n| Worker { id: format!("w{n}").into(), ..Worker::default() }).collect();
            let fleet = FleetReading { desired, workers, victims: Victims::Named, ..FleetReading::default() };
            let site = Site { fleet, readings: [Ok(QueueReading::counts(0, 0))].into(), ..Site::default() };
            (name.to_owned(), Arc::new(Backend(Mutex::new(site))))
        };
        let (start, began) = ("2027-01-04T12:00:00Z".parse::<Timestamp>().unwrap(), Instant::now());
        let clock = Arc::new(move || start + began.elapsed());
        Self { config, store: Arc::new(MemoryStore::default()), clock, backends: pools.iter().map(backend).collect() }
    }

    pub fn site(&self, pool: &str) -> MutexGuard<'_, Site> {
        self.backends[pool].site()
    }

    pub fn waiting(&self, pool: &str, jobs: u64) {
        self.site(pool).readings = [Ok(QueueReading::counts(jobs, 0))].into();
    }

    /// A new engine each time, as after a restart.
    pub fn engine(&self) -> Engine {
        let connect = |(name, pool): (&String, &spec::Pool)| {
            let backend = &self.backends[name];
            Connected {
                pool: pool.clone(),
                queues: vec![backend.clone()],
                fleet: backend.clone(),
                audit: Some(backend.clone()),
            }
        };
        Engine::new(
            self.config.pools.iter().map(connect).collect(),
            &self.config.budgets,
            self.store.clone(),
            &self.config.state.identity(),
        )
        .with_clock(self.clock.clone())
    }

    /// One tick, and then a minute's pause. Returns the first pool's report.
    pub async fn tick(&self) -> PoolReport {
        let report = self.engine().tick().await.remove(0);
        sleep(Duration::from_secs(60)).await;
        report
    }

    /// The ticks after which one more finds the queue quiet for long enough.
    pub async fn nearly_quiet(self) -> Self {
        self.tick().await;
        self.tick().await;
        self
    }
}
