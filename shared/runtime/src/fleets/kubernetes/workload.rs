//! A Deployment or a StatefulSet as the API server has it, and the changes that can be made to it.

use headcount_core::Failure;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::KubernetesFleet;
use super::cluster::{Cluster, Namespace};
use super::pod::{Controller, Pod};
use crate::failures::short;
use crate::fleets::check_listed;

/// The name under which Kubernetes records our changes.
pub const FIELD_MANAGER: &str = "headcount";
/// On the workload and not on its pods' template, so setting it restarts nothing.
const OWNER_ANNOTATION: &str = "headcount/owner";
const PAGE: &str = "250";
const MOST_PAGES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    StatefulSet,
}

impl Kind {
    pub fn of(settings: &KubernetesFleet) -> Self {
        if settings.deployment.is_some() { Self::Deployment } else { Self::StatefulSet }
    }

    pub fn resource(self) -> &'static str {
        match self {
            Self::Deployment => "deployments",
            Self::StatefulSet => "statefulsets",
        }
    }
}

pub struct Workload<'a> {
    pub api: Namespace<'a>,
    pub kind: Kind,
    pub name: &'a str,
    pub replicas: u32,
    /// The Deployment or StatefulSet itself.
    pub object: Value,
    /// The name of a HorizontalPodAutoscaler that also scales it.
    pub autoscaler: Option<String>,
    selector: String,
}

#[derive(Deserialize)]
struct Scale {
    spec: ScaleSpec,
    status: ScaleStatus,
}

#[derive(Deserialize)]
struct ScaleSpec {
    /// Left out when it is zero.
    #[serde(default)]
    replicas: u32,
}

#[derive(Deserialize)]
struct ScaleStatus {
    selector: String,
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
    #[serde(default)]
    metadata: ListMetadata,
}

#[derive(Default, Deserialize)]
struct ListMetadata {
    #[serde(rename = "continue")]
    next: Option<String>,
}

#[derive(Deserialize)]
struct Autoscaler {
    metadata: Named,
    spec: AutoscalerSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: Controller,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl<'a> Workload<'a> {
    pub async fn read(cluster: &'a Cluster, settings: &'a KubernetesFleet) -> Result<Self, Failure> {
        let (api, kind, name) = (cluster.namespace().await?, Kind::of(settings), settings.name());
        let get = async |path: &[&str]| {
            let missing = || format!("{kind:?} {name} in namespace {}; create it, or correct the name", api.name);
            api.get(api.at("apis/apps/v1", path)).await?.found(missing)
        };
        let (object_path, scale_path) = ([kind.resource(), name], [kind.resource(), name, "scale"]);
        let autoscalers = list::<Autoscaler>(&api, api.at("apis/autoscaling/v1", &["horizontalpodautoscalers"]));
        let (object, scale, autoscalers) = futures::try_join!(get(&object_path), get(&scale_path), autoscalers)?;
        let scales_it = |autoscaler: &Autoscaler| {
            let target = &autoscaler.spec.scale_target_ref;
            target.kind == format!("{kind:?}") && target.name == name
        };
        let Scale { spec, status } = scale.json()?;
        Ok(Self {
            kind,
            name,
            replicas: spec.replicas,
            object: object.untyped_json()?,
            autoscaler: autoscalers.into_iter().find(scales_it).map(|rival| short(&rival.metadata.name)),
            selector: status.selector,
            api,
        })
    }

    /// Fails for a workload that a HorizontalPodAutoscaler also scales.
    pub fn unrivalled(self) -> Result<Self, Failure> {
        match &self.autoscaler {
            None => Ok(self),
            Some(rival) => Err(Failure::refused(format!(
                "the HorizontalPodAutoscaler {rival:?} also scales {}, and the two would fight; delete it, or set \
                 dry_run = true to compare them",
                self.name
            ))),
        }
    }

    /// Its own pods, of those that match a field selector. Other workloads' pods may have the same labels.
    pub async fn pods(&self, fields: &str) -> Result<Vec<Pod>, Failure> {
        let mut url = self.api.at("api/v1", &["pods"]);
        url.query_pairs_mut().append_pair("labelSelector", &self.selector).append_pair("fieldSelector", fields);
        let mut pods: Vec<Pod> = list(&self.api, url).await?;
        pods.retain(|Pod { metadata, .. }| {
            metadata.owner_references.iter().any(|owner| match (self.kind, metadata.labels.get("pod-template-hash")) {
                (Kind::Deployment, Some(hash)) => {
                    owner.kind == "ReplicaSet" && owner.name == format!("{}-{hash}", self.name)
                }
                (Kind::Deployment, None) => false,
                (Kind::StatefulSet, _) => owner.kind == "StatefulSet" && owner.name == self.name,
            })
        });
        Ok(pods)
    }

    fn number(&self, path: &str) -> u64 {
        self.object.pointer(path).and_then(Value::as_u64).unwrap_or(0)
    }

    /// The number in the name of a StatefulSet's first pod.
    pub fn first_ordinal(&self) -> u32 {
        self.number("/spec/ordinals/start").try_into().unwrap_or_default()
    }

    /// Whether a Deployment may have pods of two templates, between which it shares out any change of size.
    pub fn is_rolling_out(&self) -> bool {
        self.kind == Kind::Deployment && self.number("/status/replicas") > self.number("/status/updatedReplicas")
    }

    /// Whether this many pods are all known to have the newest template. A status that lags shows no rollout either.
    pub fn is_uniform(&self, pods: usize) -> bool {
        self.kind == Kind::StatefulSet
            || (!self.is_rolling_out() && self.number("/status/updatedReplicas") >= pods as u64)
    }

    /// Whether the controller has seen the latest change, which might begin a rollout.
    pub fn is_seen(&self) -> bool {
        self.number("/status/observedGeneration") >= self.number("/metadata/generation")
    }

    /// Why pods cannot be created, such as a quota.
    pub fn creation_failure(&self) -> Option<String> {
        let conditions = self.object["status"]["conditions"].as_array()?;
        let failure = conditions.iter().find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")?;
        failure["message"].as_str().map(short)
    }

    /// How many live pods the controller last counted.
    pub fn counted_pods(&self) -> u64 {
        self.number("/status/replicas")
    }

    pub fn owner(&self) -> Option<&str> {
        self.object["metadata"]["annotations"][OWNER_ANNOTATION].as_str()
    }

    /// Only if nothing has changed since it was read.
    pub async fn set_owner(&self, owner: Option<&str>) -> Result<(), Failure> {
        let version = &self.object["metadata"]["resourceVersion"];
        let metadata = json!({ "resourceVersion": version, "annotations": { OWNER_ANNOTATION: owner } });
        self.patch(&[self.kind.resource(), self.name], json!({ "metadata": metadata })).await
    }

    pub async fn scale_to(&self, replicas: u32) -> Result<(), Failure> {
        self.patch_scale(json!({ "spec": { "replicas": replicas } })).await
    }

    /// Only if the size is still as it was read.
    pub async fn shrink_by_one(&self) -> Result<(), Failure> {
        self.patch_scale(json!([
            { "op": "test", "path": "/spec/replicas", "value": self.replicas },
            { "op": "replace", "path": "/spec/replicas", "value": self.replicas.saturating_sub(1) },
        ]))
        .await
    }

    async fn patch_scale(&self, patch: Value) -> Result<(), Failure> {
        self.patch(&[self.kind.resource(), self.name, "scale"], patch).await
    }

    async fn patch(&self, path: &[&str], patch: Value) -> Result<(), Failure> {
        let mut url = self.api.at("apis/apps/v1", path);
        url.query_pairs_mut().append_pair("fieldManager", FIELD_MANAGER);
        let reply = self.api.send(Method::PATCH, url, &patch).await?;
        // A quota or an admission policy forbids a change with the same status as a Role does.
        let by_admission = reply.message().filter(|said| !said.contains("cannot patch resource"));
        match (reply.status, by_admission) {
            (StatusCode::CONFLICT, _) => Err(Failure::not_yet(reply.failure())),
            (StatusCode::FORBIDDEN, Some(said)) => Err(Failure::refused(format!("Kubernetes refuses it: {said}"))),
            _ => reply.ok().map(drop),
        }
    }

    pub async fn delete(&self, pod: &Pod) -> Result<(), Failure> {
        let only_this = json!({ "preconditions": { "uid": pod.metadata.uid } });
        self.api.send(Method::DELETE, self.pod_url(pod), &only_this).await?.ok().map(drop)
    }

    /// Among pods that are otherwise alike, the controller removes the cheapest.
    pub async fn make_cheapest(&self, pod: &Pod) -> Result<(), Failure> {
        let cost = json!({ "controller.kubernetes.io/pod-deletion-cost": (-i32::MAX).to_string() });
        self.api
            .send(Method::PATCH, self.pod_url(pod), &json!({ "metadata": { "annotations": cost } }))
            .await?
            .ok()
            .map(drop)
    }

    fn pod_url(&self, pod: &Pod) -> Url {
        self.api.at("api/v1", &["pods", &pod.metadata.name])
    }
}

async fn list<T: serde::de::DeserializeOwned>(api: &Namespace<'_>, url: Url) -> Result<Vec<T>, Failure> {
    let (mut all, mut next) = (Vec::new(), String::new());
    for _ in 0..MOST_PAGES {
        let mut url = url.clone();
        url.query_pairs_mut().append_pair("limit", PAGE).append_pair("continue", &next);
        let List { items, metadata } = api.get(url).await?.ok()?.json()?;
        all.extend::<Vec<T>>(items);
        check_listed("Kubernetes", all.len())?;
        match metadata.next.filter(|token| !token.is_empty()) {
            Some(token) => next = token,
            None => return Ok(all),
        }
    }
    Err(Failure::uncertain("a list from Kubernetes has no end"))
}
