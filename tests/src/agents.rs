//! Stands in for the machines of an emulated Auto Scaling group: each instance gets a real agent process and a
//! metadata service of its own on loopback, and loses both when it is terminated.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path as UrlPath, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, put};
use headcount_agent_loop::CancellationToken;
use headcount_aws::Aws;
use headcount_testbed::{Moto, Process, SafeEnv, Scratch, binary};
use jiff::Timestamp;
use serde_json::json;

use crate::aws::{REGION, sdk_config};

const LOOK_EVERY: Duration = Duration::from_millis(400);
const TOKEN: &str = "loopback-token";

/// `headcount-agent` with AWS at `endpoint`, and `home` in place of the machine's folders. Its marker is `home/keep`.
pub fn agent_command(endpoint: &str, home: &Path) -> Result<Command> {
    let mut command = Command::new(binary("headcount-agent")?);
    command.safe_env(endpoint).env("RUNTIME_DIRECTORY", home).env("HEADCOUNT_MARKER", home.join("keep"));
    for inherited in ["HEADCOUNT_POOL", "HEADCOUNT_STATE", "HEADCOUNT_WORKER_ID", "HEADCOUNT_LOG", "DYNO"] {
        command.env_remove(inherited);
    }
    Ok(command)
}

/// The key of the record of an instance's agent.
pub fn instance_arn(id: &str) -> String {
    format!("arn:aws:ec2:{REGION}:{}:instance/{id}", Moto::ACCOUNT)
}

/// Runs `work` on a thread of its own until the value is dropped, so that a caller may block.
struct Background {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    fn start(work: impl Future + Send + 'static) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let stop = CancellationToken::new();
        let work = stop.clone().run_until_cancelled_owned(work);
        Ok(Self { stop, thread: Some(std::thread::spawn(move || drop(runtime.block_on(work)))) })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

type Pages = Arc<Mutex<BTreeMap<&'static str, String>>>;

/// An instance metadata service that, like IMDSv2, answers only with a token.
pub struct MockMetadata {
    url: String,
    pages: Pages,
    _server: Background,
}

impl MockMetadata {
    pub fn start(instance: &str) -> Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let identity = json!({ "accountId": Moto::ACCOUNT, "region": REGION, "instanceId": instance });
        let pages = Pages::new(Mutex::new(BTreeMap::from([
            ("dynamic/instance-identity/document", identity.to_string()),
            ("meta-data/services/partition", "aws".to_owned()),
        ])));
        let routes = Router::new().route("/latest/api/token", put(token)).route("/latest/{*page}", get(page));
        let app = routes.with_state(Arc::clone(&pages));
        let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await };
        Ok(Self { url, pages, _server: Background::start(serve)? })
    }

    /// The value for `AWS_EC2_METADATA_SERVICE_ENDPOINT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn set_lifecycle(&self, state: &str) {
        lock(&self.pages).insert("meta-data/autoscaling/target-lifecycle-state", state.to_owned());
    }

    pub fn give_spot_notice(&self, ends_at: Timestamp) {
        let notice = json!({ "action": "terminate", "time": format!("{ends_at:.0}") });
        lock(&self.pages).insert("meta-data/spot/instance-action", notice.to_string());
    }
}

async fn token(headers: HeaderMap) -> Result<(HeaderMap, &'static str), StatusCode> {
    const TTL: &str = "x-aws-ec2-metadata-token-ttl-seconds";
    let ttl = headers.get(TTL).ok_or(StatusCode::BAD_REQUEST)?.clone();
    Ok((HeaderMap::from_iter([(axum::http::HeaderName::from_static(TTL), ttl)]), TOKEN))
}

async fn page(
    State(pages): State<Pages>,
    UrlPath(page): UrlPath<String>,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    headers.get("x-aws-ec2-metadata-token").filter(|token| *token == TOKEN).ok_or(StatusCode::UNAUTHORIZED)?;
    lock(&pages).get(page.as_str()).cloned().ok_or(StatusCode::NOT_FOUND)
}

/// One instance. Dropping it is like pulling its plug.
struct Machine {
    agent: Process,
    _metadata: MockMetadata,
    _home: Scratch,
}

/// Keeps one agent running for each instance of a group.
pub struct AgentFleet {
    _watcher: Background,
    machines: Arc<Mutex<BTreeMap<String, Machine>>>,
}

impl AgentFleet {
    /// `arguments` are the agent's, from `run` on. Its jobs find their instance's id in `INSTANCE_ID`.
    ///
    /// Make `endpoint` a [`Proxy`](crate::aws::Proxy): without one, moto's conditional writes are not atomic.
    pub fn start(endpoint: &str, group: &str, arguments: &[&str]) -> Result<Self> {
        binary("headcount-agent")?;
        let (aws, machines) = (Aws::new(sdk_config(endpoint)), Arc::<Mutex<BTreeMap<String, Machine>>>::default());
        let (endpoint, group, kept) = (endpoint.to_owned(), group.to_owned(), Arc::clone(&machines));
        let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
        let watch = async move {
            loop {
                let request = aws.autoscaling_client().describe_auto_scaling_groups().auto_scaling_group_names(&group);
                if let Ok(reply) = request.send().await {
                    let listed = reply.auto_scaling_groups().iter().flat_map(|group| group.instances());
                    let instances: Vec<String> = listed.filter_map(|instance| instance.instance_id.clone()).collect();
                    let mut machines = lock(&kept);
                    machines.retain(|id, _| instances.contains(id));
                    for id in instances {
                        machines
                            .entry(id)
                            .or_insert_with_key(|id| boot(id, &endpoint, &arguments).expect("an agent starts"));
                    }
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        Ok(Self { _watcher: Background::start(watch)?, machines })
    }

    /// The instances that have an agent.
    pub fn instances(&self) -> Vec<String> {
        lock(&self.machines).keys().cloned().collect()
    }

    /// What their agents and jobs have printed.
    pub fn output(&self) -> String {
        lock(&self.machines).iter().map(|(id, machine)| format!("{id}:\n{}", machine.agent.output())).collect()
    }
}

fn boot(id: &str, endpoint: &str, arguments: &[String]) -> Result<Machine> {
    let (metadata, home) = (MockMetadata::start(id)?, Scratch::new()?);
    metadata.set_lifecycle("InService");
    let mut command = agent_command(endpoint, home.path())?;
    command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url()).env("INSTANCE_ID", id).args(arguments);
    Ok(Machine { agent: Process::spawn(&mut command)?, _metadata: metadata, _home: home })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
