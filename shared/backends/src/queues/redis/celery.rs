//! A Celery queue.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use headcount_core::config::RedisQueue;
use headcount_core::{Failure, QueueReading};
use redis::pipe;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{MOST_ENTRIES, Server, Session, too_many};

/// What Celery puts between the parts of a key or of a binding.
const SEPARATOR: &str = "\x06\x16";
/// Workers send a heartbeat every two seconds.
const LISTENING_TIME: Duration = Duration::from_secs(3);

pub async fn read(session: &mut Session, settings: &RedisQueue, server: &Server) -> Result<QueueReading, Failure> {
    let name = &settings.name;
    let by_priority = (1..=9).map(|priority| format!("{name}{SEPARATOR}{priority}"));
    let waiting = session.lengths(by_priority.chain([name.clone()])).await?.iter().sum();
    let mut reading = QueueReading { waiting, ..unacknowledged(session, name).await? };
    if reading.is_quiet() && !settings.acks_late && a_worker_is_busy(server, settings).await? {
        reading.partial = Some("a Celery worker is running a task that it has already acknowledged".to_owned());
    }
    Ok(reading)
}

/// All queues share one hash of the messages that workers hold, each with the exchange and the key that routed it.
async fn unacknowledged(session: &mut Session, queue: &str) -> Result<QueueReading, Failure> {
    let (mut cursor, mut seen, mut routes) = (0u64, 0, HashMap::<Option<(String, String)>, u64>::new());
    loop {
        let mut scan = pipe();
        scan.cmd("HSCAN").arg(session.key("unacked")).arg(cursor).arg("COUNT").arg(500);
        let ((next, page),): ((u64, HashMap<String, Vec<u8>>),) = session.ask(&scan).await?;
        for entry in page.values() {
            let route = serde_json::from_slice::<(IgnoredAny, String, String)>(entry).ok();
            *routes.entry(route.map(|(_, exchange, key)| (exchange, key))).or_default() += 1;
        }
        (cursor, seen) = (next, seen + page.len());
        if cursor == 0 || seen >= MOST_ENTRIES {
            break;
        }
    }
    let mut running = 0;
    for (route, count) in routes {
        let may_be_ours = match route {
            Some((exchange, key)) if exchange.is_empty() || key == queue => key == queue,
            Some((exchange, _)) => {
                let key = session.key(&format!("_kombu.binding.{exchange}"));
                let (bindings,): (Vec<String>,) = session.ask(pipe().smembers(key)).await?;
                bindings.iter().any(|binding| binding.rsplit(SEPARATOR).next() == Some(queue))
            }
            None => true,
        };
        running += if may_be_ours { count } else { 0 };
    }
    let partial = (cursor != 0).then(|| too_many("the unacknowledged messages"));
    Ok(QueueReading { partial, ..QueueReading::counts(0, running) })
}

/// By default a task is acknowledged before it runs. Then only its worker's heartbeat shows it, and names no queue.
async fn a_worker_is_busy(server: &Server, settings: &RedisQueue) -> Result<bool, Failure> {
    let database = settings.database().unwrap_or_default();
    let mut heartbeats = server.listen(&format!("*/{database}.celeryev/worker.heartbeat")).await?;
    let hear = async {
        while let Some(heartbeat) = heartbeats.next().await {
            if active_tasks(heartbeat.get_payload_bytes()) != Some(0) {
                return Ok(true);
            }
        }
        Err(Failure::uncertain(format!("{} broke off while Celery's heartbeats were heard", server.source)))
    };
    tokio::time::timeout(LISTENING_TIME, hear).await.unwrap_or(Ok(false))
}

fn active_tasks(message: &[u8]) -> Option<u64> {
    let message: Value = serde_json::from_slice(message).ok()?;
    let event: Value = serde_json::from_slice(&BASE64_STANDARD.decode(message["body"].as_str()?).ok()?).ok()?;
    event["active"].as_u64()
}
