//! A stand-in for the scheduler and the kubelet, which runs each pod of one namespace as a local process.

use std::collections::{BTreeMap, HashMap};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use headcount_store::lock;
use headcount_testbed::{Process, Signal};
use jiff::Timestamp;
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Namespace;

/// A kubelet restarts a container at once the first time, and then waits between these, twice as long each time.
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
const EXIT_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Serialize)]
pub struct PodLife {
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    /// When a deleted pod no longer had a process.
    pub ended: Option<Timestamp>,
    /// Its process outlasted the grace period.
    pub was_killed: bool,
    pub restarts: u32,
}

/// Its processes end when it is dropped.
pub struct Kubelet {
    node: Arc<Node>,
    watch: JoinHandle<Result<()>>,
}

struct Node {
    namespace: Namespace,
    start_delay: Duration,
    container: Box<dyn Fn(&str) -> Command + Send + Sync>,
    lives: Mutex<BTreeMap<String, PodLife>>,
}

impl Kubelet {
    /// `container` gives the command for a pod's name, and it is run `start_delay` after the pod is made.
    pub fn start(
        namespace: &Namespace,
        start_delay: Duration,
        container: impl Fn(&str) -> Command + Send + Sync + 'static,
    ) -> Self {
        let container = Box::new(container);
        let node = Arc::new(Node { namespace: namespace.clone(), start_delay, container, lives: Mutex::default() });
        Self { watch: tokio::spawn(Arc::clone(&node).watch()), node }
    }

    /// Every pod so far, by name. Fails if the kubelet has.
    pub async fn lives(&mut self) -> Result<BTreeMap<String, PodLife>> {
        if self.watch.is_finished() {
            (&mut self.watch).await?.context("the kubelet failed")?;
        }
        Ok(lock(&self.node.lives).clone())
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

impl Node {
    async fn watch(self: Arc<Self>) -> Result<()> {
        // With no version, a watch waits for the cache to catch up with etcd, which on a quiet cluster times out.
        let request = self.namespace.request(Method::GET, "api/v1", "pods?watch=true&resourceVersion=0");
        let mut events = request.send().await?.error_for_status()?;
        let mut unread = Vec::new();
        let mut pods = JoinSet::new();
        let mut deletions = HashMap::new();
        loop {
            tokio::select! {
                chunk = events.chunk() => unread.extend(chunk?.context("the API server ended the watch")?),
                Some(ended) = pods.join_next() => ended??,
            }
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                let event: Value = serde_json::from_slice(unread.drain(..=end).as_slice())?;
                let metadata = &event["object"]["metadata"];
                let name = metadata["name"].as_str().with_context(|| format!("no pod in {event}"))?;
                if event["type"] == "ADDED" {
                    let (delete, deleted) = oneshot::channel();
                    deletions.insert(name.to_owned(), delete);
                    pods.spawn(Arc::clone(&self).run_pod(name.to_owned(), deleted));
                }
                let grace = metadata["deletionGracePeriodSeconds"].as_u64();
                if (grace.is_some() || event["type"] == "DELETED")
                    && let Some(delete) = deletions.remove(name)
                {
                    let _ = delete.send(Duration::from_secs(grace.unwrap_or(0)));
                }
            }
        }
    }

    /// `deleted` gives the grace period.
    async fn run_pod(self: Arc<Self>, pod: String, deleted: oneshot::Receiver<Duration>) -> Result<()> {
        let life = PodLife { created: Timestamp::now(), deleted: None, ended: None, was_killed: false, restarts: 0 };
        lock(&self.lives).insert(pod.clone(), life);
        let mut process = None;
        let grace = tokio::select! {
            grace = deleted => grace?,
            failed = self.keep_running(&pod, &mut process) => return failed,
        };
        self.note(&pod, |life| life.deleted = Some(Timestamp::now()));
        // The signal fails for a process that has already ended. One that has not is killed when it is dropped.
        if let Some(mut process) = process
            && process.signal(Signal::SIGTERM).is_ok()
        {
            let was_killed = timeout(grace, exit_of(&mut process)).await.is_err();
            self.note(&pod, |life| life.was_killed = was_killed);
        }
        self.note(&pod, |life| life.ended = Some(Timestamp::now()));
        let path = format!("pods/{pod}?gracePeriodSeconds=0");
        unless_deleted(self.namespace.call(Method::DELETE, "api/v1", &path, Value::Null).await)
    }

    /// Returns only on a failure.
    async fn keep_running(&self, pod: &str, process: &mut Option<Process>) -> Result<()> {
        unless_deleted(self.namespace.bind(pod).await)?;
        sleep(self.start_delay).await;
        let mut backoff = Duration::ZERO;
        loop {
            let running = process.insert(Process::spawn(&mut (self.container)(pod))?);
            self.set_ready(pod, "True").await?;
            exit_of(running).await;
            let output = running.output();
            eprintln!("{pod} will be restarted. Its last line: {}", output.lines().last().unwrap_or_default());
            self.set_ready(pod, "False").await?;
            sleep(backoff).await;
            backoff = (2 * backoff).clamp(FIRST_BACKOFF, MAX_BACKOFF);
            self.note(pod, |life| life.restarts += 1);
        }
    }

    /// A ReplicaSet removes first the pods that have been ready for the least time.
    async fn set_ready(&self, pod: &str, ready: &str) -> Result<()> {
        let condition = json!({ "type": "Ready", "status": ready, "lastTransitionTime": Timestamp::now() });
        let status = json!({ "status": { "phase": "Running", "conditions": [condition] } });
        unless_deleted(self.namespace.call(Method::PATCH, "api/v1", &format!("pods/{pod}/status"), status).await)
    }

    fn note(&self, pod: &str, change: impl FnOnce(&mut PodLife)) {
        lock(&self.lives).get_mut(pod).map(change);
    }
}

async fn exit_of(process: &mut Process) {
    while process.is_running() {
        sleep(EXIT_POLL).await;
    }
}

/// A call about a pod may lose a race with its deletion.
fn unless_deleted<T>(result: Result<T>) -> Result<()> {
    let status = result.as_ref().err().and_then(|error| error.downcast_ref::<reqwest::Error>()?.status());
    match status {
        Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT) => Ok(()),
        _ => result.map(drop),
    }
}
