//! A Kubernetes Deployment or StatefulSet.

mod advice;
mod cluster;
mod kubeconfig;
mod pod;
mod release;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use headcount_config::{Endpoint, FleetSettings, NameChecks, Pem, Secret, without_dots};
use headcount_core::spec::{FleetAbilities, Pool, Problems};
use headcount_core::{Control, Failure, FailureKind, FleetReading, Victims};
use headcount_engine::{Advice, Fleet, FleetExtras, OwnerMark};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{check_free, in_number_order, wanted_owner};
use crate::{Context, FleetBackend};
use cluster::{CallError, Cluster};
use workload::{Kind, Workload};

const SOURCE: &str = "Kubernetes";
/// An evicted pod may stay listed for days, and would pass for one that is finishing its jobs.
const NOT_ENDED: &str = "status.phase!=Failed,status.phase!=Succeeded";
/// Marking loses a race with any other change, the controller's own too.
const MARK_RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(4);

/// A Kubernetes Deployment or StatefulSet.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubernetesFleet {
    /// A Deployment's name. Give this or `statefulset`.
    pub deployment: Option<String>,
    /// A StatefulSet's name.
    pub statefulset: Option<String>,
    /// Its namespace. The default is that of the context or of the scaler's own pod.
    pub namespace: Option<String>,
    /// A kubeconfig file. The default is KUBECONFIG, then the pod's service account, then ~/.kube/config.
    pub kubeconfig: Option<PathBuf>,
    /// A context in that file, in place of its current one.
    pub context: Option<String>,
    /// The API server's address, for use with `token` and no kubeconfig.
    pub url: Option<Endpoint>,
    /// A bearer token, for `url`.
    pub token: Option<Secret>,
    /// The cluster's CA, for `url`.
    pub ca_file: Option<Pem>,
}

impl KubernetesFleet {
    /// The name of the Deployment or StatefulSet.
    pub fn name(&self) -> &str {
        self.deployment.as_deref().or(self.statefulset.as_deref()).unwrap_or_default()
    }

    fn workload(&self) -> String {
        let kind = if self.deployment.is_some() { "deployment" } else { "statefulset" };
        format!("{kind} {}/{}", self.namespace.as_deref().unwrap_or("default"), self.name())
    }
}

impl FleetSettings for KubernetesFleet {
    fn identity(&self) -> String {
        let mut parts = vec![self.workload()];
        parts.extend(self.context.clone());
        parts.extend(self.kubeconfig.as_ref().map(|path| path.display().to_string()));
        parts.extend(self.url.as_ref().map(Endpoint::to_string));
        parts.join(" at ")
    }

    fn canonical(&self) -> String {
        let file = self.kubeconfig.as_deref().map(without_dots);
        let server = self.url.as_ref().map(Endpoint::canonical);
        format!("{} {file:?} {:?} {server:?}", self.workload().to_lowercase(), self.context)
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { owner_mark: Some("the workload's headcount/owner annotation"), ..FleetAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        match (&self.deployment, &self.statefulset) {
            (Some(name), None) => problems.check_plain_name("deployment", name, "-."),
            (None, Some(name)) => problems.check_plain_name("statefulset", name, "-."),
            _ => {
                let fix = "give either deployment or statefulset";
                problems.add(&["deployment", "statefulset"], "it must name one workload", fix);
            }
        }
        if let Some(namespace) = &self.namespace {
            problems.check_plain_name("namespace", namespace, "-");
        }
        if let Some(url) = &self.url {
            url.check_http("url", "HOST:6443", problems);
            if self.kubeconfig.is_some() || self.context.is_some() {
                problems.add(&["url", "kubeconfig"], "it has both url and a kubeconfig's settings", "keep one");
            }
        } else if self.token.is_some() || self.ca_file.is_some() {
            problems.add(&["token", "ca_file"], "token and ca_file are for url", "add url or remove them");
        }
    }
}

#[async_trait]
impl FleetBackend for KubernetesFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(Kubernetes {
            cluster: Cluster::new(self, context),
            mark: OwnerMark::default(),
            dry_run: pool.dry_run,
        }))
    }
}

struct Kubernetes {
    cluster: Arc<Cluster>,
    mark: OwnerMark,
    dry_run: bool,
}

impl Kubernetes {
    async fn workload(&self) -> Result<Workload<'_>, Failure> {
        Workload::read(self.cluster.client().await?, &self.cluster.settings).await
    }

    async fn set_owner(&self, owner: Option<&str>) -> Result<(), CallError> {
        let workload = self.workload().await.map_err(Failure::unsent)?;
        check_free(workload.owner(), owner)?;
        workload.set_owner(owner).await
    }
}

#[async_trait]
impl Fleet for Kubernetes {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let workload = self.workload().await?;
        let workload = if self.dry_run { workload } else { workload.without_autoscaler()? };
        let pods = workload.pods(NOT_ENDED).await?;
        // A pod keeps the grace period of the template that it was made from.
        let of_pods = pods.iter().filter(|pod| pod.worker.is_live()).filter_map(|pod| pod.grace_period);
        let grace_period = of_pods.chain(workload.object.grace_period).min();
        let listed = pods.into_iter().map(|pod| pod.worker).collect();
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
            grace_period,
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
        let owner = wanted_owner(control)?;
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
