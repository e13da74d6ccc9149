//! What will go wrong with a workload: writes that are not allowed, and settings that fight the scaler.

use headcount_engine::Advice;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;
use serde_json::Value;

use super::cluster::call;
use super::workload::{FIELD_MANAGER, Workload};
use crate::failures::short;

pub async fn on(workload: &Workload<'_>) -> Vec<Advice> {
    let name = workload.name;
    let mut advice = permissions(workload).await;
    advice.extend(rivals(workload));
    if workload.object.starts_in_order {
        advice.push(Advice::warning(
            format!("{name} starts each pod only when the one before is ready, so it grows slowly"),
            "create it with podManagementPolicy: Parallel",
        ));
    }
    advice
}

async fn permissions(workload: &Workload<'_>) -> Vec<Advice> {
    let name = workload.name;
    let namespace = workload.client.default_namespace();
    let kind = workload.kind.resource().plural;
    let mut advice = Vec::new();
    let scale = format!("{kind}/scale");
    for (verb, group, what, name) in [("patch", "apps", scale.as_str(), name), ("delete", "", "pods", "")] {
        if is_denied(workload, verb, group, what, name).await {
            advice.push(Advice::error(
                format!("Headcount may not {verb} {what} in namespace {namespace}"),
                format!("add the verb {verb} on {what} to its Role"),
            ));
        }
    }
    if is_denied(workload, "patch", "apps", &kind, name).await {
        advice.push(Advice::warning(
            format!("Headcount may not mark {name} as its own, so a second Headcount could steer it too"),
            format!("add the verb patch on {kind} to its Role, with resourceNames: [{name}]"),
        ));
    }
    advice
}

/// All else that sets the replicas. Taking them out of a manifest resets them to 1, unless that is prepared for.
fn rivals(workload: &Workload<'_>) -> Vec<Advice> {
    let name = workload.name;
    let kind = workload.kind.resource().plural;
    let mut advice = Vec::new();
    if let Some(autoscaler) = &workload.autoscaler {
        advice.push(Advice::warning(
            format!("the HorizontalPodAutoscaler {autoscaler:?} scales {name}, so Headcount can only watch"),
            "delete it when the dry run ends",
        ));
    }
    let applied = workload.object.annotation("kubectl.kubernetes.io/last-applied-configuration");
    let applied: Value = applied.and_then(|manifest| serde_json::from_str(manifest).ok()).unwrap_or_default();
    if !applied["spec"]["replicas"].is_null() {
        advice.push(Advice::warning(
            format!("the manifest of {name} states replicas, so applying it resets the size and may end busy pods"),
            format!(
                "first remove replicas with `kubectl apply edit-last-applied {kind}/{name} -n {}`, and only then from \
                 the manifest; otherwise the next apply leaves 1 pod",
                workload.client.default_namespace()
            ),
        ));
    }
    for entry in workload.object.metadata.managed_fields.iter().flatten() {
        if entry.fields_v1.as_ref().is_none_or(|fields| fields.0["f:spec"].get("f:replicas").is_none()) {
            continue;
        }
        let manager = entry.manager.as_deref().unwrap_or_default();
        let applies = entry.operation.as_deref() == Some("Apply");
        // These change the size once, when they are told to. A client that gives no name is "unknown".
        let is_one_off = !applies && (manager.starts_with("kubectl") || [FIELD_MANAGER, "unknown"].contains(&manager));
        if is_one_off || (manager == "kube-controller-manager" && workload.autoscaler.is_some()) {
            continue;
        }
        let when =
            if applies { "only once Headcount has resized it, or while no job runs" } else { "while no job runs" };
        advice.push(Advice::warning(
            format!("{} manages the replicas of {name}, so it may reset the size and end busy pods", short(manager)),
            format!("if its manifest or chart states replicas, remove them {when}, as that can leave 1 pod"),
        ));
    }
    advice
}

/// A review stores nothing, and every user may ask for one.
async fn is_denied(workload: &Workload<'_>, verb: &str, group: &str, what: &str, name: &str) -> bool {
    let (resource, subresource) = what.split_once('/').unwrap_or((what, ""));
    let attributes = ResourceAttributes {
        namespace: Some(workload.client.default_namespace().into()),
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        name: Some(name.into()),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let answer = call(Api::all(workload.client.clone()).create(&PostParams::default(), &review)).await;
    answer.is_ok_and(|review| review.status.is_some_and(|status| !status.allowed))
}
