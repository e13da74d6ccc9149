//! All that exists in a run, behind one lock, and the record of what went wrong.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use headcount_core::Timestamp;
use headcount_core::config::{Config, Rule};
use headcount_engine::store::MemoryStore;
use headcount_engine::{AgentBook, Clock, agent_key};
use tokio::time::Instant;

use crate::group::Group;
use crate::queue::JobList;
use crate::{Handshake, scenario};

#[derive(Clone)]
pub struct World {
    cloud: Arc<Mutex<Cloud>>,
    pub config: Arc<Config>,
    pub store: Arc<MemoryStore>,
    pub handshake: Handshake,
}

pub struct Cloud {
    pub rng: Rng,
    pub stormy: bool,
    /// The chance that one call fails in the storm.
    pub failure_rate: f64,
    pub queues: BTreeMap<String, JobList>,
    pub groups: BTreeMap<String, Group>,
    pub violations: Vec<String>,
    pub events: BTreeMap<&'static str, u64>,
    start: (Timestamp, Instant),
    narrate: bool,
}

impl World {
    pub fn new(seed: u64, handshake: Handshake, narrate: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let text = scenario::configuration(&mut rng);
        let config = scenario::parse(&text);
        let queues = config.pools.values().flat_map(|pool| &pool.queues);
        let cloud = Cloud {
            failure_rate: [0.0, 0.01, 0.05, 0.15][rng.usize(..4)],
            rng,
            stormy: true,
            queues: queues.map(|queue| (queue.source.name().to_owned(), JobList::default())).collect(),
            groups: config.pools.keys().map(|name| (name.clone(), Group::default())).collect(),
            violations: Vec::new(),
            events: BTreeMap::new(),
            start: (scenario::START.parse().expect("a timestamp"), Instant::now()),
            narrate,
        };
        cloud.say(|| text);
        Self { cloud: Arc::new(Mutex::new(cloud)), config: Arc::new(config), store: Arc::default(), handshake }
    }

    pub fn lock(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the run has not converged: every job done, every fleet at its min, and nobody left drained.
    pub async fn unsettled(&self) -> Option<String> {
        let mut keys = Vec::new();
        {
            let cloud = self.lock();
            if let Some((name, queue)) = cloud.queues.iter().find(|(_, queue)| !queue.is_done()) {
                return Some(format!("queue {name} has jobs that are not done: {:?}", queue.counts()));
            }
            for (name, group) in &cloud.groups {
                let (pool, desired, all) = (&self.config.pools[name], group.desired, group.instances.len());
                let at_work = group.instances.iter().filter(|instance| instance.is_at_work()).count();
                // A wait target that is shorter than a boot keeps one spare for hours after the last job.
                let (min, spare) = (pool.min, u32::from(matches!(pool.rule, Rule::WaitTarget(_))));
                if !(min..=min.max(spare)).contains(&desired) || [all, at_work] != [desired as usize; 2] {
                    return Some(format!(
                        "pool {name} desires {desired} and has {all}, {at_work} at work, for a min of {min}"
                    ));
                }
                keys.extend(group.instances.iter().map(|instance| agent_key(name, None, &instance.worker.id)));
            }
        }
        let records = AgentBook(self.store.clone()).read(&keys).await.expect("the store itself never fails");
        keys.iter()
            .zip(records)
            .find(|(_, record)| record.drain.is_some())
            .map(|(key, _)| format!("{key} is left drained"))
    }
}

impl Cloud {
    pub fn now(&self) -> Timestamp {
        self.start.0 + self.start.1.elapsed()
    }

    /// A machine's clock, which is off by up to `most` either way.
    pub fn skewed_clock(&mut self, most: Duration) -> Arc<dyn Clock> {
        let (start, began) = (self.start.0 - most + (2 * most).mul_f64(self.rng.f64()), self.start.1);
        Arc::new(move || start + began.elapsed())
    }

    /// Whether a fault with this chance happens now. None does in the calm.
    pub fn fault(&mut self, name: &'static str, chance: f64) -> bool {
        let happens = self.stormy && self.rng.f64() < chance;
        if happens {
            self.count(name);
        }
        happens
    }

    pub fn between(&mut self, least_s: f64, most_s: f64) -> Duration {
        Duration::from_secs_f64(least_s + (most_s - least_s) * self.rng.f64())
    }

    pub fn group(&mut self, pool: &str) -> &mut Group {
        self.groups.get_mut(pool).expect("every pool has a group")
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

    pub fn violation(&mut self, what: String) {
        self.say(|| format!("VIOLATION {what}"));
        self.violations.push(format!("at {:.0}: {what}", self.now()));
    }
}
