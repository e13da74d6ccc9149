//! A complete worker: it polls queues for its free slots, and runs each message as a job.

mod job;
mod polls;
mod ports;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use headcount_core::Failure;
use headcount_core::handshake::MAX_JOB_STARTS;
use headcount_core::tally::Tally;
use headcount_core::time::since;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::job::{Ending, Job};
use self::polls::{Poll, QueueView, next_poll};
pub use self::ports::{JobQueue, Message, Runner};
use crate::backoff::Backoff;
use crate::{Intake, Orders, Status, Work};

/// A poll that has not answered this long after its wait is taken for lost.
const POLL_SLACK: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// After this many failed jobs in a row the worker itself may be broken, and must not race through the queue.
const SUSPECT_FAILURES: u32 = 10;
const LONGEST_FAILURE_PAUSE: Duration = Duration::from_secs(5);
/// An empty answer older than this says nothing of the queue now.
const EMPTY_BELIEVED: Duration = Duration::from_secs(45);
const SHORT_JOB: Duration = Duration::from_secs(60);

pub struct Settings {
    pub queues: Vec<Arc<dyn JobQueue>>,
    pub runner: Arc<dyn Runner>,
    pub slots: u32,
    pub job_timeout: Option<Duration>,
    /// For the jitter of retries.
    pub seed: u64,
}

pub struct Jobs {
    sources: Vec<Source>,
    runner: Arc<dyn Runner>,
    slots: u32,
    job_timeout: Option<Duration>,
    rng: fastrand::Rng,
    events: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Received, and not yet started or handed back.
    arrived: Vec<(usize, Message)>,
    /// By serial number, so the oldest is first.
    running: BTreeMap<u64, Timestamp>,
    evacuation: CancellationToken,
    tally: Tally,
    idle_since: Instant,
    wake_at: Option<Instant>,
}

/// A queue, and what this worker has going on with it.
struct Source {
    queue: Arc<dyn JobQueue>,
    /// The last lane that a grant put it in. Its jobs count there even after the lane has closed.
    lane: Option<Arc<str>>,
    running: u32,
    polls: u32,
    /// Slots promised to those polls.
    promised: u32,
    polled_at: Option<Instant>,
    delivered_at: Instant,
    empty_at: Option<Instant>,
    paused_until: Option<Instant>,
    poll_backoff: Backoff,
    failed_jobs: u32,
    job_backoff: Backoff,
}

enum Event {
    Polled { poll: Poll, result: Result<Vec<Message>, Failure> },
    Ended { source: usize, serial: u64, ending: Ending },
    HandedBack,
}

impl Jobs {
    pub fn new(Settings { queues, runner, slots, job_timeout, seed }: Settings) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let source = |queue| Source {
            queue,
            lane: None,
            running: 0,
            polls: 0,
            promised: 0,
            polled_at: None,
            delivered_at: Instant::now(),
            empty_at: None,
            paused_until: None,
            poll_backoff: Backoff::new(LONGEST_PAUSE, rng.u64(..)),
            failed_jobs: 0,
            job_backoff: Backoff::new(LONGEST_FAILURE_PAUSE, rng.u64(..)),
        };
        Self {
            sources: queues.into_iter().map(source).collect(),
            runner,
            slots,
            job_timeout,
            rng,
            events: FuturesUnordered::new(),
            arrived: Vec::new(),
            running: BTreeMap::new(),
            evacuation: CancellationToken::new(),
            tally: Tally::default(),
            idle_since: Instant::now(),
            wake_at: None,
        }
    }

    /// A message that arrives during a drain is run, as handing it back would count toward its dead-letter limit.
    fn admit(&mut self, source: usize, message: Message, orders: &Orders) {
        let Source { queue, lane, running, .. } = &self.sources[source];
        let in_lane = match lane {
            Some(_) => self.sources.iter().filter(|other| other.lane == *lane).map(|other| other.running).sum(),
            None => *running,
        };
        let allowed = in_lane < orders.allowance(queue.name(), Duration::ZERO).limit;
        let welcome = orders.intake != Intake::Stopping || (message.last_chance && !orders.evacuate);
        let (sent, serial) = (message.sent, self.tally.started);
        let job = Job::new(Arc::clone(queue), message, self.rng.u64(..));
        if !(allowed && welcome) {
            return self.events.push(async move { job.hand_back().await }.map(|()| Event::HandedBack).boxed());
        }
        self.tally.start(sent.map(|sent| since(sent, orders.now)));
        self.running.insert(serial, orders.now);
        self.sources[source].running += 1;
        self.sources[source].delivered_at = Instant::now();
        let run = job.run(Arc::clone(&self.runner), self.job_timeout, self.evacuation.clone());
        self.events.push(run.map(move |ending| Event::Ended { source, serial, ending }).boxed());
    }

    fn begin_polls(&mut self, orders: &Orders) {
        let (now, long_poll) = (Instant::now(), orders.long_poll());
        loop {
            let views: Vec<QueueView> = self.sources.iter().map(|source| source.view(orders, now)).collect();
            let Some(mut poll) = next_poll(&views, self.slots, long_poll) else { break };
            let source = &mut self.sources[poll.queue];
            // Not every server that speaks SQS wakes a waiting poll when a group's next message is let through.
            if source.queue.is_fifo() && source.running > 0 && now < source.delivered_at + SHORT_JOB {
                poll.wait = polls::PROBE;
            }
            // A poll that outlived its period could only bring a message that must go back.
            while poll.wait > polls::PROBE && orders.allowance(source.queue.name(), poll.wait).limit == 0 {
                poll.wait -= Duration::from_secs(1);
            }
            source.polls += 1;
            source.promised += poll.slots;
            source.polled_at = Some(now);
            let queue = Arc::clone(&source.queue);
            self.events.push(Box::pin(async move {
                let answer = timeout(poll.wait + POLL_SLACK, queue.receive(poll.slots, poll.wait)).await;
                Event::Polled { poll, result: answer.unwrap_or_else(|_| Err(Failure::uncertain("no answer in time"))) }
            }));
        }
        let rest = polls::rest(self.sources.len(), self.slots);
        let moments = self.sources.iter().flat_map(|source| [source.paused_until, source.empty_at.map(|at| at + rest)]);
        self.wake_at = moments.flatten().filter(|&at| at > now).min();
    }

    fn absorb(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Polled { poll, result } => {
                let source = &mut self.sources[poll.queue];
                source.polls -= 1;
                source.promised -= poll.slots;
                match result {
                    Ok(messages) => {
                        source.poll_backoff.reset();
                        source.empty_at = messages.is_empty().then_some(now);
                        self.arrived.extend(messages.into_iter().map(|message| (poll.queue, message)));
                    }
                    Err(failure) => {
                        tracing::warn!(queue = source.queue.name(), %failure, "the poll failed; trying again");
                        source.empty_at = Some(now);
                        source.paused_until = Some(now + source.poll_backoff.next_pause());
                    }
                }
            }
            Event::Ended { source, serial, ending } => {
                self.running.remove(&serial);
                self.tally.end(ending.ran, ending.succeeded);
                self.idle_since = now;
                self.sources[source].job_ended(ending.succeeded, now);
            }
            Event::HandedBack => {}
        }
    }
}

impl Source {
    fn view(&self, orders: &Orders, now: Instant) -> QueueView {
        QueueView {
            allowance: orders.allowance(self.queue.name(), Duration::ZERO),
            in_use: self.running + self.promised,
            polls: self.polls,
            promised: self.promised,
            fifo: self.queue.is_fifo(),
            polled_ago: self.polled_at.map_or(Duration::MAX, |at| now - at),
            empty_ago: self.empty_at.map(|at| now - at).filter(|&ago| ago < EMPTY_BELIEVED),
            paused: self.paused_until.is_some_and(|until| now < until),
        }
    }

    fn job_ended(&mut self, succeeded: bool, now: Instant) {
        self.running -= 1;
        self.failed_jobs = if succeeded { 0 } else { self.failed_jobs.saturating_add(1) };
        if succeeded {
            self.job_backoff.reset();
        } else if self.failed_jobs >= SUSPECT_FAILURES {
            self.paused_until = Some(now + self.job_backoff.next_pause());
        }
    }
}

#[async_trait]
impl Work for Jobs {
    fn steer(&mut self, orders: &Orders) -> anyhow::Result<()> {
        if orders.evacuate {
            std::mem::take(&mut self.evacuation).cancel();
        }
        for source in &mut self.sources {
            source.lane = orders.allowance(source.queue.name(), Duration::ZERO).lane.or(source.lane.take());
        }
        for (source, message) in std::mem::take(&mut self.arrived) {
            self.admit(source, message, orders);
        }
        self.wake_at = None;
        if orders.intake == Intake::Open {
            self.begin_polls(orders);
        }
        Ok(())
    }

    async fn progress(&mut self) {
        let wake_at = self.wake_at;
        tokio::select! {
            biased;
            Some(event) = self.events.next() => self.absorb(event),
            Some(()) = async { sleep_until(wake_at?).await; Some(()) } => {}
            else => std::future::pending().await,
        }
    }

    fn holds_work(&self) -> bool {
        !(self.events.is_empty() && self.arrived.is_empty())
    }

    fn idle_for(&self) -> Option<Duration> {
        self.running.is_empty().then(|| self.idle_since.elapsed())
    }

    fn status(&self) -> Status {
        let mut in_use = BTreeMap::new();
        for source in &self.sources {
            if let Some(lane) = &source.lane {
                *in_use.entry(Arc::clone(lane)).or_default() += source.running + source.promised;
            }
        }
        Status {
            trouble: None,
            slots: self.slots,
            busy: Some(self.running.len() as u32),
            job_starts: self.running.values().take(MAX_JOB_STARTS).copied().collect(),
            in_use,
            tally: self.tally.clone(),
        }
    }
}
