//! A queue with visibility timeouts, whose counts may be a minute old.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headcount_agent::jobs::{JobQueue, Message};
use headcount_core::{Failure, QueueReading, Timestamp};
use headcount_engine::{Queue, QueueExtras};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::cloud::World;

const VISIBILITY: Duration = Duration::from_secs(60);
/// With one kept at each turn of the cloud, a minute's worth.
const OLD_COUNTS: usize = 12;

#[derive(Default)]
pub struct JobList {
    jobs: BTreeMap<u32, Job>,
    sent: u32,
    pub completed: BTreeSet<u32>,
    old_counts: VecDeque<(u64, u64)>,
    arrival: Arc<Notify>,
}

struct Job {
    sent: Timestamp,
    takes: Duration,
    hidden_until: Option<Instant>,
    receives: u32,
}

impl Job {
    fn is_visible(&self) -> bool {
        self.hidden_until.is_none_or(|until| until <= Instant::now())
    }
}

impl JobList {
    pub fn send(&mut self, now: Timestamp, takes: Duration) {
        self.sent += 1;
        self.jobs.insert(self.sent, Job { sent: now, takes, hidden_until: None, receives: 0 });
        self.arrival.notify_one();
    }

    /// Waiting and running.
    pub fn counts(&self) -> (u64, u64) {
        let waiting = self.jobs.values().filter(|job| job.is_visible()).count();
        (waiting as u64, (self.jobs.len() - waiting) as u64)
    }

    pub fn remember_counts(&mut self) {
        self.old_counts.push_front(self.counts());
        self.old_counts.truncate(OLD_COUNTS);
    }

    pub fn is_done(&self) -> bool {
        self.jobs.is_empty() && self.completed.len() == self.sent as usize
    }

    fn receive(&mut self, most: u32) -> Vec<Message> {
        let deliver = |(id, job): (&u32, &mut Job)| {
            (job.hidden_until, job.receives) = (Some(Instant::now() + VISIBILITY), job.receives + 1);
            Message {
                id: id.to_string(),
                receipt: job.receives.to_string(),
                body: job.takes.as_millis().to_string(),
                sent: Some(job.sent),
                receives: job.receives,
                ..Message::default()
            }
        };
        self.jobs.iter_mut().filter(|(_, job)| job.is_visible()).take(most as usize).map(deliver).collect()
    }
}

pub struct RemoteQueue {
    pub world: World,
    pub name: String,
}

#[async_trait]
impl Queue for RemoteQueue {
    async fn read(&self, _: QueueExtras) -> Result<QueueReading, Failure> {
        let name = self.name.clone();
        let read = self.world.call(move |cloud| {
            let age = cloud.fault("stale counts", 0.3).then(|| cloud.rng.usize(..OLD_COUNTS));
            let queue = cloud.queue(&name);
            let (waiting, running) =
                age.and_then(|age| queue.old_counts.get(age).copied()).unwrap_or_else(|| queue.counts());
            Ok(QueueReading::counts(waiting, running))
        });
        read.await
    }
}

#[async_trait]
impl JobQueue for RemoteQueue {
    fn name(&self) -> &str {
        &self.name
    }

    fn lease(&self) -> Duration {
        VISIBILITY
    }

    async fn receive(&self, most: u32, wait: Duration) -> Result<Vec<Message>, Failure> {
        let (deadline, arrival) = (Instant::now() + wait, Arc::clone(&self.world.lock().queue(&self.name).arrival));
        loop {
            if self.world.lock().queue(&self.name).counts().0 > 0 {
                let name = self.name.clone();
                let messages = self.world.call(move |cloud| Ok(cloud.queue(&name).receive(most))).await?;
                if !messages.is_empty() {
                    return Ok(messages);
                }
            }
            if timeout_at(deadline, arrival.notified()).await.is_err() {
                return Ok(Vec::new());
            }
        }
    }

    async fn hide(&self, message: &Message, span: Duration) -> Result<(), Failure> {
        let (name, id, receives) = (self.name.clone(), job_id(message), message.receives);
        let hide = self.world.call(move |cloud| {
            let job = cloud.queue(&name).jobs.get_mut(&id).filter(|job| job.receives == receives);
            job.ok_or(Failure::missing("an old receipt"))?.hidden_until = Some(Instant::now() + span);
            Ok(())
        });
        hide.await
    }

    async fn delete(&self, message: &Message) -> Result<(), Failure> {
        let (name, id) = (self.name.clone(), job_id(message));
        let delete = self.world.call(move |cloud| {
            cloud.queue(&name).jobs.remove(&id);
            if !cloud.queue(&name).completed.contains(&id) {
                cloud.violation(format!("job {id} of queue {name} was lost: deleted before it was done"));
            }
            Ok(())
        });
        delete.await
    }
}

pub fn job_id(message: &Message) -> u32 {
    message.id.parse().expect("ids are numbers")
}
