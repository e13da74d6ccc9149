//! An RQ queue.

use std::collections::BTreeSet;

use headcount_core::{Failure, QueueReading, Timestamp};
use redis::pipe;

use super::{DUE_SOON_S, Session};
use crate::failures::short;

pub async fn read(session: &mut Session, name: &str) -> Result<QueueReading, Failure> {
    let now = Timestamp::now().as_second();
    let scheduled = session.key(&format!("scheduled:{name}"));
    let registry = session.key(&format!("wip:{name}"));
    let mut commands = pipe();
    commands
        // Only a worker moves a job that is due to the queue, so such a job must start one.
        .zcount(&scheduled, "-inf", now)
        .zcount(&scheduled, format!("({now}"), now + DUE_SOON_S)
        .zcount(&scheduled, format!("({}", now + DUE_SOON_S), "+inf")
        .llen(session.key(&format!("queue:{name}")))
        .llen(session.key(&format!("queue:{name}:intermediate")))
        // A started job's score is when it counts as abandoned. A job with no time limit may have -1.
        .zcount(&registry, now, "+inf")
        .zcount(&registry, "-inf", -1)
        .zcount(&registry, "(-1", format!("({now}"));
    let [due, due_soon, due_later, queued, taken, started, unlimited, overdue]: [u64; 8] =
        session.query(&commands).await?;
    let paused: bool = session.one(pipe().exists(session.key("suspended"))).await?;
    let running = taken + started + unlimited;
    let mut reading = QueueReading {
        delayed: due_soon + due_later,
        due_later,
        // Workers also clean up after one that died, and retry its job.
        needs_worker: !paused && due + due_soon + running + overdue > 0,
        paused,
        ..QueueReading::counts(due + queued, running)
    };
    if reading.is_quiet() {
        reading.may_be_busy = match overdue {
            0 => hidden_work(session, name).await?,
            // A SimpleWorker sends no heartbeat during a job.
            _ => Some("a started RQ job has had no heartbeat, and may still be running".to_owned()),
        };
    }
    Ok(reading)
}

async fn hidden_work(session: &mut Session, queue: &str) -> Result<Option<String>, Failure> {
    if let Some(worker) = busy_worker(session, queue).await? {
        return Ok(Some(format!("the RQ worker {} is busy on another queue", short(&worker))));
    }
    let silent = silent_worker(session).await;
    Ok(silent.map(|worker| format!("the RQ worker {} is connected, and its record has expired", short(&worker))))
}

/// One of this queue's workers whose own record says that it has a job.
async fn busy_worker(session: &mut Session, queue: &str) -> Result<Option<String>, Failure> {
    let records: Vec<String> = session.one(pipe().smembers(session.key(&format!("workers:{queue}")))).await?;
    if records.is_empty() {
        return Ok(None);
    }
    let mut commands = pipe();
    for record in &records {
        commands.hget(record, "state");
    }
    let states: Vec<Option<String>> = session.query(&commands).await?;
    let busy = records.iter().zip(states).find(|(_, state)| state.as_deref() == Some("busy"));
    Ok(busy.map(|(record, _)| record.trim_start_matches(&session.key("worker:")).to_owned()))
}

/// Another worker's cleanup removes every record of a silent one and of its job. What is left is a connection in its
/// name, and its channel for commands. Not every server shows those.
async fn silent_worker(session: &mut Session) -> Option<String> {
    let clients = session.clients().await?;
    let names: BTreeSet<String> = clients.into_iter().map(|it| it.name).filter(|name| !name.is_empty()).collect();
    if names.is_empty() {
        return None;
    }
    let mut records = pipe();
    let mut channels = pipe();
    for name in &names {
        records.exists(session.key(&format!("worker:{name}")));
        channels.cmd("PUBSUB").arg("NUMSUB").arg(session.key(&format!("pubsub:{name}")));
    }
    let recorded: Vec<bool> = session.query(&records).await.ok()?;
    if !recorded.contains(&false) {
        return None;
    }
    let subscribers: Vec<Vec<redis::Value>> = session.query(&channels).await.ok()?;
    let listens = |reply: &[redis::Value]| matches!(reply, [_, redis::Value::Int(1..)]);
    let mut workers = names.into_iter().zip(recorded).zip(subscribers);
    workers.find(|((_, has_record), reply)| !has_record && listens(reply)).map(|((name, _), _)| name)
}
