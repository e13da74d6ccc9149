//! An instance's life, and the jobs that it holds.

use std::sync::Arc;
use std::time::Duration;

use headcount_core::{Labels, Timestamp, Worker, WorkerId, WorkerState};
use headcount_engine::Clock;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::cloud::{Cloud, World};
use crate::framework::Process;
use crate::scenario::{Mode, Platform};
use crate::{agent, checks, stock};

pub const CLOCK_SKEW: Duration = Duration::from_secs(30);
const WILD_CLOCK_SKEW: Duration = Duration::from_secs(3600);

pub struct Instance {
    pub worker: Worker,
    pub number: u32,
    /// Tells it from another that has had its id.
    pub joined: Instant,
    pub jobs: Vec<HeldJob>,
    pub worked_at: Option<Instant>,
    /// When its program first started.
    pub came_up: Option<Instant>,
    /// When it last did, and whether it takes jobs.
    pub started: Option<Instant>,
    pub intake: stock::Intake,
    pub ends_at: Option<Instant>,
    pub spot_ends_at: Option<Timestamp>,
    /// When its group will end it for being unhealthy.
    pub replaced_at: Option<Instant>,
    /// When the call was sent that ends it, if that was ours.
    pub ended_by_us: Option<Instant>,
    pub cut_off_until: Option<Instant>,
    pub clock: Arc<dyn Clock>,
    /// `None` if it never will.
    starts_at: Option<Instant>,
    program: Option<AbortHandle>,
}

#[derive(Clone, PartialEq)]
pub struct HeldJob {
    pub queue: String,
    pub id: u32,
    pub shown_since: Instant,
    pub started: Instant,
}

impl Instance {
    pub fn launch(cloud: &mut Cloud, pool: &str, number: u32) -> Self {
        let zone = ["a", "b", "a", "b", "c"][number as usize % 5];
        let mut worker = Worker {
            id: format!("i{number}").into(),
            state: WorkerState::Booting,
            launched: Some(cloud.now()),
            protected: cloud.fleet(pool).controls.as_ref().map(|controls| controls.protects_new),
            labels: Some(Box::new(Labels { zone: Some(zone.to_owned()), ..Labels::default() })),
            ..Worker::default()
        };
        let mut starts_at = Some(Instant::now() + cloud.between(15.0, 60.0));
        // With no agent, a dead worker beside an abandoned job looks just like a live one that runs it.
        let may_be_dead =
            cloud.scenario.has_reports() || !(cloud.scenario.broker_needs_worker || cloud.fleet(pool).had_dead_worker);
        if cloud.scenario.platform != Platform::Group {
            // These platforms say what is wrong, and try again until it is mended.
            if cloud.fault("worker that cannot start", 0.06) {
                worker.trouble = Some("ImagePullBackOff".to_owned());
                starts_at = Some(cloud.lasting(300.0, 1500.0));
            }
        } else if may_be_dead && cloud.fault("worker that never comes up", 0.04) {
            cloud.fleet(pool).had_dead_worker = true;
            starts_at = None;
        }
        let skew = if cloud.scenario.wild_clocks { WILD_CLOCK_SKEW } else { CLOCK_SKEW };
        Self {
            worker,
            number,
            joined: Instant::now(),
            jobs: Vec::new(),
            worked_at: None,
            came_up: None,
            started: None,
            intake: stock::Intake::default(),
            ends_at: None,
            spot_ends_at: None,
            replaced_at: None,
            ended_by_us: None,
            cut_off_until: None,
            clock: cloud.skewed_clock(skew),
            starts_at,
            program: None,
        }
    }

    pub fn is_at_work(&self) -> bool {
        self.worker.is_live() && self.program.is_some() && !self.is_cut_off()
    }

    pub fn has_program(&self) -> bool {
        self.program.is_some()
    }

    /// Its program ends, and nothing starts it again.
    pub fn stop_for_good(&mut self) {
        self.crash(Instant::now());
        self.starts_at = None;
    }

    pub fn never_comes_up(&self) -> bool {
        self.starts_at.is_none()
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off_until.is_some_and(|until| Instant::now() < until)
    }

    /// Its program dies with its jobs, and comes back later.
    pub fn crash(&mut self, until: Instant) {
        if let Some(program) = self.program.take() {
            program.abort();
            self.starts_at = Some(until);
        }
    }

    /// Moves its life on.
    pub fn turn(&mut self, world: &World, cloud: &mut Cloud, pool: &str) {
        let is_shutting_down = world.scenario.mode == Mode::Graceful && !self.worker.is_live();
        if self.program.is_none() && !is_shutting_down && self.starts_at.is_some_and(|at| at <= Instant::now()) {
            let machine = Machine {
                world: world.clone(),
                pool: pool.to_owned(),
                id: self.worker.id.clone(),
                joined: self.joined,
            };
            self.started = Some(Instant::now());
            self.intake = stock::Intake::open();
            if world.scenario.mode.is_framework() {
                let process = Process::start(machine.clone(), self.intake.clone(), cloud);
                cloud.fleet(pool).processes.push(process);
            }
            self.program = Some(match world.scenario.mode {
                Mode::Run | Mode::Guard | Mode::Proxy => agent::start(machine, cloud, Arc::clone(&self.clock)),
                _ => world.spawn(stock::work(machine, self.intake.clone())),
            });
            self.came_up.get_or_insert(Instant::now());
            self.worker.trouble.take_if(|_| self.replaced_at.is_none());
        }
        // Only a pod has a readiness check. Elsewhere a worker is in service before it takes jobs.
        let is_ready = self.came_up.is_some() || world.scenario.platform != Platform::Deployment;
        if self.worker.state == WorkerState::Booting && is_ready {
            self.worker.state = WorkerState::InService;
        }
    }
}

/// One life of an instance, as the program on it knows it.
#[derive(Clone)]
pub struct Machine {
    pub world: World,
    pub pool: String,
    pub id: WorkerId,
    joined: Instant,
}

impl Machine {
    pub fn instance<'a>(&self, cloud: &'a mut Cloud) -> Option<&'a mut Instance> {
        cloud.fleet(&self.pool).instance(&self.id).filter(|instance| instance.joined == self.joined)
    }
}

/// Marks the instance busy for as long as it lives, crash or no crash.
pub struct Running<'a> {
    machine: &'a Machine,
    job: HeldJob,
}

impl<'a> Running<'a> {
    pub fn begin(machine: &'a Machine, cloud: &mut Cloud, queue: &str, id: u32) -> Self {
        let shown_since = cloud.queue(queue).job(id).map_or(Instant::now(), |job| job.shown_since);
        let job = HeldJob { queue: queue.to_owned(), id, shown_since, started: Instant::now() };
        if let Some(instance) = machine.instance(cloud) {
            instance.jobs.push(job.clone());
            if machine.world.scenario.mode == Mode::SelfProtecting {
                instance.worker.protected = Some(true);
            }
            checks::job_may_start(cloud, &machine.pool, &machine.id, &job);
        }
        Self { machine, job }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let world = &self.machine.world;
        let mut cloud = world.lock();
        let Some(instance) = self.machine.instance(&mut cloud) else { return };
        instance.jobs.retain(|job| *job != self.job);
        instance.worked_at = Some(Instant::now());
        if world.scenario.mode == Mode::SelfProtecting {
            instance.worker.protected = Some(!instance.jobs.is_empty());
        }
    }
}
