//! What will go wrong with a workload: writes that are not allowed, and settings that fight the scaler.

use headcount_engine::Advice;
use http::Method;
use serde_json::{Value, json};

use super::cluster::root;
use super::workload::{FIELD_MANAGER, Kind, Workload};
use crate::failures::short;

pub async fn on(workload: &Workload<'_>) -> Vec<Advice> {
    let (name, object) = (workload.name, &workload.object);
    let mut advice = permissions(workload).await;
    advice.extend(rivals(workload));
    if workload.kind == Kind::StatefulSet && object["spec"]["podManagementPolicy"] != "Parallel" {
        advice.push(Advice::warning(
            format!("{name} starts each pod only when the one before is ready, so it grows slowly"),
            "create it with podManagementPolicy: Parallel",
        ));
    }
    advice
}

async fn permissions(workload: &Workload<'_>) -> Vec<Advice> {
    let (name, namespace, kind) = (workload.name, &workload.api.name, workload.kind.resource());
    let is_denied = async |verb: &str, group: &str, what: &str, name: &str| {
        let (resource, subresource) = what.split_once('/').unwrap_or((what, ""));
        let attributes = json!({
            "namespace": namespace, "verb": verb, "group": group,
            "resource": resource, "subresource": subresource, "name": name,
        });
        is_allowed(workload, attributes).await == Some(false)
    };
    let mut advice = Vec::new();
    let scale = format!("{kind}/scale");
    for (verb, group, what, name) in [("patch", "apps", scale.as_str(), name), ("delete", "", "pods", "")] {
        if is_denied(verb, group, what, name).await {
            advice.push(Advice::error(
                format!("Headcount may not {verb} {what} in namespace {namespace}"),
                format!("add the verb {verb} on {what} to its Role"),
            ));
        }
    }
    if is_denied("patch", "apps", kind, name).await {
        advice.push(Advice::warning(
            format!("Headcount may not mark {name} as its own, so a second Headcount could steer it too"),
            format!("add the verb patch on {kind} to its Role, with resourceNames: [{name}]"),
        ));
    }
    advice
}

/// All else that sets the replicas. Taking them out of a manifest resets them to 1, unless that is prepared for.
fn rivals(workload: &Workload<'_>) -> Vec<Advice> {
    let (name, kind, metadata) = (workload.name, workload.kind.resource(), &workload.object["metadata"]);
    let mut advice = Vec::new();
    if let Some(autoscaler) = &workload.autoscaler {
        advice.push(Advice::warning(
            format!("the HorizontalPodAutoscaler {autoscaler:?} scales {name}, so Headcount can only watch"),
            "delete it when the dry run ends",
        ));
    }
    let applied = metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str();
    let applied: Value = applied.and_then(|manifest| serde_json::from_str(manifest).ok()).unwrap_or_default();
    if !applied["spec"]["replicas"].is_null() {
        advice.push(Advice::warning(
            format!("the manifest of {name} states replicas, so applying it resets the size and may end busy pods"),
            format!(
                "first remove replicas with `kubectl apply edit-last-applied {kind}/{name} -n {}`, and only then from \
                 the manifest; otherwise the next apply leaves 1 pod",
                workload.api.name
            ),
        ));
    }
    let managers = metadata["managedFields"].as_array().into_iter().flatten();
    for entry in managers.filter(|entry| entry["fieldsV1"]["f:spec"].get("f:replicas").is_some()) {
        let manager = entry["manager"].as_str().unwrap_or_default();
        let applies = entry["operation"] == "Apply";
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
async fn is_allowed(workload: &Workload<'_>, attributes: Value) -> Option<bool> {
    let url = root("apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": { "resourceAttributes": attributes },
    });
    let reply = workload.api.send(Method::POST, url, &review).await.ok()?.ok().ok()?;
    reply.untyped_json::<Value>().ok()?["status"]["allowed"].as_bool()
}
