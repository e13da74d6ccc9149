//! What Headcount reads of a Deployment or a StatefulSet, in one shape.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::api::ObjectMeta;

use crate::failures::short;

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
pub fn unsigned<T: TryFrom<i32> + Default>(count: Option<i32>) -> T {
    count.and_then(|count| count.try_into().ok()).unwrap_or_default()
}
