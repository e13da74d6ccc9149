//! The real proxy around a stock SQS consumer: one that deletes last, one that deletes first, or one that passes it by.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join, join_all};
use headcount_agent_loop::Agent;
use headcount_agent_loop::guard::Valve;
use headcount_agent_loop::jobs::{JobQueue, Message};
use headcount_agent_loop::proxy::{Delivery, Handle, Polled, Proxy, Receive, Settings, Upstream};
use headcount_core::Failure;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::cloud::Cloud;
use crate::queue::{RemoteQueue, job_id};
use crate::stock;
use crate::worker::{Machine, Running};

const LONG_POLL: Duration = Duration::from_secs(20);
const LOAD_TIME: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub fn start(agent: Agent, machine: Machine, cloud: &mut Cloud) -> AbortHandle {
    let world = machine.world.clone();
    let pool = &world.scenario.config.pools[&machine.pool];
    let slots = pool.slots.0 as u32;
    let queue = Arc::new(RemoteQueue { world: world.clone(), name: pool.queues[0].name.clone() });
    let deletes_first = world.scenario.acknowledges_first;
    let sqs = Arc::new(Sqs { queue: Arc::clone(&queue), is_celery: deletes_first && cloud.rng.bool() });
    let proxy = |valve: Box<dyn Valve>| {
        let queues = vec![queue.name.clone()];
        Proxy::new(Settings { upstream: Arc::clone(&sqs), queues, valve: Some(valve), slots, deletes_last: false })
    };
    if cloud.fault("worker that passes the proxy by", 0.03) {
        let intake = stock::Intake::default();
        let (proxy, _) = proxy(Box::new(intake.clone()));
        return world.spawn(join(agent.run(proxy, pending()), stock::work(machine, intake)));
    }
    let program = Arc::new(Program::default());
    let (proxy, handle) = proxy(Box::new(Signals(Arc::clone(&program))));
    let consumer = Consumer { machine, queue, handle, program, deletes_first };
    let threads = async move { join_all((0..slots).map(|_| consumer.run_thread())).await };
    world.spawn(join(agent.run(proxy, pending()), threads))
}

struct Sqs {
    queue: Arc<RemoteQueue>,
    is_celery: bool,
}

fn receipt(message: &Message) -> String {
    format!("{} {}", message.id, message.receives)
}

#[async_trait]
impl Upstream for Sqs {
    type Request = ();
    type Reply = Result<Vec<Message>, Failure>;

    async fn receive(&self, (): &(), most: u32, wait: Duration) -> Polled<Self::Reply> {
        let reply = self.queue.receive(most, wait).await;
        let delivery = |message: &Message| Delivery {
            receipt: receipt(message),
            sent: message.sent,
            receives: message.receives,
            delay: Duration::ZERO,
            is_celery: self.is_celery,
        };
        Polled { deliveries: reply.iter().flatten().map(delivery).collect(), reply }
    }

    async fn hand_back(&self, _: usize, receipt: &str) -> Result<(), Failure> {
        let (id, receives) = receipt.split_once(' ').expect("a receipt has two parts");
        let receives = receives.parse().expect("it ends in a count");
        self.queue.hide(&Message { id: id.to_owned(), receives, ..Message::default() }, Duration::ZERO).await
    }
}

#[derive(Default)]
struct Program {
    is_wanted: AtomicBool,
    /// Those that have not yet exited.
    threads: AtomicU32,
}

/// On its signal, each of the program's threads finishes its poll and its job, and exits.
struct Signals(Arc<Program>);

impl Valve for Signals {
    fn open(&mut self) -> anyhow::Result<()> {
        self.0.is_wanted.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn close(&mut self) -> anyhow::Result<bool> {
        self.0.is_wanted.store(false, Ordering::Relaxed);
        Ok(self.0.threads.load(Ordering::Relaxed) == 0)
    }

    fn starts_closed(&self) -> bool {
        true
    }

    fn stops_the_worker(&self) -> bool {
        true
    }
}

struct Consumer {
    machine: Machine,
    queue: Arc<RemoteQueue>,
    handle: Handle<Sqs>,
    program: Arc<Program>,
    deletes_first: bool,
}

impl Consumer {
    async fn run_thread(&self) {
        loop {
            sleep(LOAD_TIME).await;
            if !self.program.is_wanted.load(Ordering::Relaxed) {
                continue;
            }
            self.program.threads.fetch_add(1, Ordering::Relaxed);
            while self.program.is_wanted.load(Ordering::Relaxed) {
                self.poll().await;
            }
            self.program.threads.fetch_sub(1, Ordering::Relaxed);
            self.machine.world.lock().count("proxied worker stopped");
        }
    }

    async fn poll(&self) {
        let receive = Receive { queue: 0, most: 1, wait: LONG_POLL, visibility: self.queue.lease(), request: () };
        match self.handle.receive(receive).await.unwrap_or(Ok(Vec::new())) {
            Ok(messages) => drop(join_all(messages.iter().map(|message| self.work_on(message))).await),
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }

    async fn work_on(&self, message: &Message) {
        let world = &self.machine.world;
        let id = job_id(message);
        let running = Running::begin(&self.machine, &mut world.lock(), &self.queue.name, id);
        if self.deletes_first {
            self.handle.deleting(receipt(message));
            world.lock().queue(&self.queue.name).remove(id);
            world.lock().count("job acknowledged first");
            self.handle.deleted(receipt(message));
        }
        let takes = Duration::from_millis(message.body.parse().expect("a body is a duration"));
        tokio::select! {
            biased;
            () = sleep(takes) => drop(running),
            never = self.keep_hidden(message), if !self.deletes_first => match never {},
        }
        world.lock().count("job through the proxy");
        let succeeded = world.lock().queue(&self.queue.name).finish(id);
        if succeeded && !self.deletes_first {
            self.handle.deleting(receipt(message));
            if self.queue.delete(message).await.is_ok() {
                self.handle.deleted(receipt(message));
            }
        }
    }

    async fn keep_hidden(&self, message: &Message) -> Infallible {
        let lease = self.queue.lease();
        loop {
            sleep(lease / 3).await;
            if self.queue.hide(message, lease).await.is_ok() {
                self.handle.hidden(receipt(message), lease);
            }
        }
    }
}
