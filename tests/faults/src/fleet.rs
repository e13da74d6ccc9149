//! A fleet as a scaler reaches it. Each call is checked as it lands.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use headcount_core::{Control, Failure, FleetReading, Worker, WorkerId, WorkerState};
use headcount_engine::{Fleet, FleetExtras};
use tokio::time::Instant;

use crate::cloud::{Cloud, World};
use crate::platform::{HOOK_TIMEOUT, SHUTDOWN};
use crate::scenario::{Mode, Platform};
use crate::{Promise, checks};

/// A CPU figure is the highest of this long.
const CPU_SPAN: Duration = Duration::from_secs(300);

/// Far fewer than on AWS, so that these small fleets have batches too.
const SMALLEST_BATCH: usize = 3;

pub struct RemoteFleet {
    pub world: World,
    pub pool: String,
    /// The caller is not the fleet's owner.
    pub is_rival: bool,
}

impl RemoteFleet {
    /// The effect is also given the time at which the call was sent.
    async fn change(
        &self,
        effect: impl FnOnce(&mut Cloud, &str, Instant) -> Result<(), Failure> + Send + 'static,
    ) -> Result<(), Failure> {
        let (pool, sent) = (self.pool.clone(), Instant::now());
        if self.is_rival {
            self.world.lock().violation(Promise::OneOwner, format!("a second daemon changed {pool}"));
        }
        self.world.call(move |cloud| effect(cloud, &pool, sent)).await
    }
}

fn set_size(cloud: &mut Cloud, pool: &str, to: u32, sent: Instant) {
    let fleet = cloud.fleet(pool);
    let from = fleet.desired;
    fleet.set_desired(to);
    if to < from {
        // Workers that a person has just added, or has just told to go, are not ours to answer for.
        let raced = fleet.operations.added(sent) > 0 || fleet.counted_above(from);
        fleet.lowered_by_us = (!raced).then_some(sent);
    }
    checks::size_is_within_limits(cloud, pool, from, sent);
}

#[async_trait]
impl Fleet for RemoteFleet {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let (pool, is_rival) = (self.pool.clone(), self.is_rival);
        let read = self.world.call(move |cloud| {
            let is_stale = cloud.fault("stale fleet reading", 0.1);
            let fleet = cloud.fleet(&pool);
            Ok(fleet.stale_reading.clone().filter(|_| is_stale).unwrap_or_else(|| fleet.reading()))
        });
        let reading = read.await?;
        if !is_rival {
            self.world.lock().fleet(&self.pool).watch.served = reading.workers.clone();
        }
        Ok(reading)
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let version = self.world.lock().fleet(&self.pool).version;
        self.change(move |cloud, pool, sent| {
            let compares = matches!(cloud.scenario.platform, Platform::Deployment | Platform::Service);
            if compares && cloud.fleet(pool).version != version {
                return Err(Failure::refused("the object has been modified"));
            }
            if to > cloud.scenario.largest_size.max(cloud.fleet(pool).desired) {
                cloud.count("refused size");
                return Err(Failure::refused("cannot_update_above_limit"));
            }
            if to < cloud.fleet(pool).desired {
                cloud.count("size lowered");
            }
            set_size(cloud, pool, to, sent);
            Ok(())
        })
        .await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let id = worker.to_owned();
        // Where the last worker goes first, a release is a resize to one less than the size that was just read.
        let size = self.world.lock().fleet(&self.pool).desired;
        self.change(move |cloud, pool, sent| {
            if cloud.scenario.mode == Mode::SelfProtecting {
                cloud.violation(Promise::BusyWorker, format!("we ended {pool}/{id}, which decides that for itself"));
            }
            if cloud.fault("refused termination", 0.05) || (shrink && cloud.fleet(pool).desired == 0) {
                return Err(Failure::refused("min size constraint"));
            }
            let fleet = cloud.fleet(pool);
            let (desired, platform) = (fleet.desired, fleet.platform);
            let instance = fleet.instance(&id).ok_or(Failure::missing("no such instance"))?;
            let (number, was_ended) = (instance.number, instance.ended_by_us.is_some());
            if shrink && platform == Platform::Numbered && number != size {
                return Err(Failure::refused("it is not the last worker"));
            }
            checks::we_end(cloud, pool, &id, sent);
            cloud.fleet(pool).terminate(&id);
            if shrink && platform == Platform::Numbered {
                set_size(cloud, pool, size - 1, sent);
            } else if shrink {
                set_size(cloud, pool, desired - 1, sent);
                if was_ended {
                    cloud.violation(Promise::Limits, format!("a double decrement for {pool}/{id}"));
                }
            }
            cloud.count(if shrink { "release" } else { "replacement" });
            Ok(())
        })
        .await
    }

    fn release_batch_size(&self, workers: usize) -> usize {
        if self.world.scenario.platform == Platform::Group && workers >= SMALLEST_BATCH { workers } else { 1 }
    }

    /// As on a group: the size is lowered, and the workers are then ended with no decrement.
    async fn release_batch(&self, workers: &[WorkerId], shrink: bool) -> Result<(), Failure> {
        let fleet = self.world.lock().fleet(&self.pool).reading();
        let is_protected = |worker: &Worker| worker.state == WorkerState::InService && worker.protected == Some(true);
        if shrink && !fleet.workers.iter().filter(|worker| worker.is_live()).all(is_protected) {
            return Err(Failure::not_yet("the group has changed since the decision"));
        }
        if shrink {
            let size =
                fleet.desired.checked_sub(workers.len() as u32).ok_or(Failure::refused("min size constraint"))?;
            self.resize(size).await?;
        }
        self.world.lock().count("batch of releases");
        let ends = join_all(workers.iter().map(|worker| self.release(worker, false))).await;
        ends.into_iter().collect::<Result<(), _>>().map_err(Failure::uncertain)
    }

    fn parallel_releases(&self) -> usize {
        if self.world.scenario.platform == Platform::Group { 3 } else { 1 }
    }

    async fn protect(&self, workers: &[WorkerId], on: bool) -> Result<(), Failure> {
        let ids = workers.to_vec();
        self.change(move |cloud, pool, _| {
            if cloud.scenario.mode == Mode::SelfProtecting {
                cloud.violation(Promise::BusyWorker, format!("we changed the protection that {pool}'s workers set"));
            }
            let chosen = cloud.fleet(pool).instances.iter_mut().filter(|instance| ids.contains(&instance.worker.id));
            chosen.for_each(|instance| instance.worker.protected = Some(on));
            Ok(())
        })
        .await
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let control = control.clone();
        self.change(move |cloud, pool, _| {
            let fleet = cloud.fleet(pool);
            let mut reading = fleet.reading();
            reading.apply(control);
            fleet.owner = reading.owner;
            fleet.controls = reading.controls;
            Ok(())
        })
        .await
    }

    async fn extend_leave(&self, worker: &str) -> Result<(), Failure> {
        let id = worker.to_owned();
        self.change(move |cloud, pool, _| {
            let leaving = cloud.fleet(pool).instance(&id).filter(|it| it.worker.state == WorkerState::Leaving);
            leaving.into_iter().for_each(|instance| instance.ends_at = Some(Instant::now() + HOOK_TIMEOUT));
            Ok(())
        })
        .await
    }

    async fn finish_leave(&self, worker: &str) -> Result<(), Failure> {
        let id = worker.to_owned();
        self.change(move |cloud, pool, sent| {
            if let Some(instance) = cloud.fleet(pool).instance(&id).filter(|it| it.worker.state == WorkerState::Leaving)
            {
                instance.worker.state = WorkerState::Out;
                instance.ends_at = Some(Instant::now() + SHUTDOWN);
                checks::we_end(cloud, pool, &id, sent);
                cloud.count("hook let go");
            }
            Ok(())
        })
        .await
    }

    async fn cpu(&self, _: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
        let pool = self.pool.clone();
        let read = self.world.call(move |cloud| {
            let fleet = cloud.fleet(&pool);
            let measured = fleet.live().filter(|_| fleet.platform == Platform::Group);
            let figures = measured.map(|instance| {
                let worked = !instance.jobs.is_empty() || instance.worked_at.is_some_and(|at| at.elapsed() < CPU_SPAN);
                (instance.worker.id.clone(), if worked { 60.0 } else { 1.0 })
            });
            Ok(figures.collect())
        });
        read.await
    }
}
