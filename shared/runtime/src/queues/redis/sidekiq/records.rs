//! The records that Sidekiq's processes write at each beat: every 5 s, or 10 s from Sidekiq 7 on.

use std::collections::BTreeMap;

use headcount_core::{Failure, Timestamp};
use redis::pipe;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Job, Session, bodies};
use crate::queues::from_epoch;

/// Each beat gives the record this many seconds to live, so what is left tells its age by the server's own clock.
pub const RECORD_TTL_S: i64 = 60;
const FRESH_FOR_S: i64 = 20;
const PROCESSES_PER_CALL: usize = 16;

pub struct Record {
    pub identity: String,
    pub hostname: String,
    pub pid: Option<u32>,
    /// Empty if they are not known.
    pub queues: Vec<String>,
    pub concurrency: u32,
    pub busy: u32,
    pub is_quiet: bool,
    /// It runs inside another program, and takes no signals.
    pub is_embedded: bool,
    pub is_fresh: bool,
    /// By the process's clock.
    pub beat: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    hostname: String,
    pid: Option<u32>,
    embedded: bool,
    concurrency: Option<u32>,
    queues: Option<Vec<String>>,
    /// Sidekiq 8 has the queues here, and the concurrency beside `info`.
    capsules: BTreeMap<String, Capsule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capsule {
    weights: BTreeMap<String, IgnoredAny>,
}

const FIELDS: [&str; 5] = ["info", "concurrency", "busy", "quiet", "beat"];
type Fields = (Option<Vec<u8>>, Option<u32>, Option<u32>, Option<String>, Option<f64>);

/// The second is the name of the first before Sidekiq 6.5.
fn work_keys(session: &Session, identity: &str) -> [String; 2] {
    ["work", "workers"].map(|suffix| session.key(&format!("{identity}:{suffix}")))
}

pub async fn read(session: &mut Session) -> Result<Vec<Record>, Failure> {
    let identities: Vec<String> = session.one(pipe().smembers(session.key("processes"))).await?;
    if identities.is_empty() {
        return Ok(Vec::new());
    }
    let mut commands = pipe();
    for identity in &identities {
        commands.cmd("HMGET").arg(session.key(identity)).arg(&FIELDS);
        commands.ttl(session.key(identity));
        for key in work_keys(session, identity) {
            commands.hlen(key);
        }
    }
    let replies: Vec<redis::Value> = session.query(&commands).await?;
    let mut records = Vec::new();
    for (identity, reply) in identities.into_iter().zip(replies.chunks(4)) {
        let (fields, ttl, work, old_work): (Fields, i64, u32, u32) =
            redis::from_redis_value(redis::Value::Array(reply.to_vec()))
                .map_err(|_| Failure::uncertain("a Sidekiq process's record makes no sense"))?;
        let (info, concurrency, busy, quiet, beat) = fields;
        let busy = busy.unwrap_or(0).max(work.saturating_add(old_work));
        // The set keeps the name of a process that was killed.
        if info.is_none() && busy == 0 {
            continue;
        }
        let info: Info = info.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let of_capsules = info.capsules.into_values().flat_map(|capsule| capsule.weights.into_keys());
        records.push(Record {
            identity,
            hostname: info.hostname,
            pid: info.pid,
            queues: info.queues.unwrap_or_else(|| of_capsules.collect()),
            concurrency: concurrency.or(info.concurrency).unwrap_or(0),
            busy,
            is_quiet: matches!(quiet.as_deref(), Some("true" | "1")),
            is_embedded: info.embedded,
            is_fresh: ttl >= RECORD_TTL_S - FRESH_FOR_S,
            beat: beat.and_then(from_epoch),
        });
    }
    Ok(records)
}

/// The running jobs of each process, for as many of them as the reading's budget allows.
pub async fn work(session: &mut Session, records: &[&Record]) -> Result<Vec<Vec<Job>>, Failure> {
    let mut work = Vec::new();
    for records in records.chunks(PROCESSES_PER_CALL) {
        let mut commands = pipe();
        for key in records.iter().flat_map(|record| work_keys(session, &record.identity)) {
            commands.hvals(key);
        }
        let Some(hashes) = bodies::query::<Vec<Vec<Vec<u8>>>>(session, &commands).await? else { break };
        work.extend(hashes.chunks(2).map(|both| both.iter().flatten().map(|json| Job::parse(json)).collect()));
    }
    Ok(work)
}

/// One counter serves all queues, so it is that of these only while no process serves another.
pub async fn finished(session: &mut Session, records: &[Record], queues: &[&str]) -> Result<Option<u64>, Failure> {
    let serves_only_these = |record: &Record| {
        !record.queues.is_empty() && record.queues.iter().all(|queue| queues.contains(&queue.as_str()))
    };
    if !records.iter().all(serves_only_these) {
        return Ok(None);
    }
    session.one(pipe().get(session.key("stat:processed"))).await
}
