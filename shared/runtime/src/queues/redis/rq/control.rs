//! Asks RQ's workers through their records, and shuts them down by RQ's own command.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use headcount_core::Failure;
use headcount_core::spec::WorkerMode;
use headcount_engine::{Activity, Framework, Process, Roster};
use redis::pipe;

use super::{StartedJob, connected_names, listening, started_jobs};
use crate::queues::redis::Server;

/// A second shutdown kills the job. So the worker's record is marked in the same step as the first is sent, and one
/// that is already shutting down, or has no record to mark, is sent none. RQ clears the record when a worker starts.
const SHUT_DOWN_ONCE: &str = r#"
local born, dead, stopping, told =
    unpack(redis.call('HMGET', KEYS[1], 'last_heartbeat', 'death', 'shutdown_requested_date', 'headcount_shutdown'))
if born and not (dead or stopping or told) then
    redis.call('HSET', KEYS[1], 'headcount_shutdown', 1)
    local reached = redis.pcall('PUBLISH', ARGV[1], '{"command": "shutdown"}')
    if reached == 0 or type(reached) == 'table' then
        redis.call('HDEL', KEYS[1], 'headcount_shutdown')
    end
    return reached
end
"#;

pub struct Rq(pub Arc<Server>);

type Record = HashMap<String, String>;

#[async_trait]
impl Framework for Rq {
    fn kind(&self) -> WorkerMode {
        WorkerMode::Rq
    }

    async fn roster(&self, queues: &[&str]) -> Result<Roster, Failure> {
        let session = &mut self.0.connect().await?;
        let prefix = session.key("worker:");
        let registered: Vec<String> = session.one(pipe().smembers(session.key("workers"))).await?;
        let mut names = connected_names(session).await;
        names.extend(registered.iter().filter_map(|key| key.strip_prefix(&prefix)).map(str::to_owned));
        if names.is_empty() {
            return Ok(Roster::default());
        }
        // Before the records, as a worker notes its death and then stops listening.
        let listening = listening(session, &names).await?;
        let mut commands = pipe();
        for name in &names {
            commands.hgetall(format!("{prefix}{name}"));
        }
        let records: Vec<Record> = session.query(&commands).await?;
        let mut jobs = Vec::new();
        for queue in queues {
            jobs.extend(started_jobs(session, queue).await?);
        }
        let workers = names.into_iter().zip(records).zip(listening);
        let alive =
            workers.filter(|((_, record), listens)| !record.contains_key("death") && (*listens || !record.is_empty()));
        let processes = alive.map(|((name, record), listens)| process(name, &record, listens, &jobs)).collect();
        Ok(Roster { processes, finished: None })
    }

    async fn stop(&self, process: &Process) -> Result<(), Failure> {
        let mut session = self.0.connect().await?;
        let record = session.key(&format!("worker:{}", process.id));
        let channel = session.key(&format!("pubsub:{}", process.id));
        session.query(pipe().cmd("EVAL").arg(SHUT_DOWN_ONCE).arg(1).arg(record).arg(channel)).await
    }

    /// A worker that has been stopped exits by itself.
    async fn resume(&self, _: &Process, _: &[String]) -> Result<(), Failure> {
        Ok(())
    }
}

/// An idle worker's heartbeats are minutes apart, so what shows that it lives is that it listens for commands.
fn process(name: String, record: &Record, listens: bool, jobs: &[StartedJob]) -> Process {
    let field = |name: &str| record.get(name).map(String::as_str);
    let count = |name: &str| field(name).and_then(|count| count.parse::<u64>().ok()).unwrap_or(0);
    let activity = field("state").filter(|_| listens).map(|state| {
        let is_busy = state == "busy";
        Activity {
            slots: 1,
            running: is_busy.into(),
            job_starts: jobs.iter().filter(|job| is_busy && job.worker == name).map(|job| job.started).collect(),
            reserved: 0,
            is_stopped: record.contains_key("shutdown_requested_date"),
            finished: Some(count("successful_job_count").saturating_add(count("failed_job_count"))),
        }
    });
    Process {
        host: field("hostname").unwrap_or_default().to_owned(),
        pid: field("pid").and_then(|pid| pid.parse().ok()),
        queues: field("queues").into_iter().flat_map(|queues| queues.split(',')).map(str::to_owned).collect(),
        activity,
        id: name,
    }
}
