//! What a platform does with a fleet by itself, taking the worse reading where its documents are silent.

use std::time::Duration;

use headcount_core::{Controls, FleetReading, Owner, Victims, WorkerId, WorkerState};
use tokio::time::{Instant, sleep};

use crate::Promise;
use crate::checks::{self, Watch};
use crate::cloud::{Cloud, World};
use crate::framework::{self, Process};
use crate::operator::Operations;
use crate::scenario::{Mode, Platform};
use crate::worker::Instance;

const TURN: Duration = Duration::from_secs(5);
pub const HOOK_TIMEOUT: Duration = Duration::from_secs(1800);
pub const SHUTDOWN: Duration = Duration::from_secs(10);
/// What a worker that finishes its jobs on the stop signal is given for them.
pub const GRACE_PERIOD: Duration = Duration::from_secs(120);

pub struct Fleet {
    mode: Mode,
    pub platform: Platform,
    pub desired: u32,
    /// Counts the changes of `desired`, for platforms whose resize is a compare-and-swap.
    pub version: u64,
    /// When the call was sent that lowered `desired`, if it was ours.
    pub lowered_by_us: Option<Instant>,
    pub instances: Vec<Instance>,
    /// Of a framework.
    pub processes: Vec<Process>,
    pub owner: Owner,
    pub controls: Option<Controls>,
    pub no_capacity_until: Option<Instant>,
    pub operations: Operations,
    pub watch: Watch,
    pub stale_reading: Option<FleetReading>,
    /// It has had a dead worker that nothing shows to be dead. Each run has at most one.
    pub had_dead_worker: bool,
    /// The numbers of instances that have gone back to the warm pool.
    warm: Vec<u32>,
    launched: u32,
}

impl Fleet {
    pub fn new(mode: Mode, platform: Platform) -> Self {
        let has_mark = matches!(platform, Platform::Group | Platform::Deployment);
        Self {
            mode,
            processes: Vec::new(),
            platform,
            desired: 0,
            version: 0,
            lowered_by_us: None,
            instances: Vec::new(),
            owner: if has_mark { Owner::Nobody } else { Owner::Unmarkable },
            controls: (platform == Platform::Group).then(Controls::default),
            no_capacity_until: None,
            operations: Operations::default(),
            watch: Watch::default(),
            stale_reading: None,
            had_dead_worker: false,
            warm: Vec::new(),
            launched: 0,
        }
    }

    pub fn instance(&mut self, id: &str) -> Option<&mut Instance> {
        self.instances.iter_mut().find(|instance| &*instance.worker.id == id)
    }

    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.worker.is_live())
    }

    pub fn has_hook(&self) -> bool {
        self.controls.as_ref().is_some_and(|controls| controls.drain_hook)
    }

    pub fn set_desired(&mut self, desired: u32) {
        self.desired = desired;
        self.version += 1;
    }

    fn lacks_capacity(&self) -> bool {
        self.no_capacity_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn reading(&self) -> FleetReading {
        FleetReading {
            desired: self.desired,
            zones: 3,
            workers: self.instances.iter().map(|instance| instance.worker.clone()).collect(),
            victims: match self.platform {
                Platform::Group | Platform::Deployment => Victims::Named,
                Platform::Numbered => Victims::Last,
                Platform::Service => Victims::Any,
            },
            owner: self.owner.clone(),
            controls: self.controls.clone(),
            launch_failure: self.lacks_capacity().then(|| "InsufficientInstanceCapacity".to_owned()),
            grace_period: Some(GRACE_PERIOD),
            ..FleetReading::default()
        }
    }

    /// Termination ignores protection, and waits at the drain hook if there is one.
    pub fn terminate(&mut self, id: &str) {
        let is_graceful = self.mode == Mode::Graceful;
        let (state, wait) = match self.has_hook() {
            true => (WorkerState::Leaving, HOOK_TIMEOUT),
            false => (WorkerState::Out, if is_graceful { GRACE_PERIOD } else { SHUTDOWN }),
        };
        if let Some(instance) = self.instance(id).filter(|instance| instance.worker.is_live()) {
            instance.worker.state = state;
            instance.ends_at = Some(Instant::now() + wait);
            if is_graceful {
                instance.intake.set_open(false);
            }
        }
    }

    /// Whether the platform has yet to act on a size that was lowered to `size`.
    pub fn counted_above(&self, size: u32) -> bool {
        self.lowered_by_us.is_none() && self.counted().count() > size as usize
    }

    /// The live instances that count toward `desired`. A group replaces an unhealthy one before it ends it.
    fn counted(&self) -> impl Iterator<Item = &Instance> {
        self.live().filter(|instance| self.platform != Platform::Group || instance.worker.trouble.is_none())
    }
}

/// Launches, boots and ends instances.
pub async fn reconcile_forever(world: World) {
    loop {
        sleep(TURN).await;
        let mut cloud = world.lock();
        let needs_worker = world.scenario.broker_needs_worker;
        cloud.queues.values_mut().for_each(|queue| queue.remember_counts(needs_worker));
        for pool in world.scenario.config.pools.keys() {
            let fleet = cloud.fleet(pool);
            fleet.stale_reading = Some(fleet.reading());
            end_excess(&mut cloud, pool);
            launch_missing(&mut cloud, pool);
            move_lives_on(&world, &mut cloud, pool);
            framework::turn(&mut cloud, pool, true);
        }
    }
}

fn end_excess(cloud: &mut Cloud, pool: &str) {
    let dice = cloud.rng.usize(..720);
    let fleet = cloud.fleet(pool);
    let mut order: Vec<&Instance> = fleet.counted().collect();
    let excess = match fleet.platform {
        Platform::Numbered => order.iter().filter(|instance| instance.number > fleet.desired).count(),
        _ => order.len().saturating_sub(fleet.desired as usize),
    };
    let turn = dice % order.len().max(1);
    match fleet.platform {
        Platform::Group => order.retain(|instance| instance.worker.protected == Some(false)),
        Platform::Deployment => {
            order.rotate_left(turn);
            order.sort_by_key(|instance| instance.worker.state == WorkerState::InService);
        }
        Platform::Numbered => order.reverse(),
        Platform::Service => order.rotate_left(turn),
    }
    let victims: Vec<WorkerId> = order.iter().take(excess).map(|instance| instance.worker.id.clone()).collect();
    // The hook holds a victim, so its end is settled later.
    let sent = fleet.lowered_by_us.filter(|_| !fleet.has_hook());
    for id in victims {
        if let Some(sent) = sent {
            checks::we_end(cloud, pool, &id, sent);
        }
        cloud.fleet(pool).terminate(&id);
    }
}

fn launch_missing(cloud: &mut Cloud, pool: &str) {
    let fleet = cloud.fleet(pool);
    let missing = (fleet.desired as usize).saturating_sub(fleet.counted().count());
    for _ in 0..if fleet.lacks_capacity() { 0 } else { missing } {
        let is_warm = cloud.scenario.platform == Platform::Group && cloud.fault("start from a warm pool", 0.1);
        let fleet = cloud.fleet(pool);
        let is_taken = |number: &u32| fleet.instances.iter().any(|instance| instance.number == *number);
        let number = match fleet.platform {
            Platform::Numbered => (1..=fleet.desired).find(|number| !is_taken(number)),
            _ => fleet.warm.pop_if(|_| is_warm).or(Some(fleet.launched + 1)),
        };
        // A number is free only once its last holder has gone.
        let Some(number) = number else { break };
        let comes_back = number <= fleet.launched;
        fleet.launched = fleet.launched.max(number);
        if comes_back {
            cloud.count("id that comes back");
        }
        let mut instance = Instance::launch(cloud, pool, number);
        if is_warm && !comes_back {
            instance.worker.launched = Some(cloud.now() - Duration::from_secs(3600));
        }
        let instances = &mut cloud.fleet(pool).instances;
        instances.push(instance);
        instances.sort_by_key(|instance| instance.number);
    }
}

fn move_lives_on(world: &World, cloud: &mut Cloud, pool: &str) {
    let fleet = cloud.fleet(pool);
    let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
    let replaced = fleet.live().filter(|instance| is_due(instance.replaced_at));
    let replaced: Vec<WorkerId> = replaced.map(|instance| instance.worker.id.clone()).collect();
    replaced.iter().for_each(|id| fleet.terminate(id));

    for mut instance in std::mem::take(&mut fleet.instances) {
        let is_reclaimed = instance.spot_ends_at.is_some_and(|at| at <= cloud.now());
        let has_finished =
            world.scenario.mode == Mode::Graceful && !instance.worker.is_live() && instance.jobs.is_empty();
        if !is_due(instance.ends_at) && !is_reclaimed && !has_finished {
            instance.turn(world, cloud, pool);
            cloud.fleet(pool).instances.push(instance);
            continue;
        }
        if instance.worker.state == WorkerState::Leaving && !is_reclaimed && !instance.jobs.is_empty() {
            let id = &instance.worker.id;
            cloud.violation(Promise::BusyWorker, format!("our hook timed out under a busy worker, {pool}/{id}"));
        }
        instance.crash(Instant::now());
        if instance.ended_by_us.is_none() && !is_reclaimed {
            cloud.fleet(pool).warm.push(instance.number);
        }
    }
}
