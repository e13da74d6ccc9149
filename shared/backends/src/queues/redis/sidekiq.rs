//! A Sidekiq queue.

use headcount_core::config::RedisQueue;
use headcount_core::{Failure, OldestAge, QueueReading, Timestamp};
use headcount_engine::QueueExtras;
use redis::pipe;
use serde::Deserialize;

use super::{DUE_SOON_S, MOST_ENTRIES, Session, too_many};
use crate::queues::{age_of, from_epoch};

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
}

pub async fn read(session: &mut Session, settings: &RedisQueue, extras: QueueExtras) -> Result<QueueReading, Failure> {
    let (name, now) = (&settings.name, Timestamp::now().as_second());
    // An entry that cannot be read may be ours.
    let is_ours = |json: &[u8]| Job::parse(json).queue.is_none_or(|queue| queue == *name);
    let mut reading = QueueReading::default();

    // All queues share these sets. Only a worker moves a job that is due to its queue, so such a job must start one.
    for set in ["schedule", "retry"] {
        let mut range = pipe();
        range.zrangebyscore_limit_withscores(session.key(set), "-inf", now + DUE_SOON_S, 0, MOST_ENTRIES as isize);
        let (jobs,): (Vec<(Vec<u8>, f64)>,) = session.ask(&range).await?;
        if jobs.len() == MOST_ENTRIES {
            reading.partial = Some(too_many("the scheduled jobs"));
        }
        for (_, due) in jobs.iter().filter(|(job, _)| is_ours(job)) {
            *if *due <= now as f64 { &mut reading.waiting } else { &mut reading.delayed } += 1;
        }
    }

    let queue = session.key(&format!("queue:{name}"));
    let (queued, processes): (u64, Vec<String>) =
        session.ask(pipe().llen(&queue).smembers(session.key("processes"))).await?;
    reading.waiting += queued;

    let mut commands = pipe();
    for process in &processes {
        // The second is the name of the first before Sidekiq 6.5.
        commands.hvals(session.key(&format!("{process}:work"))).hvals(session.key(&format!("{process}:workers")));
    }
    let work: Vec<Vec<Vec<u8>>> = if processes.is_empty() { Vec::new() } else { session.ask(&commands).await? };
    reading.running = Some(work.iter().flatten().filter(|job| is_ours(job)).count() as u64);

    if extras.age && queued > 0 {
        let (oldest,): (Option<Vec<u8>>,) = session.ask(pipe().lindex(&queue, -1)).await?;
        let sent = oldest.and_then(|job| from_epoch(Job::parse(&job).enqueued_at?));
        reading.age = sent.map(|sent| OldestAge::Exact(age_of(sent)));
    }
    Ok(reading)
}
