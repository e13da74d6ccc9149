//! An instance, and the real agent on it. Each job is checked as it starts.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headcount_agent::jobs::{JobQueue, Jobs, Message, Runner, Settings};
use headcount_agent::{Agent, CancellationToken, Host, HostState, Lifecycle, Membership};
use headcount_core::config::Pool;
use headcount_core::{Labels, Timestamp, Worker, WorkerId, WorkerState};
use headcount_engine::{Clock, agent_key};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::cloud::{Cloud, World};
use crate::network::RemoteStore;
use crate::queue::{RemoteQueue, job_id};

const CLOCK_SKEW: Duration = Duration::from_secs(30);

pub struct Instance {
    pub worker: Worker,
    /// The queue of each job that it is running.
    pub jobs: Vec<String>,
    pub ends_at: Option<Instant>,
    pub spot_ends_at: Option<Timestamp>,
    pub ended_by_us: bool,
    pub cut_off_until: Option<Instant>,
    /// `None` on an instance that never comes up.
    agent_starts_at: Option<Instant>,
    agent: Option<AbortHandle>,
    clock: Arc<dyn Clock>,
}

impl Instance {
    pub fn launch(cloud: &mut Cloud, number: u32, protected: bool) -> Self {
        let zone = ["a", "b", "a", "b", "c"][number as usize % 5];
        let worker = Worker {
            id: format!("i{number}").into(),
            state: WorkerState::Booting,
            launched: Some(cloud.now()),
            protected: Some(protected),
            labels: Some(Box::new(Labels { zone: Some(zone.to_owned()), ..Labels::default() })),
            ..Worker::default()
        };
        let boots = !cloud.fault("worker that never comes up", 0.04);
        Self {
            worker,
            jobs: Vec::new(),
            ends_at: None,
            spot_ends_at: None,
            ended_by_us: false,
            cut_off_until: None,
            agent_starts_at: boots.then(|| Instant::now() + cloud.between(15.0, 60.0)),
            agent: None,
            clock: cloud.skewed_clock(CLOCK_SKEW),
        }
    }

    pub fn is_at_work(&self) -> bool {
        self.worker.is_live() && self.agent.is_some() && !self.is_cut_off()
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off_until.is_some_and(|until| Instant::now() < until)
    }

    /// The agent dies with its jobs, and comes back later.
    pub fn crash(&mut self, down_for: Duration) {
        if let Some(agent) = self.agent.take() {
            agent.abort();
            self.agent_starts_at = Some(Instant::now() + down_for);
        }
    }

    /// Moves its life on, and returns whether it still exists.
    pub fn turn(&mut self, world: &World, cloud: &mut Cloud, pool: &str) -> bool {
        if self.ends_at.is_some_and(|at| at <= Instant::now()) || self.spot_ends_at.is_some_and(|at| at <= cloud.now())
        {
            self.crash(Duration::ZERO);
            return false;
        }
        if self.worker.state == WorkerState::Booting {
            self.worker.state = WorkerState::InService;
        }
        if self.agent.is_none() && self.agent_starts_at.is_some_and(|at| at <= Instant::now()) {
            self.agent = Some(self.start_agent(world, cloud, &world.config.pools[pool]));
        }
        true
    }

    fn start_agent(&self, world: &World, cloud: &mut Cloud, pool: &Pool) -> AbortHandle {
        let machine = Arc::new(Machine { world: world.clone(), pool: pool.name.clone(), id: self.worker.id.clone() });
        let queue =
            |name: &str| Arc::new(RemoteQueue { world: world.clone(), name: name.to_owned() }) as Arc<dyn JobQueue>;
        let jobs = Jobs::new(Settings {
            queues: pool.queues.iter().map(|it| queue(it.source.name())).collect(),
            runner: machine.clone(),
            slots: pool.slots,
            job_timeout: None,
            seed: cloud.rng.u64(..),
        });
        let membership = Membership {
            store: Arc::new(RemoteStore {
                world: world.clone(),
                agent: Some((pool.name.clone(), self.worker.id.clone())),
            }),
            pool: pool.name.clone(),
            key: agent_key(&pool.name, None, &self.worker.id),
            retire_after: cloud.fault("worker that retires itself", 0.2).then(|| cloud.between(10.0, 90.0)),
        };
        let agent =
            Agent { clock: Arc::clone(&self.clock), host: machine, pool: Some(membership), seed: cloud.rng.u64(..) };
        tokio::spawn(agent.run(jobs, std::future::pending())).abort_handle()
    }
}

struct Machine {
    world: World,
    pool: String,
    id: WorkerId,
}

#[async_trait]
impl Host for Machine {
    /// The lifecycle state is left as it was, so that the handshake alone must keep a leaving worker safe.
    async fn look(&self) -> HostState {
        let ends_at = self.world.lock().group(&self.pool).instance(&self.id).and_then(|instance| instance.spot_ends_at);
        HostState { ends_at, lifecycle: Lifecycle::InService, exempt: false }
    }
}

#[async_trait]
impl Runner for Machine {
    async fn run(&self, queue: &str, message: &Message, stop: CancellationToken) -> Result<(), String> {
        let _running = Running::begin(self, queue);
        let takes = Duration::from_millis(message.body.parse().expect("a body is a duration"));
        stop.run_until_cancelled(sleep(takes)).await.ok_or("stopped")?;
        let mut cloud = self.world.lock();
        cloud.queue(queue).completed.insert(job_id(message));
        cloud.count("job done");
        Ok(())
    }
}

/// Marks the instance busy for as long as it lives, crash or no crash.
struct Running<'a> {
    machine: &'a Machine,
    queue: &'a str,
}

impl<'a> Running<'a> {
    fn begin(machine: &'a Machine, queue: &'a str) -> Self {
        let Machine { world, pool, id } = machine;
        let mut cloud = world.lock();
        if let Some(instance) = cloud.group(pool).instance(id) {
            instance.jobs.push(queue.to_owned());
            if instance.ended_by_us {
                cloud.violation(format!("we ended a busy worker: {pool}/{id} took a job after our call"));
            }
            check_profile(&mut cloud, &world.config.pools[pool], id, queue);
        }
        Self { machine, queue }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Machine { world, pool, id } = self.machine;
        if let Some(Instance { jobs, .. }) = world.lock().group(pool).instance(id) {
            jobs.iter().position(|queue| queue == self.queue).map(|index| jobs.remove(index));
        }
    }
}

fn check_profile(cloud: &mut Cloud, pool: &Pool, id: &str, queue: &str) {
    let lane =
        pool.lanes.iter().find(|lane| lane.queues.iter().any(|&index| pool.queues[index].source.name() == queue));
    let Some(profile) = lane.and_then(|lane| lane.profile.as_ref()) else { return };
    let (now, group) = (cloud.now(), cloud.group(&pool.name));
    let of_queue = |instance: &Instance| instance.jobs.iter().filter(|name| *name == queue).count() as u32;
    let everywhere: u32 = group.instances.iter().map(of_queue).sum();
    let Some(instance) = group.instance(id) else { return };
    // A period's edge is only as sharp as the clocks.
    let allowed = [now - CLOCK_SKEW, now + CLOCK_SKEW].map(|at| profile.at(at)).iter().any(|opening| {
        opening.open
            && opening.max_node_threads.is_none_or(|cap| of_queue(instance) <= cap)
            && opening.max_cluster_threads.is_none_or(|cap| everywhere <= cap)
    });
    if !allowed || !profile.runs_on(&instance.worker) {
        cloud.violation(format!("{id} started a job that its profile forbids, with {everywhere} running"));
    }
    cloud.count("job under a profile");
}
