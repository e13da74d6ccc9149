//! A Sidekiq queue.

use headcount_core::{Failure, OldestAge, QueueReading, Timestamp};
use headcount_engine::QueueExtras;
use redis::pipe;
use serde::Deserialize;

use super::bodies::{self, Pager, too_many};
use super::{DUE_SOON_S, Session, count_delayed};
use crate::failures::short;
use crate::queues::{age_of, from_epoch};

/// All queues share these sets, which are in order of when each job is due.
const SCHEDULED: [&str; 2] = ["schedule", "retry"];
/// Jobs that are far off decide nothing, so only about this many of each set are looked at.
const FAR_OFF_ENTRIES: usize = 1000;
const PROCESSES_PER_CALL: usize = 16;

/// A job, or a thread's note of the job that it runs.
#[derive(Default, Deserialize)]
struct Job {
    queue: Option<String>,
    enqueued_at: Option<f64>,
}

impl Job {
    fn parse(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    /// An entry that cannot be read may be of any queue.
    fn may_be_of(&self, name: &str) -> bool {
        self.queue.as_ref().is_none_or(|queue| queue == name)
    }
}

/// What a process says of itself.
#[derive(Default, Deserialize)]
struct Info {
    queues: Option<Vec<String>>,
}

struct BusyProcess {
    identity: String,
    /// Whether it takes jobs from our queue, and so may be one of the pool's workers.
    serves_us: bool,
}

pub async fn read(session: &mut Session, name: &str, extras: QueueExtras) -> Result<QueueReading, Failure> {
    let queue = session.key(&format!("queue:{name}"));
    let queued: u64 = session.one(pipe().llen(&queue)).await?;
    let busy = busy_processes(session, name).await?;
    let mut reading = QueueReading::counts(queued, 0);

    count_work(session, name, &busy, &mut reading).await?;
    if extras.age && queued > 0 {
        let oldest: Option<(Option<Vec<u8>>,)> = bodies::query(session, pipe().lindex(&queue, -1)).await?;
        let sent = oldest.and_then(|(job,)| from_epoch(Job::parse(&job?).enqueued_at?));
        reading.age = sent.map(|sent| OldestAge::Exact(age_of(sent)));
    }
    let now = Timestamp::now().as_second();
    let soon = (now + DUE_SOON_S).to_string();
    for set in SCHEDULED {
        if !count_scheduled(session, name, set, ["-inf", &soon], usize::MAX, &mut reading).await? {
            reading.partial = Some(too_many("the scheduled jobs"));
        }
    }
    // Only a worker moves a job that is due to its queue.
    reading.needs_worker = reading.waiting > queued || reading.due_soon() > 0;
    for set in SCHEDULED {
        count_scheduled(session, name, set, [&format!("({soon}"), "+inf"], FAR_OFF_ENTRIES, &mut reading).await?;
    }
    Ok(reading)
}

/// The second is the name of the first before Sidekiq 6.5.
fn work_keys(session: &Session, identity: &str) -> [String; 2] {
    ["work", "workers"].map(|suffix| session.key(&format!("{identity}:{suffix}")))
}

async fn busy_processes(session: &mut Session, queue: &str) -> Result<Vec<BusyProcess>, Failure> {
    let identities: Vec<String> = session.one(pipe().smembers(session.key("processes"))).await?;
    if identities.is_empty() {
        return Ok(Vec::new());
    }
    let mut commands = pipe();
    for identity in &identities {
        commands.hget(session.key(identity), "info").hget(session.key(identity), "busy");
        commands.exists(&work_keys(session, identity));
    }
    let records: Vec<(Option<Vec<u8>>, Option<u64>, u64)> = session.query(&commands).await?;
    let busy = identities.into_iter().zip(records).filter_map(|(identity, (info, jobs, work_keys))| {
        let info: Info = info.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let serves_us = info.queues.is_none_or(|queues| queues.iter().any(|served| served == queue));
        (jobs.unwrap_or(0) > 0 || work_keys > 0).then_some(BusyProcess { identity, serves_us })
    });
    Ok(busy.collect())
}

async fn count_work(
    session: &mut Session,
    queue: &str,
    busy: &[BusyProcess],
    reading: &mut QueueReading,
) -> Result<(), Failure> {
    let mut running = 0;
    for processes in busy.chunks(PROCESSES_PER_CALL) {
        let mut commands = pipe();
        for key in processes.iter().flat_map(|process| work_keys(session, &process.identity)) {
            commands.hvals(key);
        }
        let Some(work) = bodies::query::<Vec<Vec<Vec<u8>>>>(session, &commands).await? else {
            reading.partial = Some(too_many("the running jobs"));
            break;
        };
        for (process, work) in processes.iter().zip(work.chunks(2)) {
            let (ours, others): (Vec<Job>, Vec<Job>) =
                work.iter().flatten().map(|json| Job::parse(json)).partition(|job| job.may_be_of(queue));
            running += ours.len() as u64;
            if process.serves_us && (ours.is_empty() || !others.is_empty()) {
                let other = others.into_iter().find_map(|job| job.queue);
                let on = other.map(|other| format!(" on queue {}", short(&other))).unwrap_or_default();
                reading.may_be_busy = Some(format!("the Sidekiq process {} is busy{on}", short(&process.identity)));
            }
        }
    }
    reading.running = Some(running);
    Ok(())
}

/// Adds the queue's jobs that are due between two times. Returns whether it got to the end.
async fn count_scheduled(
    session: &mut Session,
    queue: &str,
    set: &str,
    [from, to]: [&str; 2],
    most: usize,
    reading: &mut QueueReading,
) -> Result<bool, Failure> {
    let mut pager = Pager::new();
    let mut seen = 0;
    while seen < most {
        let mut range = pipe();
        let size = pager.size;
        range.zrangebyscore_limit_withscores(session.key(set), from, to, seen as isize, size as isize);
        let Some(jobs) = pager.next::<Vec<(Vec<u8>, f64)>>(session, &range).await? else { break };
        for (_, due) in jobs.iter().filter(|(job, _)| Job::parse(job).may_be_of(queue)) {
            if !count_delayed(*due as i64, reading) {
                reading.waiting += 1;
            }
        }
        if jobs.len() < size {
            return Ok(true);
        }
        seen += size;
    }
    Ok(false)
}
