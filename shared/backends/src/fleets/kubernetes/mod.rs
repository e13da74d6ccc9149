//! A Kubernetes Deployment or StatefulSet.

mod advice;
mod cluster;
mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use headcount_core::config::{KubernetesFleet, Pool};
use headcount_core::{Failure, FleetReading, Victims, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};
use tokio::time::{Instant, sleep};

use super::{in_number_order, tagged};
use crate::Context;
use crate::failures::{midway, no_such_worker, unsent};
use cluster::Cluster;
use workload::{Kind, Pod, Workload};

/// How long a release waits for the controller to react, and how often it looks.
const CONTROLLER_WAIT: Duration = Duration::from_secs(4);
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// No pod starts this quickly.
const LINGERING: Duration = Duration::from_millis(400);
const PENDING: &str = "status.phase=Pending";

pub struct Kubernetes {
    settings: KubernetesFleet,
    cluster: Cluster,
}

impl Kubernetes {
    pub fn new(settings: &KubernetesFleet, context: &Context) -> Self {
        Self { settings: settings.clone(), cluster: Cluster::new(settings, context) }
    }

    async fn workload(&self) -> Result<Workload<'_>, Failure> {
        Workload::read(&self.cluster, &self.settings).await
    }

    /// The workload and its live pods, once the controller has done all that it was last asked to.
    async fn at_rest(&self) -> Result<(Workload<'_>, Vec<Pod>), Failure> {
        let deadline = Instant::now() + CONTROLLER_WAIT;
        loop {
            let workload = self.workload().await?;
            let pods = live_pods(&workload, "").await?;
            if workload.is_seen() && workload.is_uniform(pods.len()) && pods.len() <= workload.replicas as usize {
                return Ok((workload, pods));
            } else if Instant::now() > deadline {
                return Err(Failure::refused(format!("Kubernetes is still changing the pods of {}", workload.name)));
            }
            sleep(2 * LOOK_EVERY).await;
        }
    }
}

async fn live_pods(workload: &Workload<'_>, fields: &str) -> Result<Vec<Pod>, Failure> {
    Ok(workload.pods(fields).await?.into_iter().filter(|pod| pod.state() != WorkerState::Out).collect())
}

/// Takes back the place of a pod that has just been deleted.
///
/// A Deployment that shrinks removes a pod that has not started before any that has, but one that is not ready before
/// the cheapest. A deletion cost alone would thus lose a busy pod that fails its probe. So the idle pod is deleted by
/// name, and the size is lowered while its replacement has not started.
async fn withdraw_replacement(workload: &Workload<'_>, before: &[Pod]) -> Result<(), Failure> {
    let known: BTreeSet<&str> = before.iter().map(|pod| pod.metadata.uid.as_str()).collect();
    let deadline = Instant::now() + CONTROLLER_WAIT;
    while Instant::now() < deadline {
        let pending = live_pods(workload, PENDING).await?;
        if let Some(replacement) = pending.iter().find(|pod| !known.contains(pod.metadata.uid.as_str())) {
            // Without the cost, another pod that has not started may go in its place, which does no harm.
            let _ = workload.make_cheapest(replacement).await;
            workload.shrink_by_one().await?;
            return see_it_withdrawn(workload, &known).await;
        }
        sleep(LOOK_EVERY).await;
    }
    // No replacement has come, as under a quota, so lowering the size removes no pod.
    if live_pods(workload, "").await?.len() < workload.replicas as usize {
        return workload.shrink_by_one().await;
    }
    Err(Failure::refused("the pod was deleted, but its replacement started before the size could be lowered"))
}

/// Should the controller be so slow that the replacement starts first, it would remove another pod. So a replacement
/// that lingers is deleted, which leaves the controller a newer one to remove, or none.
async fn see_it_withdrawn(workload: &Workload<'_>, known: &BTreeSet<&str>) -> Result<(), Failure> {
    let (deadline, mut pause) = (Instant::now() + CONTROLLER_WAIT, LOOK_EVERY);
    while Instant::now() < deadline {
        sleep(pause).await;
        let pending = live_pods(workload, PENDING).await?;
        let Some(lingering) = pending.iter().find(|pod| !known.contains(pod.metadata.uid.as_str())) else { break };
        if pause == LINGERING {
            // The controller may just have removed it.
            let _ = workload.delete(lingering).await;
        }
        pause = LINGERING.min(2 * pause);
    }
    Ok(())
}

#[async_trait]
impl Fleet for Kubernetes {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let workload = self.workload().await?;
        let listed = workload.pods("").await?.into_iter().map(|pod| {
            let state = pod.state();
            tagged(&pod.metadata.name, state, pod.metadata.creation_timestamp, pod.metadata.labels)
        });
        let (desired, listed) = (workload.replicas, listed.collect());
        let (victims, workers) = match workload.kind {
            Kind::Deployment if workload.is_rolling_out() => (Victims::Any, listed),
            Kind::Deployment => (Victims::Named, listed),
            Kind::StatefulSet => (
                Victims::Last,
                in_number_order(&format!("{}-", workload.name), workload.first_ordinal(), desired, listed),
            ),
        };
        Ok(FleetReading {
            desired,
            workers,
            victims,
            launch_failure: workload.creation_failure(),
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        self.workload().await.map_err(unsent)?.scale_to(to).await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let (workload, pods) = self.at_rest().await.map_err(unsent)?;
        let pod = pods.iter().find(|pod| pod.metadata.name == worker).ok_or_else(|| no_such_worker(worker))?;
        if shrink && workload.kind == Kind::StatefulSet {
            let last =
                format!("{}-{}", workload.name, (workload.first_ordinal() + workload.replicas).saturating_sub(1));
            if worker != last {
                return Err(Failure::refused(format!("Kubernetes would remove {last} first, and not {worker}")));
            }
            return workload.shrink_by_one().await;
        }
        workload.delete(pod).await?;
        if shrink { withdraw_replacement(&workload, &pods).await.map_err(midway) } else { Ok(()) }
    }

    async fn inspect(&self, _: &Pool) -> Vec<Advice> {
        match self.workload().await {
            Ok(workload) => advice::on(&workload).await,
            Err(_) => Vec::new(),
        }
    }
}
