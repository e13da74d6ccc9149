//! A Sidekiq queue.

mod control;
mod records;

use headcount_core::time::since;
use headcount_core::{Failure, OldestAge, QueueReading, Timestamp};
use headcount_engine::QueueExtras;
use redis::pipe;
use serde::Deserialize;

use super::bodies::{self, Pager, too_many};
use super::{DUE_SOON_S, Session, count_delayed};
use crate::failures::short;
use crate::queues::{age_of, from_epoch};
pub use control::Sidekiq;
use records::Record;

/// All queues share these sets, which are in order of when each job is due.
const SCHEDULED: [&str; 2] = ["schedule", "retry"];
/// Jobs that are far off decide nothing, so only about this many of each set are looked at.
const FAR_OFF_ENTRIES: usize = 1000;

/// A job, or a thread's note of the job that it runs.
#[derive(Default, Deserialize)]
struct Job {
    queue: Option<String>,
    enqueued_at: Option<f64>,
    run_at: Option<f64>,
}

impl Job {
    fn parse(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    fn started(&self) -> Option<Timestamp> {
        from_epoch(self.run_at?)
    }

    /// An entry that cannot be read may be of any queue.
    fn may_be_of(&self, name: &str) -> bool {
        self.queue.as_ref().is_none_or(|queue| queue == name)
    }
}

pub async fn read(session: &mut Session, name: &str, extras: QueueExtras) -> Result<QueueReading, Failure> {
    let queue = session.key(&format!("queue:{name}"));
    let queued: u64 = session.one(pipe().llen(&queue)).await?;
    let records = records::read(session).await?;
    let mut reading = QueueReading::counts(queued, 0);
    reading.finished = records::finished(session, &records, &[name]).await?;

    count_work(session, name, &records, &mut reading).await?;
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

async fn count_work(
    session: &mut Session,
    queue: &str,
    records: &[Record],
    reading: &mut QueueReading,
) -> Result<(), Failure> {
    let busy: Vec<&Record> = records.iter().filter(|record| record.busy > 0).collect();
    let work = records::work(session, &busy).await?;
    if work.len() < busy.len() {
        reading.partial = Some(too_many("the running jobs"));
    }
    let mut running = 0;
    for (record, jobs) in busy.into_iter().zip(work) {
        let (ours, others): (Vec<Job>, Vec<Job>) = jobs.into_iter().partition(|job| job.may_be_of(queue));
        running += ours.len() as u64;
        // Up to the last beat, as the process may since have died.
        let ran = ours.iter().filter_map(|job| Some(since(job.started()?, record.beat?)));
        reading.longest_running = reading.longest_running.max(ran.max());
        let serves_us = record.queues.is_empty() || record.queues.iter().any(|served| served == queue);
        if serves_us && (ours.is_empty() || !others.is_empty()) {
            let other = others.into_iter().find_map(|job| job.queue);
            let on = other.map(|other| format!(" on queue {}", short(&other))).unwrap_or_default();
            reading.may_be_busy = Some(format!("the Sidekiq process {} is busy{on}", short(&record.identity)));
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
