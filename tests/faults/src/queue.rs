//! A queue with visibility timeouts, delays and retries, whose counts may be a minute old.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headcount_agent_loop::jobs::{JobQueue, Message};
use headcount_core::{Failure, QueueReading, Timestamp};
use headcount_engine::{Framework, Queue, QueueExtras};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::Promise;
use crate::cloud::World;
use crate::framework::RemoteFramework;

const VISIBILITY: Duration = Duration::from_secs(60);
/// With one kept at each turn of the cloud, a minute's worth.
const OLD_COUNTS: usize = 12;
/// A delayed job is due soon from this long before its time.
const DUE_SOON: Duration = Duration::from_secs(120);
/// Beyond the end of any run.
pub const TOMORROW: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct JobList {
    jobs: BTreeMap<u32, Job>,
    sent: u32,
    old_counts: VecDeque<QueueReading>,
    pub arrival: Arc<Notify>,
}

/// What a job is like.
#[derive(Debug, Clone, Copy, Default)]
pub struct Order {
    pub takes: Duration,
    pub delay: Duration,
    /// How many of its tries fail.
    pub failures: u32,
    /// After a failure it is hidden until tomorrow.
    pub retries_tomorrow: bool,
}

pub struct Job {
    pub order: Order,
    sent: Timestamp,
    /// From when a reading of the queue has held up a release for it.
    pub shown_since: Instant,
    state: State,
    receives: u32,
    is_done: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It waits from then on.
    Due(Instant),
    /// Received, and hidden until then.
    Hidden(Instant),
    /// A worker that reads the queue itself has had it since then.
    Held(Instant),
    /// That worker has died, and only another can give it back.
    Abandoned,
    /// It has failed, and is hidden until tomorrow.
    Parked,
}

impl Job {
    fn waiting_since(&self) -> Option<Instant> {
        match self.state {
            State::Due(at) | State::Hidden(at) => (at <= Instant::now()).then_some(at),
            State::Held(_) | State::Abandoned | State::Parked => None,
        }
    }

    fn is_for_tomorrow(&self) -> bool {
        self.state == State::Parked || self.order.delay >= TOMORROW
    }
}

impl JobList {
    pub fn send(&mut self, now: Timestamp, order: Order) {
        let shown_since = Instant::now() + order.delay.saturating_sub(DUE_SOON);
        let state = State::Due(Instant::now() + order.delay);
        self.sent += 1;
        self.jobs.insert(self.sent, Job { order, sent: now, shown_since, state, receives: 0, is_done: false });
        self.arrival.notify_one();
    }

    pub fn job(&self, id: u32) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn counts(&self, broker_needs_worker: bool) -> QueueReading {
        let (mut counts, mut running) = (QueueReading::default(), 0);
        for job in self.jobs.values() {
            match job.state {
                _ if job.waiting_since().is_some() => counts.waiting += 1,
                State::Due(at) => {
                    counts.delayed += 1;
                    counts.due_later += u64::from(at > Instant::now() + DUE_SOON);
                    counts.needs_worker |= broker_needs_worker;
                }
                State::Abandoned => {
                    running += 1;
                    counts.needs_worker = true;
                }
                State::Held(since) => {
                    running += 1;
                    counts.longest_running = counts.longest_running.max(Some(since.elapsed()));
                }
                State::Hidden(_) | State::Parked => running += 1,
            }
        }
        QueueReading { running: Some(running), finished: Some(u64::from(self.sent) - self.jobs.len() as u64), ..counts }
    }

    pub fn remember_counts(&mut self, broker_needs_worker: bool) {
        self.old_counts.push_front(self.counts(broker_needs_worker));
        self.old_counts.truncate(OLD_COUNTS);
    }

    /// The jobs that should be done before the run ends, and are not.
    pub fn left(&self) -> usize {
        self.jobs.values().filter(|job| !job.is_for_tomorrow()).count()
    }

    /// Since when the oldest job has been waiting for a worker, to run it or to give it back.
    pub fn oldest(&self) -> Option<Instant> {
        let since = |job: &Job| if job.state == State::Abandoned { Some(job.shown_since) } else { job.waiting_since() };
        self.jobs.values().filter_map(since).min()
    }

    /// A try has run to its end. Returns whether it succeeded.
    pub fn finish(&mut self, id: u32) -> bool {
        let Some(job) = self.jobs.get_mut(&id) else { return true };
        if job.order.failures == 0 {
            job.is_done = true;
            return true;
        }
        job.order.failures -= 1;
        if job.order.retries_tomorrow {
            job.state = State::Parked;
        }
        false
    }

    /// For a worker that reads the queue itself: the first job that it may run, which it holds until it says otherwise.
    pub fn take(&mut self) -> Option<u32> {
        let (&id, job) = self.jobs.iter_mut().find(|(_, job)| job.waiting_since().is_some())?;
        job.state = State::Held(Instant::now());
        Some(id)
    }

    /// A live worker's housekeeping gives abandoned jobs back, whether or not it has a free slot.
    pub fn restore(&mut self) {
        let abandoned = self.jobs.values_mut().filter(|job| job.state == State::Abandoned);
        abandoned.for_each(|job| job.state = State::Due(Instant::now()));
    }

    pub fn bring_back_failed_jobs(&mut self) {
        let parked = self.jobs.values_mut().filter(|job| job.state == State::Parked);
        parked.for_each(|job| job.state = State::Due(Instant::now()));
    }

    pub fn remove(&mut self, id: u32) -> Option<Job> {
        self.jobs.remove(&id)
    }

    pub fn retry(&mut self, id: u32) {
        self.set(id, State::Hidden(Instant::now() + VISIBILITY));
    }

    pub fn abandon(&mut self, id: u32) {
        self.set(id, State::Abandoned);
    }

    fn set(&mut self, id: u32, state: State) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.state != State::Parked) {
            job.state = state;
        }
    }

    fn receive(&mut self, most: u32) -> Vec<Message> {
        let deliver = |(id, job): (&u32, &mut Job)| {
            job.state = State::Hidden(Instant::now() + VISIBILITY);
            job.receives += 1;
            Message {
                id: id.to_string(),
                receipt: job.receives.to_string(),
                body: job.order.takes.as_millis().to_string(),
                sent: Some(job.sent),
                receives: job.receives,
                ..Message::default()
            }
        };
        let waiting = self.jobs.iter_mut().filter(|(_, job)| job.waiting_since().is_some());
        waiting.take(most as usize).map(deliver).collect()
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
            // The rival's queues are not among the cloud's.
            let Some(queue) = cloud.queues.get(&name) else { return Ok(QueueReading::counts(0, 0)) };
            let old = age.and_then(|age| queue.old_counts.get(age).cloned());
            let counts = old.unwrap_or_else(|| queue.counts(cloud.scenario.broker_needs_worker));
            Ok(QueueReading { finished: counts.finished.filter(|_| cloud.scenario.broker_has_counter), ..counts })
        });
        read.await
    }

    fn framework(&self) -> Option<Arc<dyn Framework>> {
        Some(Arc::new(RemoteFramework { world: self.world.clone(), queue: self.name.clone() }))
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
            if self.world.lock().queue(&self.name).oldest().is_some() {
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
            let queue = cloud.queue(&name);
            queue.job(id).filter(|job| job.receives == receives).ok_or(Failure::missing("an old receipt"))?;
            queue.set(id, State::Hidden(Instant::now() + span));
            Ok(())
        });
        hide.await
    }

    async fn delete(&self, message: &Message) -> Result<(), Failure> {
        let (name, id) = (self.name.clone(), job_id(message));
        let delete = self.world.call(move |cloud| {
            if cloud.queue(&name).remove(id).is_some_and(|job| !job.is_done) {
                cloud.violation(Promise::NoJobLost, format!("job {id} of queue {name} was deleted before it was done"));
            }
            Ok(())
        });
        delete.await
    }
}

pub fn job_id(message: &Message) -> u32 {
    message.id.parse().expect("ids are numbers")
}
