//! The real agent on an instance: running the jobs itself, or guarding a stock worker.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join;
use headcount_agent_loop::guard::Guard;
use headcount_agent_loop::jobs::{JobQueue, Jobs, Message, RunError, Runner, Settings};
use headcount_agent_loop::{Agent, CancellationToken, Host, HostState, Lifecycle, Membership, Orders, Status, Work};
use headcount_engine::Clock;
use headcount_store::agent_key;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::cloud::Cloud;
use crate::network::RemoteStore;
use crate::queue::{RemoteQueue, job_id};
use crate::scenario::Mode;
use crate::worker::{Machine, Running};
use crate::{proxy, stock};

pub fn start(machine: Machine, cloud: &mut Cloud, clock: Arc<dyn Clock>) -> AbortHandle {
    let world = machine.world.clone();
    let (mode, pool) = (world.scenario.mode, &world.scenario.config.pools[&machine.pool]);
    let retires = mode != Mode::Guard && cloud.fault("worker that retires itself", 0.2);
    let membership = Membership {
        store: Arc::new(RemoteStore { world: world.clone(), agent: Some(machine.clone()) }),
        pool: pool.name.clone(),
        key: agent_key(&pool.name, None, &machine.id),
        retire_after: retires.then(|| cloud.between(10.0, 90.0)),
    };
    let agent = Agent { clock, host: Arc::new(machine.clone()), pool: Some(membership), seed: cloud.rng.u64(..) };
    let names = pool.queues.iter().map(|queue| queue.name.to_owned());
    if mode == Mode::Proxy {
        return proxy::start(agent, machine, cloud);
    }
    if mode == Mode::Guard {
        let intake = stock::Intake::default();
        let guard = Unhurried(Guard::new(Box::new(intake.clone()), names.collect(), pool.slots.0 as u32));
        return world.spawn(join(agent.run(guard, pending()), stock::work(machine, intake)));
    }
    let jobs = Jobs::new(Settings {
        queues: names.map(|name| Arc::new(RemoteQueue { world: world.clone(), name }) as Arc<dyn JobQueue>).collect(),
        runner: Arc::new(machine),
        slots: pool.slots.0 as u32,
        job_timeout: None,
        seed: cloud.rng.u64(..),
    });
    world.spawn(agent.run(jobs, pending()))
}

#[async_trait]
impl Host for Machine {
    /// The lifecycle state is left as it was, so that the handshake alone must keep a leaving worker safe.
    async fn look(&self) -> HostState {
        let ends_at = self.instance(&mut self.world.lock()).and_then(|instance| instance.spot_ends_at);
        HostState { ends_at, lifecycle: Lifecycle::InService, exempt: false }
    }
}

#[async_trait]
impl Runner for Machine {
    async fn run(&self, queue: &str, message: &Message, stop: CancellationToken) -> Result<(), RunError> {
        let _running = Running::begin(self, &mut self.world.lock(), queue, job_id(message));
        let takes = Duration::from_millis(message.body.parse().expect("a body is a duration"));
        stop.run_until_cancelled(sleep(takes)).await.ok_or(RunError::Failed("stopped".to_owned()))?;
        let mut cloud = self.world.lock();
        let succeeded = cloud.queue(queue).finish(job_id(message));
        cloud.count(if succeeded { "job done" } else { "job failed" });
        if succeeded { Ok(()) } else { Err(RunError::Failed("it failed".to_owned())) }
    }
}

/// A guard that looks at its worker only when the agent wakes for another cause. Five looks a second would be most of
/// a run's cost.
struct Unhurried(Guard);

#[async_trait]
impl Work for Unhurried {
    fn steer(&mut self, orders: &Orders) -> anyhow::Result<()> {
        self.0.steer(orders)
    }

    async fn progress(&mut self) {
        pending().await
    }

    fn holds_work(&self) -> bool {
        self.0.holds_work()
    }

    fn idle_for(&self) -> Option<Duration> {
        self.0.idle_for()
    }

    fn status(&self) -> Status {
        self.0.status()
    }
}
