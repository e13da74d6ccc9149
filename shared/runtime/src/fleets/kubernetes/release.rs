//! Removes one named pod, and no other.
//!
//! A Deployment that shrinks removes a pod that has not started before any that has, but one that is not ready before
//! the cheapest. A deletion cost alone would thus lose a busy pod that fails its probe. So the pod is deleted by name,
//! and the size is lowered while its replacement has not started.

use std::collections::BTreeSet;
use std::time::Duration;

use headcount_core::{Failure, WorkerState};
use tokio::time::{Instant, sleep};

use super::Kubernetes;
use super::pod::Pod;
use super::workload::{Kind, Workload};
use crate::failures::{midway, no_such_worker};

/// From the start of a release, how long each of its steps may wait for the controller. The engine allows 12 s.
const SETTLED_WITHIN: Duration = Duration::from_secs(4);
const REPLACED_WITHIN: Duration = Duration::from_secs(9);
const WITHDRAWN_WITHIN: Duration = Duration::from_secs(11);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// No pod starts this quickly.
const LINGERING: Duration = Duration::from_millis(400);
const PENDING: &str = "status.phase=Pending";

pub(super) async fn release(fleet: &Kubernetes, worker: &str, shrink: bool) -> Result<(), Failure> {
    let began = Instant::now();
    let (workload, pods) = settled(fleet, began).await.map_err(Failure::unsent)?;
    let pod = pods.iter().find(|pod| &*pod.worker.id == worker).ok_or_else(|| no_such_worker(worker))?;
    if shrink && workload.kind == Kind::StatefulSet {
        let last_ordinal = (workload.object.first_ordinal + workload.replicas).saturating_sub(1);
        let last = format!("{}-{last_ordinal}", workload.name);
        if worker != last {
            return Err(Failure::refused(format!("Kubernetes would remove {last} first, and not {worker}")));
        }
        return workload.shrink_by_one().await;
    }
    workload.delete(pod).await?;
    if !shrink {
        return Ok(());
    }
    let known = pods.iter().map(|pod| pod.uid.as_str()).collect();
    let withdrawal = Withdrawal { fleet, workload: &workload, known, began };
    withdrawal.run().await.map_err(midway)
}

/// The workload and its live pods, once the controller has done all that it was last asked to.
async fn settled(fleet: &Kubernetes, began: Instant) -> Result<(Workload<'_>, Vec<Pod>), Failure> {
    loop {
        let workload = fleet.workload().await?.without_autoscaler()?;
        let pods = live_pods(&workload, "").await?;
        if workload.object.is_observed() && workload.is_uniform(pods.len()) && pods.len() <= workload.replicas as usize
        {
            return Ok((workload, pods));
        } else if began.elapsed() > SETTLED_WITHIN {
            return Err(Failure::not_yet(format!("Kubernetes is still changing the pods of {}", workload.name)));
        }
        sleep(2 * POLL_INTERVAL).await;
    }
}

async fn live_pods(workload: &Workload<'_>, fields: &str) -> Result<Vec<Pod>, Failure> {
    Ok(workload.pods(fields).await?.into_iter().filter(|pod| pod.worker.state != WorkerState::Out).collect())
}

/// Takes back the place of a pod that has just been deleted.
struct Withdrawal<'a> {
    fleet: &'a Kubernetes,
    workload: &'a Workload<'a>,
    /// The uids of the pods from before the deletion.
    known: BTreeSet<&'a str>,
    began: Instant,
}

impl Withdrawal<'_> {
    /// A controller that has not yet seen the deletion would answer a lower size by removing a second pod.
    async fn run(&self) -> Result<(), Failure> {
        let mut pause = POLL_INTERVAL;
        while self.began.elapsed() < REPLACED_WITHIN {
            if let Some(replacement) = self.pending_replacement().await? {
                // Without the cost, another pod that has not started may go in its place, which does no harm.
                let _ = self.workload.make_cheapest(&replacement).await;
                self.workload.shrink_by_one().await?;
                return self.see_it_withdrawn().await;
            }
            if pause == LINGERING && self.is_left_unreplaced().await? {
                return self.workload.shrink_by_one().await;
            }
            sleep(pause).await;
            pause = LINGERING.min(pause + POLL_INTERVAL / 2);
        }
        Err(Failure::refused("the pod was deleted, but its replacement was not seen pending, so the size stays"))
    }

    async fn pending_replacement(&self) -> Result<Option<Pod>, Failure> {
        Ok(live_pods(self.workload, PENDING).await?.into_iter().find(|pod| self.is_new(pod)))
    }

    fn is_new(&self, pod: &Pod) -> bool {
        !self.known.contains(pod.uid.as_str())
    }

    /// Whether the controller has counted the deletion and made no other pod, as under a quota.
    async fn is_left_unreplaced(&self) -> Result<bool, Failure> {
        let has_counted = self.fleet.workload().await?.object.counted_pods < self.known.len();
        Ok(has_counted && !live_pods(self.workload, "").await?.iter().any(|pod| self.is_new(pod)))
    }

    /// Should the controller be so slow that the replacement starts first, it would remove another pod. So a
    /// replacement that lingers is deleted, which leaves the controller a newer one to remove, or none.
    async fn see_it_withdrawn(&self) -> Result<(), Failure> {
        let mut pause = POLL_INTERVAL;
        while self.began.elapsed() < WITHDRAWN_WITHIN {
            sleep(pause).await;
            let Some(lingering) = self.pending_replacement().await? else { break };
            if pause == LINGERING {
                // The controller may just have removed it.
                let _ = self.workload.delete(&lingering).await;
            }
            pause = LINGERING.min(2 * pause);
        }
        Ok(())
    }
}
