//! An in-memory queue, store and machine around a real agent. A job's body is the seconds that it takes, or `fail`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use headcount_agent_loop::jobs::{JobQueue, Jobs, Message, Outcomes, RunError, Runner, Settings};
use headcount_agent_loop::{Agent, CancellationToken, Host, HostState, Membership, Work};
use headcount_protocol::{AgentRecord, Drain, Failure, FailureKind, Phase, Report};
use headcount_store::{AgentBook, Item, MemoryStore, Store, Update, Updated};
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const KEY: &str = "pool/worker";
const LEASE: Duration = Duration::from_secs(30);
const STEP: Duration = Duration::from_millis(25);

pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

pub struct Stored {
    pub queue: &'static str,
    pub body: String,
    pub group: Option<u32>,
    pub sent: Timestamp,
    pub visible_at: Instant,
    pub receives: u32,
    pub deleted: bool,
}

#[derive(Default)]
pub struct State {
    pub messages: Vec<Stored>,
    /// The queue of each job that is running, and of each that ever started.
    pub running: Vec<String>,
    pub started: Vec<String>,
    /// The place in `messages` of each job that ever started.
    pub order: Vec<usize>,
    pub most_running: usize,
    pub polls: u32,
    /// The size of each call that deletes or hides.
    pub batches: Vec<usize>,
    pub delay: Duration,
    pub is_fifo: bool,
    pub writes: u32,
    pub host: HostState,
    pub store_fault: Option<FailureKind>,
    pub queue_down: bool,
    /// A call of the queue's, by its name in `JobQueue`, that fails; and how often it has.
    pub refused: Option<(&'static str, FailureKind)>,
    pub refusals: u32,
    /// No job can be started, and the runner knows that beforehand or finds it out by trying.
    pub broken: bool,
    pub short_of_files: bool,
    /// How wrong the agent's wall clock is.
    pub clock_error: SignedDuration,
    pub most_receives: Option<u32>,
}

pub struct World {
    began: Instant,
    state: Mutex<State>,
    store: Arc<MemoryStore>,
}

pub struct Options {
    pub queues: &'static [&'static str],
    pub slots: u32,
    pub job_timeout: Option<Duration>,
    pub retire_after: Option<Duration>,
}

pub const ONE: Options = Options { queues: &["a"], slots: 1, job_timeout: None, retire_after: None };

pub struct Running {
    pub task: JoinHandle<anyhow::Result<()>>,
    pub sigterm: CancellationToken,
}

impl World {
    /// With a scaler that has published terms which need no grant.
    pub fn new() -> Arc<Self> {
        let world = Arc::new(Self { began: Instant::now(), state: Mutex::default(), store: Arc::default() });
        world.set_terms(Some(false));
        world
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + self.began.elapsed()
    }

    pub fn start(self: &Arc<Self>, Options { queues, slots, job_timeout, retire_after }: Options) -> Running {
        let queues = queues.iter().map(|name| Arc::new(Queue(self.clone(), name)) as _).collect();
        let jobs = Jobs::new(Settings { queues, runner: self.clone(), slots, job_timeout, seed: 1 });
        self.drive(jobs, retire_after)
    }

    pub fn drive(self: &Arc<Self>, work: impl Work + 'static, retire_after: Option<Duration>) -> Running {
        let pool = Some(Membership { store: self.clone(), pool: "pool".into(), key: KEY.into(), retire_after });
        let (world, sigterm) = (self.clone(), CancellationToken::new());
        let clock = Arc::new(move || world.now() + world.state().clock_error);
        let agent = Agent { clock, host: self.clone(), pool, seed: 2 };
        Running { task: tokio::spawn(agent.run(work, sigterm.clone().cancelled_owned())), sigterm }
    }

    pub fn send(&self, queue: &'static str, body: impl ToString, count: usize) {
        self.add(queue, None, body, count);
    }

    /// Makes the queue "a" a FIFO queue.
    pub fn send_in(&self, group: u32, body: impl ToString, count: usize) {
        self.state().is_fifo = true;
        self.add("a", Some(group), body, count);
    }

    fn add(&self, queue: &'static str, group: Option<u32>, body: impl ToString, count: usize) {
        let sent = self.now();
        let visible_at = Instant::now() + self.state().delay;
        let message =
            |_| Stored { queue, body: body.to_string(), group, sent, visible_at, receives: 0, deleted: false };
        self.state().messages.extend((0..count).map(message));
    }

    pub fn calls(&self) -> usize {
        let state = self.state();
        state.polls as usize + state.batches.len()
    }

    pub fn done(&self) -> usize {
        self.state().messages.iter().filter(|message| message.deleted).count()
    }

    pub fn started(&self, queue: &str) -> usize {
        self.state().started.iter().filter(|name| *name == queue).count()
    }

    pub fn running(&self, queue: &str) -> usize {
        self.state().running.iter().filter(|name| *name == queue).count()
    }

    pub fn receives(&self) -> u32 {
        self.state().messages.iter().map(|message| message.receives).sum()
    }

    pub fn set_terms(&self, needs_grant: Option<bool>) {
        self.put("terms#pool", "needs_grant", needs_grant);
    }

    /// Writes a field of the worker's record, as the scaler would.
    pub fn set(&self, field: &str, value: Option<impl serde::Serialize>) {
        self.put(KEY, field, value);
    }

    fn put(&self, key: &str, field: &str, value: Option<impl serde::Serialize>) {
        let set = vec![(field.to_owned(), value.map(|value| serde_json::to_string(&value).unwrap()))];
        Update { set, ..Update::default() }.apply(self.store.items().entry(key.to_owned()).or_default());
    }

    pub fn ask_drain(&self) {
        self.set("drain", Some(Drain::asked(self.now())));
    }

    pub async fn record(&self) -> AgentRecord {
        AgentBook(self.store.clone()).read(&[KEY.to_owned()]).await.unwrap().remove(0)
    }

    pub async fn report(&self) -> Report {
        self.record().await.report.unwrap()
    }

    pub async fn phase(&self) -> Option<Phase> {
        self.record().await.drain.map(|drain| drain.phase)
    }

    /// Returns how long it took.
    pub async fn until(&self, condition: impl AsyncFn() -> bool) -> Duration {
        let began = Instant::now();
        while !condition().await {
            assert!(began.elapsed() < Duration::from_secs(3600), "it never happened");
            sleep(STEP).await;
        }
        began.elapsed()
    }

    async fn store_call(&self) -> Result<(), Failure> {
        sleep(STEP).await;
        self.state().store_fault.map_or(Ok(()), |kind| Err(Failure::new(kind, "injected")))
    }
}

#[async_trait]
impl Store for World {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        self.store_call().await?;
        self.store.get(keys).await
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        self.store_call().await?;
        self.state().writes += 1;
        self.store.update(key, update).await
    }

    async fn delete(&self, _: &str) -> Result<(), Failure> {
        panic!("the agent's policy allows no delete")
    }
}

#[async_trait]
impl Host for World {
    async fn look(&self) -> HostState {
        self.state().host
    }
}

#[async_trait]
impl Runner for World {
    async fn run(&self, queue: &str, message: &Message, stop: CancellationToken) -> Result<(), RunError> {
        let is_short = self.state().short_of_files;
        if let Some(why) = self.trouble().or(is_short.then(|| "too many open files".to_owned())) {
            return Err(RunError::NotStarted(why));
        }
        self.state().started.push(queue.to_owned());
        self.state().order.push(message.id.parse().unwrap());
        let seconds = message.body.parse().map_err(|_| RunError::Failed("it failed".to_owned()))?;
        self.state().running.push(queue.to_owned());
        let most_running = self.running(queue).max(self.state().most_running);
        self.state().most_running = most_running;
        stop.run_until_cancelled(sleep(Duration::from_secs_f64(seconds))).await;
        let running = &mut self.state().running;
        running.swap_remove(running.iter().position(|name| name == queue).unwrap());
        Ok(())
    }

    fn trouble(&self) -> Option<String> {
        self.state().broken.then(|| "the program is gone".to_owned())
    }
}

struct Queue(Arc<World>, &'static str);

impl Queue {
    async fn call(&self, name: &str) -> Result<MutexGuard<'_, State>, Failure> {
        sleep(STEP).await;
        let mut state = self.0.state();
        if let Some((_, kind)) = state.refused.filter(|(refused, _)| *refused == name) {
            state.refusals += 1;
            return Err(Failure::new(kind, "not allowed"));
        }
        Some(state).filter(|state| !state.queue_down).ok_or(Failure::uncertain("injected"))
    }
}

#[async_trait]
impl JobQueue for Queue {
    fn name(&self) -> &str {
        self.1
    }

    fn lease(&self) -> Duration {
        LEASE
    }

    fn is_fifo(&self) -> bool {
        self.0.state().is_fifo
    }

    fn counts_receives(&self) -> bool {
        self.0.state().most_receives.is_some()
    }

    fn delay(&self) -> Duration {
        self.0.state().delay
    }

    async fn receive(&self, most: u32, wait: Duration) -> Result<Vec<Message>, Failure> {
        assert!((1..=10).contains(&most) && (1..=20).contains(&wait.as_secs()), "{most} messages in {wait:?}");
        self.0.state().polls += 1;
        let until = Instant::now() + wait;
        loop {
            let (mut state, now) = (self.call("receive").await?, Instant::now());
            let most_receives = state.most_receives;
            let hidden = state.messages.iter().filter(|it| !it.deleted && it.visible_at > now);
            let locked: BTreeSet<u32> = hidden.filter_map(|it| it.group).collect();
            let all = state.messages.iter_mut().enumerate();
            let visible = all.filter(|(_, it)| it.queue == self.1 && !it.deleted && it.visible_at <= now);
            let visible = visible.filter(|(_, it)| it.group.is_none_or(|group| !locked.contains(&group)));
            let deliver = |(id, stored): (usize, &mut Stored)| {
                (stored.visible_at, stored.receives) = (now + LEASE, stored.receives + 1);
                let last_chance = Some(stored.receives) == most_receives;
                Message {
                    id: id.to_string(),
                    body: stored.body.clone(),
                    sent: Some(stored.sent),
                    receives: stored.receives,
                    group: stored.group.map(|group| group.to_string()),
                    last_chance,
                    ..Message::default()
                }
            };
            let messages: Vec<_> = visible.take(most as usize).map(deliver).collect();
            if !messages.is_empty() || now >= until {
                return Ok(messages);
            }
        }
    }

    async fn hide(&self, message: &Message, span: Duration) -> Result<(), Failure> {
        self.call("hide").await?.messages[message.id.parse::<usize>().unwrap()].visible_at = Instant::now() + span;
        Ok(())
    }

    async fn delete(&self, message: &Message) -> Result<(), Failure> {
        self.call("delete").await?.messages[message.id.parse::<usize>().unwrap()].deleted = true;
        Ok(())
    }

    async fn hide_all(&self, entries: &[(Arc<Message>, Duration)]) -> Result<Outcomes, Failure> {
        self.0.state().batches.push(entries.len());
        Ok(join_all(entries.iter().map(|(message, span)| self.hide(message, *span))).await)
    }

    async fn delete_all(&self, messages: &[Arc<Message>]) -> Result<Outcomes, Failure> {
        self.0.state().batches.push(messages.len());
        Ok(join_all(messages.iter().map(|message| self.delete(message))).await)
    }
}
