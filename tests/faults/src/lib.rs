//! The real engine and the real agent under seeded faults, in virtual time.
//!
//! A seed picks a configuration, a workload and every fault, so a failure is replayed by its seed alone. A run has a
//! storm, in which jobs arrive and anything may fail, and then a calm, in which the fleet must converge.

mod cloud;
mod group;
mod network;
mod queue;
mod scaler;
mod scenario;
mod storm;
mod worker;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::sleep;

use cloud::World;

const STORM: Duration = Duration::from_secs(20 * 60);
/// Long enough for the last jobs, a boot deadline and two paid hours.
const CALM: Duration = Duration::from_secs(4 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    On,
    /// Agents never hear of a drain, and an idle report counts as consent. It shows that the checks can fail.
    Off,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// Each begins with its seed.
    pub violations: Vec<String>,
    /// How often each fault, and each thing worth testing, happened.
    pub events: BTreeMap<&'static str, u64>,
}

/// Runs one seed. With `narrate`, every decision and fault is printed.
pub fn run(seed: u64, handshake: Handshake, narrate: bool) -> Findings {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O needs no resources").block_on(async {
        let world = World::new(seed, handshake, narrate);
        tokio::spawn(group::reconcile_forever(world.clone()));
        tokio::spawn(scaler::tick_forever(world.clone()));
        tokio::spawn(storm::send_jobs(world.clone()));
        tokio::spawn(storm::break_things(world.clone()));

        sleep(STORM).await;
        world.lock().stormy = false;
        let mut unsettled = None;
        for _ in 0..CALM.as_secs() / 30 {
            sleep(Duration::from_secs(30)).await;
            unsettled = world.unsettled().await;
            if unsettled.is_none() {
                break;
            }
        }
        let mut cloud = world.lock();
        unsettled.into_iter().for_each(|why| cloud.violation(format!("no convergence: {why}")));
        let violations = cloud.violations.iter().map(|what| format!("seed {seed}: {what}")).collect();
        Findings { violations, events: cloud.events.clone() }
    })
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
                    let found = found.unwrap_or_else(|_| Findings {
                        violations: vec![format!("seed {seed}: panic")],
                        ..Findings::default()
                    });
                    let mut all = all.lock().expect("no panic holds it");
                    all.violations.extend(found.violations.into_iter().take(1));
                    found.events.into_iter().for_each(|(event, count)| *all.events.entry(event).or_default() += count);
                }
            });
        }
    });
    all.into_inner().expect("no panic holds it")
}
