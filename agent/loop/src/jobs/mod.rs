//! A complete worker: it polls queues for its free slots, and runs each message as a job.

mod batch;
mod job;
mod pace;
mod polls;
mod ports;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use headcount_protocol::{Failure, MAX_JOB_STARTS, Tally};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::job::{Ending, Job, RESTART_PAUSE};
pub use self::pace::MAX_POLL_WIDTH;
use self::polls::{Poll, QueueView, next_poll};
pub use self::ports::{JobQueue, Message, Outcomes, RunError, Runner};
use self::source::Source;
use crate::trouble::{Trouble, unlisted};
use crate::{Intake, Orders, Status, Work};

/// A poll that has not answered this long after its wait is taken for lost.
const POLL_SLACK: Duration = Duration::from_secs(15);
/// After a job could not be started, intake stays shut for this long. By then the job has been tried again.
const START_FAILURE_TTL: Duration = RESTART_PAUSE.saturating_mul(3);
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
    /// Jobs that the worker could not start. They keep their slots.
    unstarted: Vec<(Slot, Job)>,
    /// The last time that this happened.
    start_failure: Option<StartFailure>,
    trouble: Trouble,
    /// A `--queue` that the pool does not list. The others are served all the same.
    unlisted_queue: Trouble,
    /// By serial number, so the oldest is first.
    running: BTreeMap<u64, Timestamp>,
    evacuation: CancellationToken,
    tally: Tally,
    idle_since: Instant,
    wake_at: Option<Instant>,
}

/// A job's place in `sources` and in `running`.
struct Slot {
    source: usize,
    serial: u64,
    /// The FIFO group that it keeps waiting.
    group: Option<String>,
}

struct StartFailure {
    expires: Instant,
    why: String,
}

enum Event {
    Polled { poll: Poll, began: Instant, result: Result<Vec<Message>, Failure> },
    Ended { slot: Slot, ending: Ending },
    Deleted(Slot),
    HandedBack,
}

impl Jobs {
    pub fn new(Settings { queues, runner, slots, job_timeout, seed }: Settings) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            sources: queues.into_iter().map(|queue| Source::new(queue, &mut rng)).collect(),
            runner,
            slots,
            job_timeout,
            rng,
            events: FuturesUnordered::new(),
            unstarted: Vec::new(),
            start_failure: None,
            trouble: Trouble::default(),
            unlisted_queue: Trouble::default(),
            running: BTreeMap::new(),
            evacuation: CancellationToken::new(),
            tally: Tally::default(),
            idle_since: Instant::now(),
            wake_at: None,
        }
    }

    /// Starts each of a queue's messages whose turn it is, and hands back those that may not run here.
    ///
    /// A message that arrives during a drain is run, as handing it back would count toward its dead-letter limit.
    fn admit(&mut self, index: usize, orders: &Orders) {
        let limit = orders.allowance(self.sources[index].queue.name(), Duration::ZERO).limit;
        for job in std::mem::take(&mut self.sources[index].held) {
            let source = &self.sources[index];
            let is_capped = limit < self.slots && self.running_in_lane(source) >= limit;
            let is_welcome = orders.intake != Intake::Stopping || (job.message.last_chance && !orders.evacuate);
            let is_behind = source.group_of(&job).is_some_and(|group| source.busy_groups.contains(group));
            if is_capped || !is_welcome {
                self.hand_back([job]);
            } else if is_behind || self.running.len() >= self.slots as usize {
                self.sources[index].held.push_back(job);
            } else {
                self.start(index, job, orders.now);
            }
        }
        let stale = self.sources[index].take_stale(Instant::now());
        self.hand_back(stale);
    }

    fn running_in_lane(&self, source: &Source) -> u32 {
        match source.lane {
            Some(_) => self.sources.iter().filter(|other| other.lane == source.lane).map(|other| other.running).sum(),
            None => source.running,
        }
    }

    fn hand_back(&mut self, jobs: impl IntoIterator<Item = Job>) {
        self.events.extend(jobs.into_iter().map(|job| job.hand_back().map(|()| Event::HandedBack).boxed()));
    }

    fn start(&mut self, index: usize, job: Job, now: Timestamp) {
        let source = &mut self.sources[index];
        let slot = Slot { source: index, serial: self.tally.started, group: source.group_of(&job).cloned() };
        self.tally.start(source.wait_of(&job, now));
        self.running.insert(slot.serial, now);
        source.running += 1;
        source.busy_groups.extend(slot.group.clone());
        source.delivered_at = Instant::now();
        self.run(slot, job);
    }

    fn free(&mut self, slot: &Slot, ran: Duration, succeeded: bool) {
        let now = Instant::now();
        self.running.remove(&slot.serial);
        self.tally.end(ran, succeeded);
        self.idle_since = now;
        let source = &mut self.sources[slot.source];
        source.job_ended(ran, succeeded, now);
        let Some(group) = &slot.group else { return };
        source.busy_groups.remove(group);
        if !succeeded {
            let behind = source.take_group(group);
            self.hand_back(behind);
        }
    }

    fn run(&mut self, slot: Slot, job: Job) {
        let run = job.run(Arc::clone(&self.runner), self.job_timeout, self.evacuation.clone());
        self.events.push(run.map(move |ending| Event::Ended { slot, ending }).boxed());
    }

    /// Another receive would count toward the message's dead-letter limit. So it is kept while the trouble may pass,
    /// and if it has no receive left.
    fn retry_or_hand_back(&mut self, slot: Slot, job: Job, runner_is_broken: bool, orders: &Orders) {
        let Source { queue, polls, .. } = &self.sources[slot.source];
        let is_closed = orders.allowance(queue.name(), Duration::ZERO).limit == 0;
        let goes_back = match orders.intake {
            Intake::Stopping => true,
            _ if job.message.last_chance => false,
            intake => runner_is_broken || is_closed || intake == Intake::Draining,
        };
        // A poll of our own would only receive it again.
        if !goes_back || *polls > 0 {
            return self.run(slot, job);
        }
        self.events.push(Box::pin(async move {
            job.hand_back().await;
            Event::Ended { slot, ending: Ending::Failed { ran: Duration::ZERO } }
        }));
    }

    /// Why no job can be had from its queues, or from one of them.
    fn queue_trouble(&mut self, orders: &Orders) -> Option<String> {
        let complaint = |source: &Source| unlisted(source.queue.name(), orders.grant()?);
        let complaints: Vec<String> = self.sources.iter().filter_map(complaint).collect();
        if complaints.len() == self.sources.len() {
            return complaints.into_iter().next();
        }
        self.unlisted_queue.set(complaints.into_iter().next());
        self.sources.iter().find_map(Source::trouble)
    }

    fn begin_polls(&mut self, orders: &Orders) {
        let now = Instant::now();
        let long_poll = orders.long_poll();
        loop {
            let views: Vec<QueueView> =
                self.sources.iter().map(|source| source.view(orders, self.slots, now)).collect();
            let Some(mut poll) = next_poll(&views, self.slots, long_poll) else { break };
            let source = &mut self.sources[poll.queue];
            // Not every server that speaks SQS wakes a waiting poll when a group's next message is let through.
            let holds_a_group = source.queue.is_fifo() && (source.running > 0 || !source.deleting.is_empty());
            if holds_a_group && now < source.delivered_at + SHORT_JOB {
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
                Event::Polled {
                    poll,
                    began: now,
                    result: answer.unwrap_or_else(|_| Err(Failure::uncertain("no answer in time"))),
                }
            }));
        }
        let rest = polls::rest(self.sources.len(), self.slots);
        let moments = self.sources.iter().flat_map(|source| [source.paused_until, source.empty_at.map(|at| at + rest)]);
        self.wake_at = moments.flatten().filter(|&at| at > now).min();
    }

    fn absorb(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Polled { poll, began, result } => {
                let source = &mut self.sources[poll.queue];
                source.polls -= 1;
                source.promised -= poll.slots;
                match result {
                    Ok(messages) => source.poll_answered(poll, began, messages, &mut self.rng),
                    Err(failure) => source.poll_failed(&failure, now),
                }
            }
            Event::Ended { slot, ending: Ending::Done { job, ran } } => {
                self.free(&slot, ran, true);
                self.sources[slot.source].deleting.insert(slot.serial, now);
                self.events.push(job.delete(ran).map(|()| Event::Deleted(slot)).boxed());
            }
            Event::Ended { slot, ending: Ending::Failed { ran } } => self.free(&slot, ran, false),
            Event::Ended { slot, ending: Ending::NotStarted { job, why } } => {
                self.start_failure = Some(StartFailure { expires: now + START_FAILURE_TTL, why });
                self.unstarted.push((slot, job));
            }
            Event::Deleted(slot) => {
                self.sources[slot.source].deleting.remove(&slot.serial);
            }
            Event::HandedBack => {}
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
        // The queue that has waited longest goes first, so that no message is passed over for long.
        let mut with_messages = Vec::from_iter((0..self.sources.len()).filter(|&it| !self.sources[it].held.is_empty()));
        with_messages.sort_by_key(|&index| self.sources[index].held[0].received);
        for index in with_messages {
            self.admit(index, orders);
        }
        let broken = self.runner.trouble();
        for (slot, job) in std::mem::take(&mut self.unstarted) {
            self.retry_or_hand_back(slot, job, broken.is_some(), orders);
        }
        self.start_failure.take_if(|failure| Instant::now() >= failure.expires);
        self.wake_at = self.start_failure.as_ref().map(|failure| failure.expires);
        let own_trouble = broken.or_else(|| self.start_failure.as_ref().map(|failure| failure.why.clone()));
        if orders.intake == Intake::Open && own_trouble.is_none() {
            self.begin_polls(orders);
        }
        self.wake_at = self.sources.iter().filter_map(Source::hold_ends).chain(self.wake_at).min();
        let queue_trouble = self.queue_trouble(orders);
        self.trouble.set(own_trouble.or(queue_trouble));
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
        let has_messages = self.sources.iter().any(|source| !source.held.is_empty());
        // Polls, jobs, deletes and hand-backs are all among the events.
        has_messages || !self.events.is_empty() || !self.unstarted.is_empty()
    }

    fn idle_for(&self) -> Option<Duration> {
        self.running.is_empty().then(|| self.idle_since.elapsed())
    }

    fn status(&self) -> Status {
        let mut in_use = BTreeMap::new();
        for source in &self.sources {
            if let Some(lane) = &source.lane {
                let used: &mut u32 = in_use.entry(Arc::clone(lane)).or_default();
                *used = (*used + source.in_use()).min(self.slots);
            }
        }
        Status {
            trouble: self.trouble.get(),
            slots: self.slots,
            busy: Some(self.running.len() as u32),
            job_starts: self.running.values().take(MAX_JOB_STARTS).copied().collect(),
            in_use,
            tally: self.tally.clone(),
        }
    }
}
