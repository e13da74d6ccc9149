//! A Deployment or a StatefulSet as it was just read, and the changes that can be made to it.

use std::fmt::Debug;
use std::time::Duration;

use headcount_core::{Failure, FailureKind};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1 as core;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cluster::{CallError, call, nonsense};
use super::pod::{Pod, grace_period};
use super::{KubernetesFleet, SOURCE};
use crate::failures::short;
use crate::fleets::check_listed;

/// The name under which Kubernetes records our changes.
pub const FIELD_MANAGER: &str = "headcount";
/// On the workload and not on its pods' template, so setting it restarts nothing.
const OWNER_ANNOTATION: &str = "headcount/owner";
/// Only one page of whole objects is in memory at a time.
const PAGE_SIZE: u32 = 100;
const MAX_PAGES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    StatefulSet,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        }
    }

    async fn get(self, client: &Client, name: &str) -> kube::Result<Object> {
        match self {
            Self::Deployment => Api::<Deployment>::default_namespaced(client.clone()).get(name).await.map(Object::from),
            Self::StatefulSet => {
                Api::<StatefulSet>::default_namespaced(client.clone()).get(name).await.map(Object::from)
            }
        }
    }
}

/// What Headcount reads of a Deployment or a StatefulSet, in one shape.
#[derive(Default)]
pub struct Object {
    pub metadata: ObjectMeta,
    pub observed_generation: Option<i64>,
    /// How many live pods a Deployment's controller last counted.
    pub counted_pods: usize,
    /// Of those, the pods that have the newest template.
    pub updated_pods: usize,
    /// Why pods cannot be created, such as a quota.
    pub creation_failure: Option<String>,
    /// The number in the name of a StatefulSet's first pod.
    pub first_ordinal: u32,
    /// It starts each pod only when the one before is ready.
    pub starts_in_order: bool,
    /// That of its pods' template.
    pub grace_period: Option<Duration>,
}

impl From<Deployment> for Object {
    fn from(deployment: Deployment) -> Self {
        let status = deployment.status.unwrap_or_default();
        let failure = status.conditions.iter().flatten().find(|it| it.type_ == "ReplicaFailure" && it.status == "True");
        Self {
            metadata: deployment.metadata,
            observed_generation: status.observed_generation,
            counted_pods: unsigned(status.replicas),
            updated_pods: unsigned(status.updated_replicas),
            creation_failure: failure.and_then(|failure| failure.message.as_deref()).map(short),
            grace_period: deployment.spec.and_then(|spec| grace_period(&spec.template.spec?)),
            ..Self::default()
        }
    }
}

impl From<StatefulSet> for Object {
    fn from(set: StatefulSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        Self {
            metadata: set.metadata,
            observed_generation: set.status.and_then(|status| status.observed_generation),
            first_ordinal: unsigned(spec.ordinals.and_then(|ordinals| ordinals.start)),
            starts_in_order: spec.pod_management_policy.as_deref() != Some("Parallel"),
            grace_period: spec.template.spec.as_ref().and_then(grace_period),
            ..Self::default()
        }
    }
}

impl Object {
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(name).map(String::as_str)
    }

    /// Whether it may have pods of two templates, between which a Deployment shares out any change of size.
    pub fn is_rolling_out(&self) -> bool {
        self.counted_pods > self.updated_pods
    }

    /// Whether the controller has seen the latest change, which might begin a rollout.
    pub fn is_observed(&self) -> bool {
        self.observed_generation >= self.metadata.generation
    }
}

/// Kubernetes leaves out a count that is zero.
fn unsigned<T: TryFrom<i32> + Default>(count: Option<i32>) -> T {
    count.and_then(|count| count.try_into().ok()).unwrap_or_default()
}

pub struct Workload<'a> {
    pub client: Client,
    pub kind: Kind,
    pub name: &'a str,
    pub replicas: u32,
    pub object: Object,
    /// The name of a HorizontalPodAutoscaler that also scales it.
    pub autoscaler: Option<String>,
    selector: String,
    api: Api<DynamicObject>,
}

impl<'a> Workload<'a> {
    pub async fn read(client: Client, settings: &'a KubernetesFleet) -> Result<Self, Failure> {
        let kind = if settings.deployment.is_some() { Kind::Deployment } else { Kind::StatefulSet };
        let name = settings.name();
        let api = Api::default_namespaced_with(client.clone(), &kind.resource());
        let read = futures::try_join!(
            call(kind.get(&client, name)),
            call(api.get_scale(name)),
            find_autoscaler(&client, kind, name)
        );
        let (object, scale, autoscaler) = read.map_err(|error| match error {
            CallError::Rejected(failure) if failure.kind == FailureKind::Missing => Failure::missing(format!(
                "{SOURCE} has no {kind:?} {name} in namespace {}; create it, or correct the name",
                client.default_namespace()
            )),
            error => error.into(),
        })?;
        let replicas = unsigned(scale.spec.ok_or_else(nonsense)?.replicas);
        let selector = scale.status.and_then(|status| status.selector).ok_or_else(nonsense)?;
        Ok(Self { client, kind, name, replicas, object, autoscaler, selector, api })
    }

    /// Fails for a workload that a HorizontalPodAutoscaler also scales.
    pub fn without_autoscaler(self) -> Result<Self, Failure> {
        match &self.autoscaler {
            None => Ok(self),
            Some(rival) => Err(Failure::refused(format!(
                "the HorizontalPodAutoscaler {rival:?} also scales {}, and the two would fight; delete it, or set \
                 dry_run = true to compare them",
                self.name
            ))),
        }
    }

    /// Its own pods, of those that match a field selector.
    pub async fn pods(&self, fields: &str) -> Result<Vec<Pod>, Failure> {
        let filter = ListParams::default().labels(&self.selector).fields(fields);
        Ok(list(self.pod_api(), filter, |pod| self.owns(&pod).then(|| pod.into())).await?)
    }

    /// Other workloads' pods may have the same labels.
    fn owns(&self, pod: &core::Pod) -> bool {
        let is_owner =
            |kind: &str, name: &str| pod.owner_references().iter().any(|it| it.kind == kind && it.name == name);
        match (self.kind, pod.labels().get("pod-template-hash")) {
            (Kind::Deployment, Some(hash)) => is_owner("ReplicaSet", &format!("{}-{hash}", self.name)),
            (Kind::Deployment, None) => false,
            (Kind::StatefulSet, _) => is_owner("StatefulSet", self.name),
        }
    }

    /// Whether this many pods are all known to have the newest template. A status that lags shows no rollout either.
    pub fn is_uniform(&self, pods: usize) -> bool {
        self.kind == Kind::StatefulSet || (!self.object.is_rolling_out() && self.object.updated_pods >= pods)
    }

    pub fn owner(&self) -> Option<&str> {
        self.object.annotation(OWNER_ANNOTATION)
    }

    /// Only if nothing has changed since it was read.
    pub async fn set_owner(&self, owner: Option<&str>) -> Result<(), CallError> {
        let version = &self.object.metadata.resource_version;
        let patch = json!({ "metadata": { "resourceVersion": version, "annotations": { OWNER_ANNOTATION: owner } } });
        call(self.api.patch(self.name, &as_headcount(), &Patch::Merge(patch))).await.map(drop)
    }

    pub async fn scale_to(&self, replicas: u32) -> Result<(), Failure> {
        self.patch_scale(Patch::Merge(json!({ "spec": { "replicas": replicas } }))).await
    }

    /// Only if the size is still as it was read.
    pub async fn shrink_by_one(&self) -> Result<(), Failure> {
        let steps = json!([
            { "op": "test", "path": "/spec/replicas", "value": self.replicas },
            { "op": "replace", "path": "/spec/replicas", "value": self.replicas.saturating_sub(1) },
        ]);
        self.patch_scale(Patch::Json(serde_json::from_value(steps).map_err(Failure::refused)?)).await
    }

    async fn patch_scale(&self, patch: Patch<Value>) -> Result<(), Failure> {
        call(self.api.patch_scale(self.name, &as_headcount(), &patch)).await?;
        Ok(())
    }

    pub async fn delete(&self, pod: &Pod) -> Result<(), Failure> {
        let only_this = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        call(self.pod_api().delete(&pod.worker.id, &DeleteParams::default().preconditions(only_this))).await?;
        Ok(())
    }

    /// Among pods that are otherwise alike, the controller removes the cheapest.
    pub async fn make_cheapest(&self, pod: &Pod) -> Result<(), Failure> {
        let cost = json!({ "controller.kubernetes.io/pod-deletion-cost": (-i32::MAX).to_string() });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": cost } }));
        call(self.pod_api().patch(&pod.worker.id, &as_headcount(), &patch)).await?;
        Ok(())
    }

    fn pod_api(&self) -> Api<core::Pod> {
        Api::default_namespaced(self.client.clone())
    }
}

fn as_headcount() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

async fn find_autoscaler(client: &Client, kind: Kind, name: &str) -> Result<Option<String>, CallError> {
    let name_if_rival = |autoscaler: HorizontalPodAutoscaler| {
        let target = &autoscaler.spec.as_ref()?.scale_target_ref;
        (target.kind == kind.resource().kind && target.name == name).then(|| short(&autoscaler.name_any()))
    };
    let rivals = list(Api::default_namespaced(client.clone()), ListParams::default(), name_if_rival).await?;
    Ok(rivals.into_iter().next())
}

/// Reads every page, and keeps only what `keep` makes of each object.
async fn list<K, T>(api: Api<K>, filter: ListParams, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>, CallError>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let mut request = filter.limit(PAGE_SIZE);
    let mut kept = Vec::new();
    for _ in 0..MAX_PAGES {
        let page = call(api.list(&request)).await?;
        kept.extend(page.items.into_iter().filter_map(&keep));
        check_listed(SOURCE, kept.len())?;
        request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if request.continue_token.is_none() {
            return Ok(kept);
        }
    }
    Err(Failure::uncertain(format!("a list from {SOURCE} has no end")).into())
}
