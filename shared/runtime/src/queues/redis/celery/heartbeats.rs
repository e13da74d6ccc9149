//! Hears whether Celery's workers are busy.
//!
//! By default a task is acknowledged before it runs. Then only its worker's heartbeat shows it, and names no queue.
//! Heartbeats may be far apart, so they are heard between readings too. A worker that is not heard may be busy.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use headcount_core::Failure;
use headcount_store::lock;
use redis::aio::PubSubStream;
use redis::pipe;
use serde::Deserialize;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::failures::short;
use crate::queues::redis::Server;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
const LISTENING_TIME: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A connection that has been silent for this long may be broken, so it is made again.
const MAX_SILENCE: Duration = Duration::from_secs(600);
/// A worker with room for a task asks for one every second.
const POLLING_S: u64 = 5;

/// The workers of one database.
#[derive(Default)]
pub struct Heartbeats {
    /// By worker.
    latest: Arc<Mutex<HashMap<String, Heartbeat>>>,
    listener: tokio::sync::Mutex<Option<Listener>>,
}

struct Listener {
    task: JoinHandle<()>,
    since: Instant,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Heartbeat {
    at: Instant,
    interval: Duration,
    is_idle: bool,
}

impl Heartbeat {
    /// It stands for its worker until the one after the next is overdue.
    fn is_current(&self) -> bool {
        self.at.elapsed() < self.interval.saturating_mul(2).saturating_add(Duration::from_secs(1))
    }
}

#[derive(Deserialize)]
struct Envelope {
    body: String,
}

/// One that cannot be read, as under another serializer, counts as a busy worker's.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    hostname: String,
    pid: u64,
    freq: Option<f64>,
    active: Option<u64>,
}

impl Event {
    fn parse(message: &[u8]) -> Option<Self> {
        let envelope: Envelope = serde_json::from_slice(message).ok()?;
        serde_json::from_slice(&BASE64_STANDARD.decode(envelope.body).ok()?).ok()
    }
}

impl Heartbeats {
    /// Why a worker may be busy. `None` once every worker has said that it is idle.
    pub async fn why_maybe_busy(&self, server: &Server) -> Result<Option<String>, Failure> {
        let listening_since = self.listen(server).await?;
        let began = Instant::now();
        while began.elapsed() < LISTENING_TIME && self.busy_worker().is_none() {
            sleep(POLL_INTERVAL).await;
        }
        if let Some(worker) = self.busy_worker() {
            return Ok(Some(format!("the Celery worker {worker} is running a task that it has acknowledged")));
        }
        let connected = connected_workers(server).await?;
        let latest = lock(&self.latest);
        let all_heard = match connected {
            Some(workers) => latest.len() >= workers,
            // They cannot be counted, so each must have had its turn.
            None => latest.values().map(|it| it.interval).max().is_some_and(|it| it < listening_since.elapsed()),
        };
        Ok((!all_heard).then(|| "a Celery worker has sent no heartbeat lately, so its tasks cannot be seen".to_owned()))
    }

    fn busy_worker(&self) -> Option<String> {
        let mut latest = lock(&self.latest);
        latest.retain(|_, heartbeat| heartbeat.is_current());
        latest.iter().find(|(_, heartbeat)| !heartbeat.is_idle).map(|(worker, _)| worker.clone())
    }

    /// Returns when the listening began.
    async fn listen(&self, server: &Server) -> Result<Instant, Failure> {
        let mut listener = self.listener.lock().await;
        if let Some(listener) = listener.as_ref().filter(|listener| !listener.task.is_finished()) {
            return Ok(listener.since);
        }
        let events = server.listen(&format!("*/{}.celeryev/worker.*", server.database())).await?;
        let task = tokio::spawn(receive(events, Arc::clone(&self.latest)));
        Ok(listener.insert(Listener { task, since: Instant::now() }).since)
    }
}

async fn receive(mut events: PubSubStream, latest: Arc<Mutex<HashMap<String, Heartbeat>>>) {
    while let Ok(Some(message)) = timeout(MAX_SILENCE, events.next()).await {
        let event = Event::parse(message.get_payload_bytes()).unwrap_or_default();
        // By default, the workers of one machine all have the same name.
        let worker = format!("{} (process {})", short(&event.hostname), event.pid);
        if event.kind == "worker-offline" {
            lock(&latest).remove(&worker);
            continue;
        }
        let interval = event.freq.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let heartbeat = Heartbeat {
            at: Instant::now(),
            interval: interval.unwrap_or(DEFAULT_INTERVAL),
            is_idle: event.active == Some(0),
        };
        lock(&latest).insert(worker, heartbeat);
    }
}

/// `None` where the server will not list its connections.
///
/// Each worker has one connection on which it takes tasks. That rests while a `solo` worker is busy, but so does the
/// one on which a monitor once took replies. So those at rest count only as far as workers have mailboxes.
async fn connected_workers(server: &Server) -> Result<Option<usize>, Failure> {
    let mut session = server.connect().await?;
    let mailboxes: usize = session.one(pipe().scard(session.key("_kombu.binding.celery.pidbox"))).await?;
    Ok(session.clients().await.map(|clients| {
        let takers = || clients.iter().filter(|client| client.command == "brpop");
        let polling = takers().filter(|client| client.idle_seconds <= POLLING_S).count();
        polling.max(takers().count().min(mailboxes))
    }))
}
