//! The API server's calls within one namespace, as its administrator.

use anyhow::Result;
use headcount_testbed::{Kubernetes, Run};
use reqwest::{Certificate, Client, Method, RequestBuilder};
use serde_json::{Value, json};

use crate::contract::eventually;

#[derive(Clone)]
pub struct Namespace {
    name: String,
    server: String,
    client: Client,
}

impl Namespace {
    /// Returns once pods can be made in it.
    pub async fn create(cluster: &Kubernetes, name: &str) -> Result<Self> {
        let authorities = Certificate::from_pem_bundle(&std::fs::read(cluster.certificate())?)?;
        let client = Client::builder().no_proxy().tls_certs_only(authorities).build()?;
        let namespace = Self { name: name.to_owned(), server: cluster.url(), client };
        cluster.kubectl().args(["create", "namespace", name]).read()?;
        eventually(|| namespace.call(Method::GET, "api/v1", "serviceaccounts/default", Value::Null)).await?;
        Ok(namespace)
    }

    /// `kind` is "deployment" or "statefulset". Every workload's pods have the same labels.
    pub async fn add_workload(&self, kind: &str, name: &str, replicas: u32, grace_seconds: u32) -> Result<()> {
        let labels = json!({ "app": "worker" });
        let containers = json!([{ "name": "worker", "image": "worker:1" }]);
        let pod = json!({ "terminationGracePeriodSeconds": grace_seconds, "containers": containers });
        let template = json!({ "metadata": { "labels": labels }, "spec": pod });
        let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
        let object = json!({ "metadata": { "name": name }, "spec": spec });
        self.call(Method::POST, "apis/apps/v1", &format!("{kind}s"), object).await.map(drop)
    }

    /// Does the scheduler's part.
    pub async fn bind(&self, pod: &str) -> Result<()> {
        let binding = json!({ "metadata": { "name": pod }, "target": { "name": "node" } });
        self.call(Method::POST, "api/v1", &format!("pods/{pod}/binding"), binding).await.map(drop)
    }

    pub async fn call(&self, method: Method, group: &str, path: &str, body: Value) -> Result<Value> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let call = self.request(method, group, path).header("content-type", kind);
        let call = if body.is_null() { call } else { call.body(body.to_string()) };
        Ok(call.send().await?.error_for_status()?.json().await?)
    }

    pub(super) fn request(&self, method: Method, group: &str, path: &str) -> RequestBuilder {
        let url = format!("{}/{group}/namespaces/{}/{path}", self.server, self.name);
        self.client.request(method, url).bearer_auth(Kubernetes::TOKEN)
    }
}
