//! A Kubernetes Deployment or StatefulSet.

mod advice;
mod cluster;
mod kubeconfig;
mod object;
mod pod;
mod release;
mod settings;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use headcount_core::spec::Pool;
use headcount_core::{Control, Failure, FailureKind, FleetReading, Victims};
use headcount_engine::{Advice, Fleet, FleetExtras, OwnerMark};

use super::{in_number_order, mark};
use crate::Context;
use cluster::{CallError, Cluster};
pub use settings::KubernetesFleet;
use workload::{Kind, Workload};

const SOURCE: &str = "Kubernetes";
/// Marking loses a race with any other change, the controller's own too.
const MARK_RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(4);

pub struct Kubernetes {
    settings: KubernetesFleet,
    cluster: Arc<Cluster>,
    mark: OwnerMark,
    dry_run: bool,
}

impl Kubernetes {
    pub fn new(settings: &KubernetesFleet, pool: &Pool, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            cluster: Cluster::new(settings, context),
            mark: OwnerMark::default(),
            dry_run: pool.dry_run,
        }
    }

    async fn workload(&self) -> Result<Workload<'_>, Failure> {
        Workload::read(self.cluster.client().await?, &self.settings).await
    }

    async fn set_owner(&self, owner: Option<&str>) -> Result<(), CallError> {
        let workload = self.workload().await.map_err(Failure::unsent)?;
        mark::check_free(workload.owner(), owner)?;
        workload.set_owner(owner).await
    }
}

#[async_trait]
impl Fleet for Kubernetes {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let workload = self.workload().await?;
        let workload = if self.dry_run { workload } else { workload.without_autoscaler()? };
        let listed = workload.pods("").await?.into_iter().map(|pod| pod.worker).collect();
        let desired = workload.replicas;
        let (victims, workers) = match workload.kind {
            Kind::Deployment if workload.object.is_rolling_out() => (Victims::Any, listed),
            Kind::Deployment => (Victims::Named, listed),
            Kind::StatefulSet => {
                let prefix = format!("{}-", workload.name);
                (Victims::Last, in_number_order(&prefix, workload.object.first_ordinal, desired, listed))
            }
        };
        Ok(FleetReading {
            desired,
            workers,
            victims,
            owner: self.mark.owner(workload.owner()),
            launch_failure: workload.object.creation_failure,
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        self.workload().await.map_err(Failure::unsent)?.without_autoscaler()?.scale_to(to).await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        release::release(self, worker, shrink).await
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let owner = mark::wanted_by(control)?;
        let lost_race = |error: &CallError| matches!(error, CallError::Rejected(it) if it.kind == FailureKind::NotYet);
        match (|| self.set_owner(owner)).retry(MARK_RETRIES).when(lost_race).await {
            Err(CallError::Rejected(failure)) => Err(self.mark.rejected(failure)),
            result => Ok(result?),
        }
    }

    async fn inspect(&self, _: &Pool) -> Vec<Advice> {
        match self.workload().await {
            Ok(workload) => advice::on(&workload).await,
            Err(_) => Vec::new(),
        }
    }
}
