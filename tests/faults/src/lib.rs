//! The real engine and the real agent under seeded faults, in virtual time.
//!
//! A seed picks the workers, their platform, a configuration, a workload and every fault, so a failure is replayed by
//! its seed alone. A run has a storm, in which jobs arrive and anything may fail, and then a calm, in which the fleet
//! must converge.

mod agent;
mod checks;
mod cloud;
mod fleet;
mod framework;
mod network;
mod operator;
mod platform;
mod proxy;
mod queue;
mod scaler;
mod scenario;
mod stock;
mod storm;
mod worker;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use headcount_engine::Decision;
use tokio::time::{Instant, sleep};

use cloud::World;
pub use scenario::{Mode, Platform};

const STORM: Duration = Duration::from_secs(20 * 60);
/// Long enough for the last jobs, a boot deadline and two paid hours.
const CALM: Duration = Duration::from_secs(5 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    On,
    /// Agents never hear of a drain, and an idle report counts as consent. It shows that the checks can fail.
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// No job is cut off but as its mode allows.
    BusyWorker,
    NoJobLost,
    /// Min, max, budgets and profiles hold.
    Limits,
    KeepsWhatItNeeds,
    NoStarving,
    NoFlapping,
    OneOwner,
    Converges,
    NoPanic,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub seed: u64,
    pub mode: Mode,
    pub promise: Promise,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} ({:?}) breaks {:?} {}", self.seed, self.mode, self.promise, self.what)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// The first of each seed.
    pub violations: Vec<Violation>,
    /// How often each fault, and each thing worth testing, happened.
    pub events: BTreeMap<&'static str, u64>,
    pub seeds: BTreeMap<(Mode, Platform), u64>,
    /// Every decision of one seed. A run of many seeds keeps none.
    pub decisions: Vec<Decision>,
}

/// Runs one seed, up to its first violation. With `narrate`, every decision and fault is printed.
pub fn run(seed: u64, handshake: Handshake, narrate: bool) -> Findings {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O needs no resources").block_on(async {
        let world = World::new(seed, handshake, narrate);
        world.spawn(platform::reconcile_forever(world.clone()));
        world.spawn(scaler::tick_forever(world.clone()));
        world.spawn(storm::send_jobs(world.clone()));
        world.spawn(storm::break_things(world.clone()));
        if world.scenario.has_rival {
            world.spawn(scaler::rival(world.clone()));
        }
        sleep(STORM).await;
        world.lock().stormy = false;
        wait_for_convergence(&world).await;

        let mut cloud = world.lock();
        Findings {
            violations: cloud.violations.iter().take(1).cloned().collect(),
            events: cloud.events.clone(),
            seeds: [((world.scenario.mode, world.scenario.platform), 1)].into(),
            decisions: std::mem::take(&mut cloud.decisions),
        }
    })
}

async fn wait_for_convergence(world: &World) {
    let calm_since = Instant::now();
    while world.lock().violations.is_empty() {
        sleep(Duration::from_secs(30)).await;
        storm::end_ambiguous_retries(&mut world.lock());
        checks::no_job_starves(&mut world.lock(), calm_since);
        match checks::unsettled(world).await {
            None => break,
            Some(why) if calm_since.elapsed() >= CALM => world.lock().violation(Promise::Converges, why),
            Some(_) => {}
        }
    }
}

/// Runs the seeds on every core, and adds up what they found.
pub fn run_all(seeds: Range<u64>, handshake: Handshake) -> Findings {
    let (seeds, all) = (Mutex::new(seeds), Mutex::new(Findings::default()));
    let next = || seeds.lock().expect("no panic holds it").next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let found = std::panic::catch_unwind(|| run(seed, handshake, false));
                    let found = found.unwrap_or_else(|_| Findings::of_a_panic(seed));
                    all.lock().expect("no panic holds it").add(found);
                }
            });
        }
    });
    all.into_inner().expect("no panic holds it")
}

impl Findings {
    fn of_a_panic(seed: u64) -> Self {
        let violation = Violation { seed, mode: Mode::of(seed), promise: Promise::NoPanic, what: String::new() };
        Self { violations: vec![violation], ..Self::default() }
    }

    fn add(&mut self, other: Self) {
        self.violations.extend(other.violations);
        other.events.into_iter().for_each(|(event, count)| *self.events.entry(event).or_default() += count);
        other.seeds.into_iter().for_each(|(kind, count)| *self.seeds.entry(kind).or_default() += count);
    }
}
