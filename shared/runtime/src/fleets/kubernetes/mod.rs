//! A Kubernetes Deployment or StatefulSet.

mod advice;
mod cluster;
mod pod;
mod release;
mod settings;
mod workload;

use async_trait::async_trait;
use headcount_core::spec::Pool;
use headcount_core::{Control, Failure, FailureKind, FleetReading, Victims};
use headcount_engine::{Advice, Fleet, FleetExtras};

use super::in_number_order;
use super::mark::{self, Mark};
use crate::Context;
use cluster::Cluster;
use pod::Pod;
pub use settings::KubernetesFleet;
use workload::{Kind, Workload};

/// Marking loses a race with any other change, the controller's own too.
const MARK_ATTEMPTS: usize = 5;

pub struct Kubernetes {
    settings: KubernetesFleet,
    cluster: Cluster,
    mark: Mark,
    dry_run: bool,
}

impl Kubernetes {
    pub fn new(settings: &KubernetesFleet, pool: &Pool, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            cluster: Cluster::new(settings, context),
            mark: Mark::default(),
            dry_run: pool.dry_run,
        }
    }

    async fn workload(&self) -> Result<Workload<'_>, Failure> {
        Workload::read(&self.cluster, &self.settings).await
    }
}

#[async_trait]
impl Fleet for Kubernetes {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let workload = self.workload().await?;
        let workload = if self.dry_run { workload } else { workload.unrivalled()? };
        let listed = workload.pods("").await?.into_iter().map(Pod::into_worker).collect();
        let desired = workload.replicas;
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
            owner: self.mark.owner(workload.owner()),
            launch_failure: workload.creation_failure(),
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        self.workload().await.map_err(Failure::unsent)?.unrivalled()?.scale_to(to).await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        release::release(self, worker, shrink).await
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let owner = mark::wanted_by(control)?;
        let mut attempts = 0;
        loop {
            let workload = self.workload().await.map_err(Failure::unsent)?;
            mark::check_free(workload.owner(), owner)?;
            attempts += 1;
            match workload.set_owner(owner).await {
                Err(failure) if failure.kind == FailureKind::NotYet && attempts < MARK_ATTEMPTS => {}
                result => return self.mark.written(result),
            }
        }
    }

    async fn inspect(&self, _: &Pool) -> Vec<Advice> {
        match self.workload().await {
            Ok(workload) => advice::on(&workload).await,
            Err(_) => Vec::new(),
        }
    }
}
