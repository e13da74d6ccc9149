//! All that exists in a run, behind one lock, and the record of what went wrong.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use headcount_core::Timestamp;
use headcount_engine::{Clock, Decision};
use headcount_store::MemoryStore;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::platform::Fleet;
use crate::queue::JobList;
use crate::scenario::{self, Scenario};
use crate::{Handshake, Promise, Violation};

#[derive(Clone)]
pub struct World {
    cloud: Arc<Mutex<Cloud>>,
    pub scenario: Arc<Scenario>,
    pub store: Arc<MemoryStore>,
    pub handshake: Handshake,
}

pub struct Cloud {
    pub scenario: Arc<Scenario>,
    pub rng: Rng,
    pub stormy: bool,
    /// When the last of the faults that have begun will be over.
    pub troubled_until: Instant,
    /// The chance that one call fails in the storm.
    pub failure_rate: f64,
    pub queues: BTreeMap<String, JobList>,
    /// By pool.
    pub fleets: BTreeMap<String, Fleet>,
    pub violations: Vec<Violation>,
    pub events: BTreeMap<&'static str, u64>,
    pub decisions: Vec<Decision>,
    /// The seconds by which every machine's clock has been set back.
    set_back_s: Arc<AtomicU64>,
    start: (Timestamp, Instant),
    seed: u64,
    narrate: bool,
}

impl World {
    pub fn new(seed: u64, handshake: Handshake, narrate: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Arc::new(Scenario::new(seed, &mut rng));
        let pools = &scenario.config.pools;
        let queues = pools.values().flat_map(|pool| &pool.queues);
        let cloud = Cloud {
            scenario: Arc::clone(&scenario),
            failure_rate: [0.0, 0.01, 0.05, 0.15][rng.usize(..4)],
            rng,
            stormy: true,
            troubled_until: Instant::now(),
            queues: queues.map(|queue| (queue.name.to_owned(), JobList::default())).collect(),
            fleets: pools.keys().map(|name| (name.clone(), Fleet::new(scenario.mode, scenario.platform))).collect(),
            violations: Vec::new(),
            events: BTreeMap::new(),
            decisions: Vec::new(),
            set_back_s: Arc::default(),
            start: (scenario::START.parse().expect("a timestamp"), Instant::now()),
            seed,
            narrate,
        };
        cloud.say(|| {
            let Scenario { mode, platform, acknowledges_first, broker_needs_worker, text, .. } = &*scenario;
            format!(
                "{mode:?} on a {platform:?}; acknowledges first: {acknowledges_first}; \
                 the broker needs a worker: {broker_needs_worker}\n{text}"
            )
        });
        Self { cloud: Arc::new(Mutex::new(cloud)), scenario, store: Arc::default(), handshake }
    }

    /// Starts a task whose panic is a violation. The runtime would only print it.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) -> AbortHandle {
        let world = self.clone();
        let watched = async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                world.lock().violation(Promise::NoPanic, "a task panicked".to_owned());
            }
        };
        tokio::spawn(watched).abort_handle()
    }

    pub fn lock(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cloud {
    /// The true time, which the platform keeps.
    pub fn now(&self) -> Timestamp {
        self.start.0 + self.start.1.elapsed()
    }

    /// A machine's clock, which is off by up to `most` either way.
    pub fn skewed_clock(&mut self, most: Duration) -> Arc<dyn Clock> {
        let start = self.start.0 - most + (2 * most).mul_f64(self.rng.f64());
        let (began, set_back_s) = (self.start.1, Arc::clone(&self.set_back_s));
        Arc::new(move || start + began.elapsed() - Duration::from_secs(set_back_s.load(Ordering::Relaxed)))
    }

    pub fn set_clocks_back(&mut self, by: Duration) {
        self.say(|| format!("the clocks are set back by {by:.0?}"));
        self.set_back_s.fetch_add(by.as_secs(), Ordering::Relaxed);
    }

    /// Whether a fault with this chance happens now. None does in the calm.
    pub fn fault(&mut self, name: &'static str, chance: f64) -> bool {
        let happens = self.stormy && self.rng.f64() < chance;
        if happens {
            self.count(name);
        }
        happens
    }

    /// The end of a fault that begins now.
    pub fn lasting(&mut self, least_s: f64, most_s: f64) -> Instant {
        let end = Instant::now() + self.between(least_s, most_s);
        self.troubled_until = self.troubled_until.max(end);
        end
    }

    pub fn between(&mut self, least_s: f64, most_s: f64) -> Duration {
        Duration::from_secs_f64(least_s + (most_s - least_s) * self.rng.f64())
    }

    pub fn fleet(&mut self, pool: &str) -> &mut Fleet {
        self.fleets.get_mut(pool).expect("every pool has a fleet")
    }

    pub fn queue(&mut self, name: &str) -> &mut JobList {
        self.queues.get_mut(name).expect("every queue exists")
    }

    pub fn count(&mut self, event: &'static str) {
        *self.events.entry(event).or_default() += 1;
    }

    pub fn say(&self, what: impl FnOnce() -> String) {
        if self.narrate {
            println!("{:.1} {}", self.now(), what());
        }
    }

    pub fn violation(&mut self, promise: Promise, what: String) {
        self.say(|| format!("VIOLATION {what}"));
        let (seed, mode) = (self.seed, self.scenario.mode);
        self.violations.push(Violation { seed, mode, promise, what: format!("at {:.0}: {what}", self.now()) });
    }
}
