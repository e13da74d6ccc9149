//! Kubernetes' own HorizontalPodAutoscaler, and the external metrics that it scales by.

use anyhow::{Context, Result};
use axum::response::Response;
use headcount_testbed::{Kubernetes, Run, Scratch};
use headcount_tests::contract::eventually;
use headcount_tests::fakes::relay::with_tls;
use headcount_tests::fakes::{Fake, Request, Service, reply};
use headcount_tests::kubernetes::Namespace;
use jiff::Timestamp;
use redis::Commands;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{DEPLOYMENT, MAX_WORKERS, QUEUE_KEY, SLOTS, Scaler};

const GROUP: &str = "external.metrics.k8s.io";
const VERSION: &str = "v1beta1";
const WAITING: &str = "waiting";
const WAITING_AND_BUSY: &str = "waiting-and-busy";

/// As KEDA sets it up for a Redis list: five waiting jobs a pod, and the default behaviour.
pub async fn add_stock(namespace: &Namespace) -> Result<()> {
    add(namespace, WAITING, 5, Value::Null).await
}

/// A slot for every job, and a scale-down window of a minute in place of five.
pub async fn add_tuned(namespace: &Namespace) -> Result<()> {
    add(namespace, WAITING_AND_BUSY, SLOTS, json!({ "scaleDown": { "stabilizationWindowSeconds": 60 } })).await
}

/// Returns once the controller has read the metric.
async fn add(namespace: &Namespace, metric: &str, per_pod: u32, behavior: Value) -> Result<()> {
    let target = json!({ "type": "AverageValue", "averageValue": per_pod.to_string() });
    let spec = json!({
        "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": DEPLOYMENT },
        "minReplicas": 1,
        "maxReplicas": MAX_WORKERS,
        "metrics": [{ "type": "External", "external": { "metric": { "name": metric }, "target": target } }],
        "behavior": behavior,
    });
    let object = json!({ "metadata": { "name": DEPLOYMENT }, "spec": spec });
    namespace.call(Method::POST, "apis/autoscaling/v2", "horizontalpodautoscalers", object).await?;
    let path = format!("horizontalpodautoscalers/{DEPLOYMENT}");
    eventually(async || {
        let status = &namespace.call(Method::GET, "apis/autoscaling/v2", &path, Value::Null).await?["status"];
        status.pointer("/currentMetrics/0/external").map(drop).with_context(|| format!("the HPA says {status}"))
    })
    .await
}

/// Reads Redis afresh for each request, as KEDA's metrics server does.
pub struct Metrics {
    redis_url: String,
}

impl Metrics {
    pub async fn serve(cluster: &Kubernetes, redis_url: String) -> Result<Fake<Self>> {
        let server = Fake::start(Self { redis_url })?;
        let certificate = cluster.certificate();
        let port = with_tls(server.port(), &certificate, &certificate.with_extension("key")).await?;
        let spec = json!({
            "group": GROUP, "version": VERSION, "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": { "namespace": "default", "name": "metrics", "port": port }, "insecureSkipTLSVerify": true,
        });
        let name = format!("{VERSION}.{GROUP}");
        let api = json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": { "name": name }, "spec": spec,
        });
        let folder = Scratch::new()?;
        cluster.kubectl().args(["create", "service", "externalname", "metrics", "--external-name=localhost"]).read()?;
        cluster.kubectl().args(["create", "-f"]).arg(folder.write("api.json", api.to_string())?).read()?;
        cluster.kubectl().args(["wait", "--for=condition=Available", "--timeout=2m", "apiservice", &name]).read()?;
        Ok(server)
    }

    fn read(&self, namespace: &str, metric: &str) -> Result<u64> {
        let scaler = Scaler::ALL.into_iter().find(|scaler| scaler.name() == namespace).context("no such namespace")?;
        let mut redis = redis::Client::open(scaler.database(&self.redis_url))?.get_connection()?;
        let mut jobs: u64 = redis.llen(QUEUE_KEY)?;
        if metric == WAITING_AND_BUSY {
            let processes: Vec<String> = redis.smembers("processes")?;
            for process in processes {
                let busy: Option<u64> = redis.hget(process, "busy")?;
                jobs += busy.unwrap_or(0);
            }
        }
        Ok(jobs)
    }
}

impl Service for Metrics {
    fn answer(&mut self, request: &Request) -> Response {
        let version = format!("{GROUP}/{VERSION}");
        match request.route().1[..] {
            ["apis", GROUP, VERSION] => {
                let resources = [WAITING, WAITING_AND_BUSY].map(|name| {
                    json!({ "name": name, "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"] })
                });
                let kind = "APIResourceList";
                reply(200, json!({ "kind": kind, "apiVersion": "v1", "groupVersion": version, "resources": resources }))
            }
            ["apis", GROUP, VERSION, "namespaces", namespace, metric] => match self.read(namespace, metric) {
                Ok(jobs) => {
                    let item =
                        json!({ "metricName": metric, "timestamp": Timestamp::now(), "value": jobs.to_string() });
                    reply(200, json!({ "kind": "ExternalMetricValueList", "apiVersion": version, "items": [item] }))
                }
                Err(error) => reply(500, json!({ "message": error.to_string() })),
            },
            _ => reply(404, Value::Null),
        }
    }
}
