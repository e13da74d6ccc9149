//! Kubernetes, against a real API server and controller manager. There are no nodes, so the tests start the pods.

mod graceful;
mod pods;
mod rivals;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use headcount_core::{FailureKind, FleetReading, Victims};
use headcount_engine::Fleet;
use headcount_testbed::{Kubernetes, NOWHERE, Run, Scratch};
use headcount_tests::contract::{Fault, FleetDriver, WRONG_SECRET, check_fleet, eventually};
use headcount_tests::fakes::relay::proxy_to;
use headcount_tests::kubernetes::Namespace;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::site::Site;
use crate::support::{assert_fails, assert_says, fleet, fleet_advice, live, observe, until};

static CLUSTER: LazyLock<Kubernetes> = LazyLock::new(|| Kubernetes::start().expect("Kubernetes"));
/// The test that stops the controllers takes the write lock.
static CONTROLLERS: RwLock<()> = RwLock::const_new(());

/// A workload named "worker", in a namespace of its own.
struct Driver {
    kind: &'static str,
    namespace: &'static str,
    api: Namespace,
    turn: Option<RwLockReadGuard<'static, ()>>,
}

impl Driver {
    async fn start(kind: &'static str, namespace: &'static str) -> Result<Self> {
        Self::start_with_grace(kind, namespace, 0).await
    }

    async fn start_with_grace(kind: &'static str, namespace: &'static str, grace_seconds: u32) -> Result<Self> {
        let turn = Some(CONTROLLERS.read().await);
        let api = Namespace::create(&CLUSTER, namespace).await?;
        api.add_workload(kind, "worker", 0, grace_seconds).await?;
        Ok(Self { kind, namespace, api, turn })
    }

    async fn create(&self, name: &str, replicas: u32) -> Result<()> {
        self.api.add_workload(self.kind, name, replicas, 0).await
    }

    async fn call(&self, method: Method, group: &str, path: &str, body: Value) -> Result<Value> {
        self.api.call(method, group, path, body).await
    }

    fn kubectl(&self, arguments: &str) -> Result<String> {
        CLUSTER.kubectl().args(["-n", self.namespace]).args(arguments.split(' ')).read()
    }

    /// `flags` ends with a space, unless it is empty.
    fn apply(&self, flags: &str, manifest: &Value) -> Result<()> {
        let folder = Scratch::new()?;
        let file = folder.write("manifest.json", manifest.to_string())?;
        self.kubectl(&format!("apply {flags}-f {}", file.display())).map(drop)
    }

    async fn set_running(&self, pod: &str, ready: &str) -> Result<()> {
        let status = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": ready }] } });
        self.call(Method::PATCH, "api/v1", &format!("pods/{pod}/status"), status).await.map(drop)
    }

    async fn settle(&self, fleet: &Arc<dyn Fleet>, size: usize) -> Result<FleetReading> {
        eventually(async || {
            let (running, reading) = (self.running().await?, observe(fleet).await?);
            let agreed = running.len() == size && BTreeSet::from_iter(live(&reading)) == running;
            ensure!(agreed && reading.desired as usize == size, "{running:?} run: {reading:?}");
            Ok(reading)
        })
        .await
    }

    fn target(&self) -> String {
        format!(r#"kind = "kubernetes", {} = "worker", namespace = "{}""#, self.kind, self.namespace)
    }

    fn settings(&self) -> String {
        format!("{}, kubeconfig = {:?}", self.target(), CLUSTER.kubeconfig())
    }

    fn settings_with_token(&self, token: &str) -> String {
        format!(
            r#"{}, url = "{}", token = "env:{token}", ca_file = {:?}"#,
            self.target(),
            CLUSTER.url(),
            CLUSTER.certificate()
        )
    }
}

#[async_trait(?Send)]
impl FleetDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Fleet>> {
        fleet(&self.settings())
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Fleet>>> {
        fleet(&match fault {
            Fault::Missing => self.settings().replace(r#""worker""#, r#""absent""#),
            Fault::Unreachable => self.settings_with_token("any").replace(&CLUSTER.url(), NOWHERE),
            Fault::Denied => self.settings_with_token(WRONG_SECRET),
        })
        .map(Some)
    }

    /// Plays the scheduler and the kubelet.
    async fn running(&self) -> Result<BTreeSet<String>> {
        let (pods, mut running) = (self.call(Method::GET, "api/v1", "pods", Value::Null).await?, BTreeSet::new());
        for pod in
            pods["items"].as_array().into_iter().flatten().filter(|it| it["metadata"]["deletionTimestamp"].is_null())
        {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            if pod["spec"]["nodeName"].is_null() {
                self.api.bind(name).await?;
            }
            if pod["status"]["phase"] == "Pending" {
                self.set_running(name, "True").await?;
            }
            running.insert(name.to_owned());
        }
        Ok(running)
    }

    fn has_exclusive_mark(&self) -> bool {
        true
    }

    fn victims(&self) -> Victims {
        if self.kind == "deployment" { Victims::Named } else { Victims::Last }
    }
}

#[tokio::test]
async fn a_deployment_keeps_the_contract() -> Result<()> {
    check_fleet(Driver::start("deployment", "contract").await?).await
}

#[tokio::test]
async fn a_stateful_set_keeps_the_contract() -> Result<()> {
    check_fleet(Driver::start("statefulset", "stateful").await?).await
}

#[tokio::test]
async fn busy_pods_that_the_controller_would_pick_first_stay() -> Result<()> {
    let driver = Driver::start("deployment", "busy").await?;
    let fleet = driver.connect().await?;
    fleet.resize(6).await?;
    let pods = live(&driver.settle(&fleet, 6).await?);
    let (busy, idle) = pods.split_at(2);
    driver.set_running(&busy[0], "False").await?;
    driver.kubectl(&format!("annotate pod {} controller.kubernetes.io/pod-deletion-cost=-2147483647", busy[1]))?;
    for pod in idle {
        fleet.release(pod, true).await?;
    }
    assert_eq!(live(&driver.settle(&fleet, 2).await?), busy);
    Ok(())
}

#[tokio::test]
async fn under_a_quota_the_cause_is_given_and_a_release_still_shrinks() -> Result<()> {
    let driver = Driver::start("deployment", "quota").await?;
    let fleet = driver.connect().await?;
    fleet.resize(2).await?;
    let pods = live(&driver.settle(&fleet, 2).await?);
    driver.kubectl("create quota none --hard=pods=0")?;
    let status = json!({ "status": { "hard": { "pods": "0" }, "used": { "pods": "2" } } });
    driver.call(Method::PATCH, "api/v1", "resourcequotas/none/status", status).await?;
    fleet.release(&pods[0], true).await?;
    assert_eq!(live(&driver.settle(&fleet, 1).await?), pods[1..]);
    fleet.resize(3).await?;
    until(async || Ok(observe(&fleet).await?.launch_failure.is_some_and(|why| why.contains("quota")))).await
}

#[tokio::test]
async fn during_a_rollout_no_victim_can_be_named() -> Result<()> {
    let driver = Driver::start("deployment", "rollout").await?;
    let fleet = driver.connect().await?;
    fleet.resize(2).await?;
    let pods = live(&driver.settle(&fleet, 2).await?);
    driver.kubectl("set image deployment/worker worker=worker:2")?;
    assert_fails(fleet.release(&pods[0], true).await, FailureKind::NotYet, "still changing");
    until(async || Ok(observe(&fleet).await?.victims == Victims::Any)).await
}

#[tokio::test]
async fn a_neighbour_with_the_same_labels_is_not_touched() -> Result<()> {
    let driver = Driver::start("deployment", "neighbours").await?;
    driver.create("worker-two", 1).await?;
    let theirs = eventually(async || driver.running().await?.pop_first().ok_or(anyhow::anyhow!("no pod"))).await?;
    let fleet = driver.connect().await?;
    assert_eq!(observe(&fleet).await?.workers, []);
    assert_fails(fleet.release(&theirs, true).await, FailureKind::Missing, &theirs);
    Ok(())
}

#[tokio::test]
async fn missing_permissions_are_named_before_they_are_needed() -> Result<()> {
    let driver = Driver::start("deployment", "roles").await?;
    driver.kubectl(
        "create role reader --verb=get,list --resource=deployments,deployments/scale,pods,horizontalpodautoscalers",
    )?;
    driver.kubectl("create rolebinding reader --role=reader --serviceaccount=roles:default")?;
    let settings = driver.settings_with_token(driver.kubectl("create token default")?.trim());
    let fleet = fleet(&settings)?;
    eventually(async || Ok(observe(&fleet).await?)).await?;
    let advice = fleet_advice(&settings).await?;
    assert_says(&advice, "may not patch deployments/scale");
    assert_says(&advice, "may not delete pods");
    assert_fails(fleet.resize(1).await, FailureKind::Denied, "deployments/scale");
    assert_says(&advice, "may not mark worker");
    assert_eq!(fleet_advice(&driver.settings()).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_is_never_quoted_and_may_not_turn_verification_off() -> Result<()> {
    let (folder, cluster) = (Scratch::new()?, json!({ "server": "https://127.0.0.1:9" }));
    let kubeconfig = |cluster: &Value, user: Value| {
        let context = json!({ "name": "c", "context": { "cluster": "c", "user": "u" } });
        let (clusters, users) = (json!([{ "name": "c", "cluster": cluster }]), json!([{ "name": "u", "user": user }]));
        json!({ "current-context": "c", "contexts": [context], "clusters": clusters, "users": users }).to_string()
    };
    let script = format!("echo {WRONG_SECRET}; exit 1");
    let plug_in = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script] });
    let unverified = json!({ "server": cluster["server"], "insecure-skip-tls-verify": true });
    for (text, words) in [
        (format!("users: [token: {WRONG_SECRET}"), "cannot be parsed"),
        (kubeconfig(&cluster, json!({ "exec": plug_in })), "no credentials"),
        (kubeconfig(&unverified, json!({})), "insecure-skip-tls-verify"),
    ] {
        let settings =
            format!(r#"kind = "kubernetes", deployment = "a", kubeconfig = {:?}"#, folder.write("config", text)?);
        let result = observe(&fleet(&settings)?).await;
        assert!(!format!("{result:?}").contains(WRONG_SECRET));
        assert_fails(result, FailureKind::Refused, words);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_environments_proxy_is_used_for_every_cluster_but_a_local_one() -> Result<()> {
    let driver = Driver::start("deployment", "proxied").await?;
    let port = url::Url::parse(&CLUSTER.url())?.port().unwrap_or_default();
    let (proxy, tunnels) = proxy_to(port).await?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(CLUSTER.kubeconfig())?)?;
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "kubernetes".into();
    for (workers, host, is_proxied) in [(1, "127.0.0.1", false), (2, "cluster.invalid", true)] {
        let site =
            Site::needing(workers, &format!("{}, kubeconfig = 'kubeconfig'", driver.target()), "dry_run = true")?;
        kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://{host}:{port}").into();
        site.folder.write("kubeconfig", kubeconfig.to_string())?;
        let mut tick = site.headcount("run --once")?;
        tick.env("HTTPS_PROXY", format!("http://127.0.0.1:{proxy}")).env_remove("NO_PROXY").env_remove("no_proxy");
        assert_says(&tick.read()?, &format!("resize from 0 to {workers}"));
        assert_eq!(tunnels.load(Ordering::Relaxed) > 0, is_proxied);
    }
    Ok(())
}

#[tokio::test]
async fn a_size_that_admission_forbids_gives_way_to_the_largest_that_it_allows() -> Result<()> {
    let driver = Driver::start("deployment", "admission").await?;
    let object = |kind: &str, spec: Value| json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "few" }, "spec": spec });
    let rule = json!({ "apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments/scale"] });
    let check = json!({ "expression": "object.spec.replicas <= 6", "message": "six at most", "reason": "Forbidden" });
    let here = json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "admission" } } });
    driver.apply(
        "",
        &object(
            "ValidatingAdmissionPolicy",
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [check] }),
        ),
    )?;
    driver.apply(
        "",
        &object(
            "ValidatingAdmissionPolicyBinding",
            json!({ "policyName": "few", "validationActions": ["Deny"], "matchResources": here }),
        ),
    )?;
    until(async || Ok(driver.kubectl("scale deployment worker --replicas=7 --dry-run=server").is_err())).await?;

    assert_says(&Site::needing(20, &driver.settings(), "")?.tick()?, "six at most");
    assert_eq!(observe(&driver.connect().await?).await?.desired, 6);
    Ok(())
}
