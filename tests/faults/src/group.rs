//! An Auto Scaling group as AWS documents it, taking the worse reading where the documents are silent.

use std::time::Duration;

use async_trait::async_trait;
use headcount_core::{Control, Controls, Failure, FleetReading, Owner, Victims, WorkerId, WorkerState};
use headcount_engine::{Fleet, FleetExtras};
use tokio::time::{Instant, sleep};

use crate::cloud::{Cloud, World};
use crate::worker::Instance;

const TURN: Duration = Duration::from_secs(5);
const HOOK_TIMEOUT: Duration = Duration::from_secs(1800);
const SHUTDOWN: Duration = Duration::from_secs(10);
/// Nothing can exclude a person's change between a reading and a write, so limits are not checked until this long
/// after a tick has stored a reading that shows it.
const OPERATOR_RACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Group {
    pub desired: u32,
    pub instances: Vec<Instance>,
    pub owner: Owner,
    pub controls: Controls,
    pub no_capacity_until: Option<Instant>,
    /// The size that an operator set.
    pub unrecorded_operation: Option<u32>,
    operation_recorded_at: Option<Instant>,
    launched: u32,
    stale_reading: FleetReading,
}

impl Group {
    pub fn instance(&mut self, id: &str) -> Option<&mut Instance> {
        self.instances.iter_mut().find(|instance| &*instance.worker.id == id)
    }

    fn live(&self) -> u32 {
        self.instances.iter().filter(|instance| instance.worker.is_live()).count() as u32
    }

    fn lacks_capacity(&self) -> bool {
        self.no_capacity_until.is_some_and(|until| Instant::now() < until)
    }

    /// A tick has read this size, and stored it.
    pub fn was_recorded_at(&mut self, desired: Option<u32>) {
        let shows_it = desired == self.unrecorded_operation || desired == Some(self.desired);
        if shows_it && self.unrecorded_operation.take().is_some() {
            self.operation_recorded_at = Some(Instant::now());
        }
    }

    fn was_just_operated(&self) -> bool {
        self.unrecorded_operation.is_some() || self.operation_recorded_at.is_some_and(|at| at.elapsed() < OPERATOR_RACE)
    }

    fn reading(&self) -> FleetReading {
        FleetReading {
            desired: self.desired,
            zones: 3,
            workers: self.instances.iter().map(|instance| instance.worker.clone()).collect(),
            victims: Victims::Named,
            owner: Owner::from_mark(self.owner.name().map(str::to_owned)),
            controls: Some(self.controls.clone()),
            launch_failure: self.lacks_capacity().then(|| "InsufficientInstanceCapacity".to_owned()),
            ..FleetReading::default()
        }
    }

    /// Termination ignores protection, and waits at the drain hook if there is one.
    pub fn terminate(&mut self, id: &str) {
        let hook = self.controls.drain_hook;
        if let Some(instance) = self.instance(id).filter(|instance| instance.worker.is_live()) {
            let (state, wait) = if hook { (WorkerState::Leaving, HOOK_TIMEOUT) } else { (WorkerState::Out, SHUTDOWN) };
            (instance.worker.state, instance.ends_at) = (state, Some(Instant::now() + wait));
        }
    }
}

/// Launches, boots and ends instances.
pub async fn reconcile_forever(world: World) {
    loop {
        sleep(TURN).await;
        let mut cloud = world.lock();
        cloud.queues.values_mut().for_each(|queue| queue.remember_counts());
        for pool in world.config.pools.keys() {
            let group = cloud.group(pool);
            group.stale_reading = group.reading();
            let (short, excess) =
                (group.desired.saturating_sub(group.live()), group.live().saturating_sub(group.desired));
            let exposed = group.instances.iter().filter(|it| it.worker.is_live() && it.worker.protected == Some(false));
            let victims: Vec<WorkerId> = exposed.take(excess as usize).map(|it| it.worker.id.clone()).collect();
            victims.iter().for_each(|id| group.terminate(id));
            for _ in 0..if group.lacks_capacity() { 0 } else { short } {
                let group = cloud.group(pool);
                group.launched += 1;
                let (number, protected) = (group.launched, group.controls.protects_new);
                let instance = Instance::launch(&mut cloud, number, protected);
                cloud.group(pool).instances.push(instance);
            }
            let mut instances = std::mem::take(&mut cloud.group(pool).instances);
            instances.retain_mut(|instance| instance.turn(&world, &mut cloud, pool));
            cloud.group(pool).instances = instances;
        }
    }
}

/// The group as the scaler reaches it. Each of the scaler's calls is checked as it lands.
pub struct RemoteGroup {
    pub world: World,
    pub pool: String,
}

impl RemoteGroup {
    async fn call<T: Send + 'static>(
        &self,
        effect: impl FnOnce(&mut Cloud, &str) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let pool = self.pool.clone();
        self.world.call(move |cloud| effect(cloud, &pool)).await
    }
}

/// From here on, the instance's end is our doing.
fn doom(cloud: &mut Cloud, pool: &str, id: &str) -> Result<(), Failure> {
    let instance = cloud.group(pool).instance(id).ok_or(Failure::missing("no such instance"))?;
    instance.ended_by_us = true;
    if !instance.jobs.is_empty() {
        cloud.violation(format!("we ended a busy worker, {pool}/{id}"));
    }
    Ok(())
}

#[async_trait]
impl Fleet for RemoteGroup {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let read = self.call(|cloud, pool| {
            let stale = cloud.fault("stale fleet reading", 0.1);
            let group = cloud.group(pool);
            Ok(if stale && group.stale_reading.zones > 0 { group.stale_reading.clone() } else { group.reading() })
        });
        read.await
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let config = self.world.config.clone();
        self.call(move |cloud, pool| {
            let from = std::mem::replace(&mut cloud.group(pool).desired, to);
            let (limits, operated) = (&config.pools[pool], cloud.groups.values().any(Group::was_just_operated));
            // In a budget, a min may have to wait for another pool to drain.
            let too_few = to < limits.min && (to < from || limits.budget.is_none());
            if (to > limits.max.max(from) || too_few) && !operated {
                cloud.violation(format!("we resized {pool} from {from} to {to}, out of its bounds"));
            }
            let launches = to > from.max(cloud.group(pool).live());
            let total: u32 = cloud.groups.values().map(|group| group.desired).sum();
            if limits.budget.as_ref().is_some_and(|budget| launches && total > config.budgets[budget].max) && !operated
            {
                cloud.violation(format!("we grew {pool} to {to}, which takes the budget to {total}"));
            }
            Ok(())
        })
        .await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let (id, min) = (worker.to_owned(), self.world.config.pools[&self.pool].min);
        self.call(move |cloud, pool| {
            if cloud.fault("refused termination", 0.05) || (shrink && cloud.group(pool).desired == 0) {
                return Err(Failure::refused("min size constraint"));
            }
            let again = cloud.group(pool).instance(&id).is_some_and(|instance| instance.ended_by_us);
            doom(cloud, pool, &id)?;
            let group = cloud.group(pool);
            group.terminate(&id);
            group.desired -= u32::from(shrink);
            if shrink && group.desired < min && !group.was_just_operated() {
                cloud.violation(format!("releasing {id} took {pool} below its min"));
            }
            if shrink && again {
                cloud.violation(format!("a double decrement for {pool}/{id}"));
            }
            cloud.count(if shrink { "release" } else { "replacement" });
            Ok(())
        })
        .await
    }

    fn parallel_releases(&self) -> usize {
        3
    }

    async fn protect(&self, workers: &[WorkerId], on: bool) -> Result<(), Failure> {
        let ids = workers.to_vec();
        self.call(move |cloud, pool| {
            let chosen = cloud.group(pool).instances.iter_mut().filter(|it| ids.contains(&it.worker.id));
            chosen.for_each(|instance| instance.worker.protected = Some(on));
            Ok(())
        })
        .await
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let control = control.clone();
        self.call(move |cloud, pool| {
            let group = cloud.group(pool);
            let mut reading = group.reading();
            reading.apply(control);
            (group.owner, group.controls) = (reading.owner, reading.controls.unwrap_or_default());
            Ok(())
        })
        .await
    }

    async fn extend_leave(&self, worker: &str) -> Result<(), Failure> {
        let id = worker.to_owned();
        self.call(move |cloud, pool| {
            let leaving = cloud.group(pool).instance(&id).filter(|it| it.worker.state == WorkerState::Leaving);
            leaving.into_iter().for_each(|instance| instance.ends_at = Some(Instant::now() + HOOK_TIMEOUT));
            Ok(())
        })
        .await
    }

    async fn finish_leave(&self, worker: &str) -> Result<(), Failure> {
        let id = worker.to_owned();
        self.call(move |cloud, pool| {
            if let Some(instance) = cloud.group(pool).instance(&id).filter(|it| it.worker.state == WorkerState::Leaving)
            {
                (instance.worker.state, instance.ends_at) = (WorkerState::Out, Some(Instant::now() + SHUTDOWN));
                doom(cloud, pool, &id)?;
                cloud.count("hook let go");
            }
            Ok(())
        })
        .await
    }
}
