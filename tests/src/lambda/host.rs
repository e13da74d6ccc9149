//! Runs a function's binary as Lambda does: as a process that polls the Runtime API for events.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::{Path as Segments, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post, put};
use headcount_testbed::{PATIENCE, Process, SafeEnv};
use jiff::Timestamp;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;

/// One execution environment, which takes one event at a time and stays warm between them.
pub struct Function {
    process: Process,
    address: String,
    started: Instant,
    api: Arc<Api>,
    events: mpsc::UnboundedSender<(Value, Duration)>,
    results: Mutex<mpsc::UnboundedReceiver<(String, String)>>,
    _server: JoinSet<std::io::Result<()>>,
}

struct Api {
    events: Mutex<mpsc::UnboundedReceiver<(Value, Duration)>>,
    results: mpsc::UnboundedSender<(String, String)>,
    first_poll: OnceLock<Instant>,
    answer: Mutex<Option<String>>,
}

impl Function {
    /// `endpoint` is where it finds AWS.
    pub async fn start(binary: &Path, environment: &BTreeMap<String, String>, endpoint: &str) -> Result<Self> {
        let ((events, waiting), (finished, results)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let api = Api { events: waiting.into(), results: finished, first_poll: OnceLock::new(), answer: None.into() };
        let api = Arc::new(api);
        let routes = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next))
            .route("/2018-06-01/runtime/invocation/{id}/{outcome}", post(finish))
            .route("/cloudformation", put(answer))
            .with_state(Arc::clone(&api));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, mut server) = (listener.local_addr()?.to_string(), JoinSet::new());
        server.spawn(axum::serve(listener, routes).into_future());

        let mut command = Command::new(binary);
        command.safe_env(endpoint).envs(environment).env("AWS_LAMBDA_RUNTIME_API", &address).envs([
            ("AWS_LAMBDA_FUNCTION_NAME", "function"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        ]);
        let started = Instant::now();
        let process = Process::spawn(&mut command)?;
        Ok(Self { process, address, started, api, events, results: results.into(), _server: server })
    }

    /// Fails with the function's own error. `timeout` sets the deadline that it is told.
    pub async fn invoke(&self, event: Value, timeout: Duration) -> Result<()> {
        let mut results = self.results.lock().await;
        self.events.send((event, timeout))?;
        let result = tokio::time::timeout(PATIENCE, results.recv()).await.ok().flatten();
        match result.with_context(|| format!("the function did not finish:\n{}", self.process.output()))? {
            (outcome, _) if outcome == "response" => Ok(()),
            (_, error) => bail!("the function failed: {error}"),
        }
    }

    /// Sends a custom resource's request, and returns what it uploaded to the `ResponseURL`.
    pub async fn request(&self, mut event: Value, timeout: Duration) -> Result<Value> {
        event["ResponseURL"] = format!("http://{}/cloudformation", self.address).into();
        self.invoke(event, timeout).await?;
        let answer = self.api.answer.lock().await.take().context("CloudFormation got no answer")?;
        Ok(serde_json::from_str(&answer)?)
    }

    /// Its log, one JSON object a line.
    pub fn log(&self) -> Vec<Value> {
        self.process.output().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// From the start of the process to its first poll, once it has made one.
    pub fn start_up_time(&self) -> Option<Duration> {
        self.api.first_poll.get().map(|at| *at - self.started)
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }
}

async fn next(State(api): State<Arc<Api>>) -> Result<impl IntoResponse, StatusCode> {
    api.first_poll.get_or_init(Instant::now);
    let (event, timeout) = api.events.lock().await.recv().await.ok_or(StatusCode::GONE)?;
    let headers = [
        ("lambda-runtime-aws-request-id", fastrand::u64(..).to_string()),
        ("lambda-runtime-deadline-ms", (Timestamp::now() + timeout).as_millisecond().to_string()),
        ("lambda-runtime-invoked-function-arn", super::arn("lambda", "function:function")),
    ];
    Ok((headers, event.to_string()))
}

async fn finish(
    State(api): State<Arc<Api>>,
    Segments((_, outcome)): Segments<(String, String)>,
    body: String,
) -> StatusCode {
    api.results.send((outcome, body)).map_or(StatusCode::GONE, |()| StatusCode::ACCEPTED)
}

/// The real address is signed for no content type, and takes 4,096 bytes.
async fn answer(State(api): State<Arc<Api>>, headers: HeaderMap, body: String) -> StatusCode {
    if headers.get("content-type").is_some_and(|kind| !kind.is_empty()) || body.len() > 4096 {
        return StatusCode::FORBIDDEN;
    }
    *api.answer.lock().await = Some(body);
    StatusCode::OK
}
