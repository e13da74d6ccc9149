//! When the proxy takes its worker for idle, when it must stop it first, and what it lets through.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use headcount_agent_loop::guard::Valve;
use headcount_agent_loop::proxy::{Delivery, Handle, LOAD_TIME, Polled, Proxy, Receive, Settings, Upstream};
use headcount_protocol::{Drain, Failure, Phase};
use tokio::time::{Instant, sleep, timeout};

use crate::grants::{granted, lane};
use crate::world::{Running, World, pass};

const VISIBILITY: Duration = Duration::from_secs(300);
const QUEUES: [&str; 2] = ["a", "b"];

/// A message's receipt is its place among the world's.
struct Sqs(Arc<World>);

#[async_trait]
impl Upstream for Sqs {
    type Request = usize;
    type Reply = Vec<usize>;

    async fn receive(&self, &queue: &usize, most: u32, wait: Duration) -> Polled<Vec<usize>> {
        let until = Instant::now() + wait;
        self.0.state().polls += 1;
        loop {
            sleep(Duration::from_millis(25)).await;
            let now = Instant::now();
            let mut polled = Polled { reply: Vec::new(), deliveries: Vec::new() };
            for (id, stored) in self.0.state().messages.iter_mut().enumerate() {
                let is_due = stored.queue == QUEUES[queue] && !stored.deleted && stored.visible_at <= now;
                if is_due && polled.reply.len() < most as usize {
                    let sent = Some(self.0.now() - (now - stored.visible_at));
                    stored.visible_at = now + VISIBILITY;
                    stored.receives += 1;
                    polled.reply.push(id);
                    polled.deliveries.push(Delivery {
                        receipt: id.to_string(),
                        sent,
                        is_celery: stored.body == "celery",
                        ..Delivery::default()
                    });
                }
            }
            if !polled.reply.is_empty() || now >= until {
                return polled;
            }
        }
    }

    async fn hand_back(&self, _: usize, receipt: &str) -> Result<(), Failure> {
        self.0.state().messages[receipt.parse::<usize>().unwrap()].visible_at = Instant::now();
        Ok(())
    }
}

#[derive(Default)]
struct Program {
    runs: bool,
    starts: u32,
    is_signalled: bool,
    /// It does not exit on its signal until this is over.
    has_job: bool,
}

struct Signals(Arc<Mutex<Program>>);

impl Valve for Signals {
    fn open(&mut self) -> Result<()> {
        let mut program = self.0.lock().unwrap();
        program.starts += u32::from(!program.runs);
        program.runs = true;
        Ok(())
    }

    fn close(&mut self) -> Result<bool> {
        let mut program = self.0.lock().unwrap();
        program.is_signalled = true;
        program.runs &= program.has_job;
        Ok(!program.runs)
    }

    fn starts_closed(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy)]
struct Options {
    queues: usize,
    slots: u32,
    has_command: bool,
    deletes_last: bool,
    retire_after: Option<Duration>,
}

const PLAIN: Options = Options { queues: 1, slots: 1, has_command: true, deletes_last: false, retire_after: None };

/// The test plays the worker's calls.
struct Worker {
    world: Arc<World>,
    handle: Handle<Sqs>,
    program: Arc<Mutex<Program>>,
    agent: Running,
}

fn call(queue: usize, most: u32, wait: u64) -> Receive<usize> {
    Receive { queue, most, wait: Duration::from_secs(wait), visibility: VISIBILITY, request: queue }
}

impl Worker {
    async fn start(world: &Arc<World>, options: Options) -> Self {
        let program = Arc::<Mutex<Program>>::default();
        let (proxy, handle) = Proxy::new(Settings {
            upstream: Arc::new(Sqs(world.clone())),
            queues: QUEUES[..options.queues].iter().map(ToString::to_string).collect(),
            valve: options.has_command.then(|| Box::new(Signals(program.clone())) as _),
            slots: options.slots,
            deletes_last: options.deletes_last,
        });
        let agent = world.drive(proxy, options.retire_after);
        pass(1).await;
        Self { world: world.clone(), handle, program, agent }
    }

    fn program(&self) -> MutexGuard<'_, Program> {
        self.program.lock().unwrap()
    }

    async fn receive(&self, queue: usize, most: u32) -> Vec<usize> {
        self.handle.receive(call(queue, most, 20)).await.unwrap_or_default()
    }

    /// Receives one message with this body.
    async fn take(&self, body: &str) -> usize {
        self.world.send("a", body, 1);
        self.receive(0, 1).await[0]
    }

    fn delete(&self, id: usize) {
        self.handle.deleting(id.to_string());
        self.world.state().messages[id].deleted = true;
        self.handle.deleted(id.to_string());
    }

    async fn poll_in_vain(&self, seconds: u64) {
        let until = Instant::now() + Duration::from_secs(seconds);
        while Instant::now() < until {
            assert_eq!(self.receive(0, 1).await, [0; 0]);
        }
    }

    /// The drain's phase, and whether the worker has had its signal.
    async fn standing(&self) -> (Option<Phase>, bool) {
        (self.world.phase().await, self.program().is_signalled)
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_deletes_last_is_drained_and_recalled_with_no_signal() {
    let world = World::new();
    let worker = Worker::start(&world, PLAIN).await;
    let job = worker.take("job").await;
    world.ask_drain();
    pass(100).await;
    let report = world.report().await;
    assert_eq!((report.busy, report.job_starts.len(), world.phase().await), (Some(1), 1, Some(Phase::Asked)));

    world.send("a", "next", 1);
    worker.delete(job);
    worker.poll_in_vain(20).await;
    assert_eq!(worker.standing().await, (Some(Phase::Confirmed), false));
    assert!(!worker.handle.may_receive_elsewhere().await);
    let tally = world.report().await.tally;
    assert_eq!((tally.completed, tally.busy_ms / 1000, world.receives()), (1, 100, 1));

    world.set("drain", None::<Drain>);
    assert_eq!(worker.receive(0, 1).await, [1]);
    assert_eq!(worker.program().starts, 1);
}

#[tokio::test(start_paused = true)]
async fn an_idle_worker_confirms_within_a_heartbeat_and_its_polls_last_as_long_as_it_asked() {
    let world = World::new();
    let worker = Worker::start(&world, PLAIN).await;
    let began = Instant::now();
    worker.receive(0, 1).await;
    assert!((19..=20).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    world.ask_drain();
    let confirmation = world.until(async || world.phase().await == Some(Phase::Confirmed));
    let (took, ()) = tokio::join!(confirmation, worker.poll_in_vain(20));
    assert!(took < Duration::from_secs(12), "{took:?}");

    let began = Instant::now();
    assert_eq!(worker.handle.receive(call(0, 1, 0)).await, None);
    assert_eq!(began.elapsed().as_secs(), 1, "a short poll does not spin");
}

#[tokio::test(start_paused = true)]
async fn every_doubt_is_settled_by_a_stop_that_waits_for_the_job() {
    for case in ["early delete", "celery", "scheduled celery task", "lapse", "other queue", "unpolled queue"] {
        let world = World::new();
        let worker =
            Worker::start(&world, Options { queues: 1 + usize::from(case == "unpolled queue"), ..PLAIN }).await;
        worker.program().has_job = true;
        let job = worker.take(if case.contains("celery") { "celery" } else { "job" }).await;
        if !["early delete", "celery"].contains(&case) {
            pass(30).await;
        }
        match case {
            "lapse" => world.state().messages[job].deleted = true,
            _ => worker.delete(job),
        }
        assert!(case != "other queue" || worker.handle.may_receive_elsewhere().await);
        worker.poll_in_vain(300).await;
        assert_eq!(world.report().await.busy, (case != "celery").then_some(0), "{case}");

        world.ask_drain();
        worker.poll_in_vain(60).await;
        assert_eq!(worker.standing().await, (Some(Phase::Asked), true), "{case}");
        worker.program().has_job = false;
        pass(1).await;
        assert_eq!(world.phase().await, Some(Phase::Confirmed), "{case}");
        world.set("drain", None::<Drain>);
        pass(11).await;
        assert_eq!(worker.program().starts, 2, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_outlives_its_message_counts_until_the_worker_polls_again() {
    for deletes_first in [true, false] {
        let world = World::new();
        let worker = Worker::start(&world, PLAIN).await;
        let job = worker.take("job").await;
        if deletes_first {
            worker.delete(job);
        }
        pass(400).await;
        assert_eq!(world.report().await.busy, Some(1));
        worker.delete(job);
        world.ask_drain();
        worker.poll_in_vain(40).await;
        assert_eq!(worker.standing().await, (Some(Phase::Confirmed), deletes_first));
        let tally = world.report().await.tally;
        assert_eq!((tally.completed, tally.busy_ms / 1000), (1, 400));
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewed_message_holds_the_stop_back_and_a_silent_worker_does_not() {
    let world = World::new();
    let worker = Worker::start(&world, PLAIN).await;
    let job = worker.take("job").await;
    worker.handle.hidden(job.to_string(), Duration::from_secs(200));
    world.ask_drain();
    pass(190).await;
    assert_eq!(worker.standing().await, (Some(Phase::Asked), false));
    pass(20).await;
    assert_eq!(worker.standing().await, (Some(Phase::Confirmed), true));
}

#[tokio::test(start_paused = true)]
async fn with_no_command_a_doubt_is_reported_and_never_confirmed() {
    for deletes_last in [false, true] {
        let world = World::new();
        let worker = Worker::start(&world, Options { has_command: false, deletes_last, ..PLAIN }).await;
        worker.delete(worker.take("job").await);
        world.ask_drain();
        worker.poll_in_vain(60).await;
        let trouble = world.report().await.trouble.unwrap_or_default();
        assert_eq!(trouble.contains("--deletes-last"), !deletes_last, "{trouble}");

        // Neither the guard's exit nor the next guard forgets it.
        worker.agent.sigterm.cancel();
        worker.agent.task.await.unwrap().unwrap();
        let next = Worker::start(&world, Options { has_command: false, deletes_last, ..PLAIN }).await;
        next.poll_in_vain(60).await;
        assert_eq!(world.phase().await, Some(if deletes_last { Phase::Confirmed } else { Phase::Asked }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_boot_ends_at_the_first_poll_and_a_worker_that_never_polls_is_only_guarded() {
    let world = World::new();
    let worker = Worker::start(&world, PLAIN).await;
    pass(35).await;
    let report = world.report().await;
    assert_eq!((report.loading, report.busy), (true, Some(0)));
    let first_poll = world.now();
    worker.receive(0, 1).await;
    let report = world.report().await;
    assert_eq!((report.loading, report.ready_at), (false, first_poll));

    let world = World::new();
    let worker = Worker::start(&world, PLAIN).await;
    pass(LOAD_TIME.as_secs() + 10).await;
    let report = world.report().await;
    assert_eq!((report.loading, report.busy), (false, None));
    world.ask_drain();
    pass(11).await;
    assert_eq!(worker.standing().await, (Some(Phase::Confirmed), true));
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_inside_the_worker_for_its_slots() {
    let world = World::new();
    let worker = Worker::start(&world, PLAIN).await;
    world.send("a", "job", 3);
    for job in worker.receive(0, 10).await {
        pass(20).await;
        assert_eq!(world.report().await.busy, Some(1));
        worker.delete(job);
    }
    pass(11).await;
    let tally = world.report().await.tally;
    assert_eq!((tally.completed, tally.busy_ms / 1000, tally.waited_ms / 1000), (3, 60, 60));
}

#[tokio::test(start_paused = true)]
async fn a_grant_caps_a_batch_and_a_flood_borrows_only_an_unclaimed_share() {
    let world = granted([lane("a", 1, 3), lane("b", 3, 4)]);
    let worker = Worker::start(&world, Options { queues: 2, slots: 4, ..PLAIN }).await;
    world.send("a", "job", 100);
    let flood = worker.receive(0, 10).await;
    assert_eq!((flood.len(), worker.receive(0, 10).await.len()), (3, 0));
    pass(10).await;
    assert_eq!(world.report().await.in_use["a"], 3);

    world.send("b", "job", 100);
    assert_eq!(worker.receive(1, 1).await.len(), 1);
    flood.into_iter().for_each(|job| worker.delete(job));
    assert_eq!(worker.receive(0, 10).await.len(), 1);
    assert_eq!(world.receives(), 5);
}

#[tokio::test(start_paused = true)]
async fn messages_go_back_when_the_worker_has_hung_up_and_before_a_spot_interruption() {
    let world = World::new();
    let worker = Worker::start(&world, PLAIN).await;
    assert!(timeout(Duration::from_secs(1), worker.receive(0, 1)).await.is_err());
    world.send("a", "job", 1);
    pass(1).await;
    assert_eq!((worker.receive(0, 1).await, world.receives()), (vec![0], 2));

    worker.program().has_job = true;
    world.state().host.ends_at = Some(world.now() + Duration::from_secs(120));
    let took = world.until(async || world.state().messages[0].visible_at <= Instant::now()).await;
    assert!((100..=106).contains(&took.as_secs()), "{took:?}");
    assert!(worker.program().is_signalled);
}

#[tokio::test(start_paused = true)]
async fn an_idle_worker_offers_to_retire_and_an_agent_that_is_stopped_waits_for_the_job() {
    let world = World::new();
    let worker = Worker::start(&world, Options { retire_after: Some(Duration::from_secs(60)), ..PLAIN }).await;
    worker.poll_in_vain(90).await;
    assert!(world.record().await.drain.is_some_and(|drain| drain.volunteer && drain.phase == Phase::Confirmed));

    world.set("drain", None::<Drain>);
    let job = worker.take("job").await;
    worker.agent.sigterm.cancel();
    pass(100).await;
    assert!(!worker.program().is_signalled);
    worker.delete(job);
    pass(1).await;
    assert!(worker.program().is_signalled && worker.agent.task.is_finished());
}
