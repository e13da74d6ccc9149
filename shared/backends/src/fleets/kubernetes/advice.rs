//! What will go wrong with a workload: writes that are not allowed, and settings that fight the scaler.

use headcount_engine::Advice;
use http::Method;
use serde_json::{Value, json};

use super::cluster::root;
use super::workload::{Kind, Workload};

pub async fn on(workload: &Workload<'_>) -> Vec<Advice> {
    let (name, object) = (workload.name, &workload.object);
    let mut advice = Vec::new();
    let writes = [("patch", "apps", workload.kind.resource(), "scale", name), ("delete", "", "pods", "", "")];
    for (verb, group, resource, subresource, object_name) in writes {
        let attributes = json!({
            "namespace": workload.api.name, "verb": verb, "group": group,
            "resource": resource, "subresource": subresource, "name": object_name,
        });
        if is_allowed(workload, attributes).await == Some(false) {
            let what = format!("{resource}/{subresource}");
            let what = what.trim_end_matches('/');
            advice.push(Advice::error(
                format!("Headcount may not {verb} {what} in namespace {}", workload.api.name),
                format!("add the verb {verb} on {what} to its Role"),
            ));
        }
    }
    let applied = object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str();
    let applied: Value = applied.and_then(|manifest| serde_json::from_str(manifest).ok()).unwrap_or_default();
    if !applied["spec"]["replicas"].is_null() {
        advice.push(Advice::warning(
            format!("the manifest of {name} states replicas, so applying it resets the size and may end busy pods"),
            "leave replicas out of the manifest",
        ));
    }
    if workload.kind == Kind::StatefulSet && object["spec"]["podManagementPolicy"] != "Parallel" {
        advice.push(Advice::warning(
            format!("{name} starts each pod only when the one before is ready, so it grows slowly"),
            "create it with podManagementPolicy: Parallel",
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
    reply.json::<Value>().ok()?["status"]["allowed"].as_bool()
}
