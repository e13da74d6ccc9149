//! An RQ queue.

mod control;

use std::collections::BTreeSet;

use headcount_core::{Failure, QueueReading, Timestamp};
use redis::pipe;

use super::{DUE_SOON_S, Session};
use crate::failures::short;
use crate::queues::age_of;
pub use control::Rq;

/// The start times of no more running jobs than this are read.
const MAX_STARTED_JOBS: isize = 5000;

struct StartedJob {
    worker: String,
    started: Timestamp,
}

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
    if started > 0 {
        reading.longest_running = started_jobs(session, name).await?.iter().map(|job| age_of(job.started)).max();
    }
    if reading.is_quiet() {
        reading.may_be_busy = match overdue {
            0 => hidden_work(session, name).await?,
            // A SimpleWorker sends no heartbeat during a job.
            _ => Some("a started RQ job has had no heartbeat, and may still be running".to_owned()),
        };
    }
    Ok(reading)
}

/// Those whose heartbeats are not overdue.
async fn started_jobs(session: &mut Session, queue: &str) -> Result<Vec<StartedJob>, Failure> {
    let registry = session.key(&format!("wip:{queue}"));
    let now = Timestamp::now().as_second();
    let entries: Vec<String> =
        session.one(pipe().zrangebyscore_limit(registry, now, "+inf", 0, MAX_STARTED_JOBS)).await?;
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let mut commands = pipe();
    for entry in &entries {
        // From RQ 2 on, an execution's id follows the job's.
        let job = entry.rsplit_once(':').map_or(entry.as_str(), |(job, _)| job);
        commands.cmd("HMGET").arg(session.key(&format!("job:{job}"))).arg("worker_name").arg("started_at");
    }
    let jobs: Vec<Vec<Option<String>>> = session.query(&commands).await?;
    let parse = |fields: Vec<Option<String>>| {
        let [worker, started] = fields.try_into().ok()?;
        Some(StartedJob { worker: worker?, started: started?.parse().ok()? })
    };
    Ok(jobs.into_iter().filter_map(parse).collect())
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
    let names = connected_names(session).await;
    if names.is_empty() {
        return None;
    }
    let mut records = pipe();
    for name in &names {
        records.exists(session.key(&format!("worker:{name}")));
    }
    let recorded: Vec<bool> = session.query(&records).await.ok()?;
    if !recorded.contains(&false) {
        return None;
    }
    let listening = listening(session, &names).await.ok()?;
    let mut workers = names.into_iter().zip(recorded).zip(listening);
    workers.find(|((_, has_record), listens)| !has_record && *listens).map(|((name, _), _)| name)
}

/// A worker gives its name to a connection. So may any other client.
async fn connected_names(session: &mut Session) -> BTreeSet<String> {
    session.clients().await.into_iter().flatten().map(|it| it.name).filter(|name| !name.is_empty()).collect()
}

/// For each name, whether a worker listens for commands under it.
async fn listening(session: &mut Session, names: &BTreeSet<String>) -> Result<Vec<bool>, Failure> {
    let mut channels = pipe();
    for name in names {
        channels.cmd("PUBSUB").arg("NUMSUB").arg(session.key(&format!("pubsub:{name}")));
    }
    let subscribers: Vec<Vec<redis::Value>> = session.query(&channels).await?;
    Ok(subscribers.iter().map(|reply| matches!(reply[..], [_, redis::Value::Int(1..)])).collect())
}
