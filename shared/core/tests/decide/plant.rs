//! A [`World`] whose workers take time to boot and really run jobs, and in which things can go wrong.

use std::collections::VecDeque;
use std::time::Duration;

use headcount_core::time::{after, since};
use headcount_core::*;
use headcount_protocol::Report;

use crate::world::World;

struct Running {
    worker: WorkerId,
    started: Timestamp,
    lasts: Duration,
}

pub struct Plant {
    pub world: World,
    pub boot: Duration,
    /// The most jobs that the queue lets run at once, as its FIFO groups do.
    pub groups: usize,
    /// Every job fails after a second, and is delivered again.
    pub jobs_fail: bool,
    /// New workers end after two minutes without taking a job.
    pub image_is_broken: bool,
    /// Workers delete a message before they run it.
    pub hides_running: bool,
    /// The agents are guards, which count nothing.
    pub guarded: bool,
    /// Workers that are in service and take no job.
    pub dead: Vec<&'static str>,
    /// In seconds, of the jobs that have started.
    pub waits: Vec<u64>,
    pub largest_size: u32,
    /// Whether any plan has said that more workers bring no more work.
    pub ever_stalled: bool,
    waiting: VecDeque<(Timestamp, Duration)>,
    running: Vec<Running>,
}

impl Plant {
    /// An empty fleet with min 0 and max 50, whose rule is wait-target with these keys.
    pub fn new(rule: &str, workers: &str) -> Self {
        Self::with(&format!("rule = {{ kind = 'wait-target', {rule} }}\nworkers = '{workers}'\nmin = 0\nmax = 50"))
    }

    pub fn with(settings: &str) -> Self {
        let mut world = World::new(settings, 0);
        world.slow_boot = true;
        world.pool = world.pool.edited(|pool| pool.interval = Duration::from_secs(10)).unwrap();
        Self {
            world,
            boot: Duration::from_secs(90),
            groups: usize::MAX,
            jobs_fail: false,
            image_is_broken: false,
            hides_running: false,
            guarded: false,
            dead: Vec::new(),
            waits: Vec::new(),
            largest_size: 0,
            ever_stalled: false,
            waiting: VecDeque::new(),
            running: Vec::new(),
        }
    }

    pub fn send(&mut self, jobs: usize, seconds: u64) -> &mut Self {
        self.waiting.extend(std::iter::repeat_n((self.world.now, Duration::from_secs(seconds)), jobs));
        self
    }

    pub fn size(&self) -> u32 {
        self.world.desired()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// Lets this many seconds pass, with a tick every ten. Returns the last plan.
    pub fn run(&mut self, seconds: u64) -> Plan {
        (0..seconds / 10).map(|_| self.tick()).last().expect("at least one tick")
    }

    /// Runs until the queue is empty and its last job has ended.
    pub fn finish(&mut self) {
        for _ in 0..2000 {
            if self.waiting.len() + self.running.len() == 0 {
                return;
            }
            self.tick();
        }
        panic!("{} jobs never started", self.waiting.len());
    }

    fn tick(&mut self) -> Plan {
        for _ in 0..10 {
            self.world.after(1);
            self.boot_workers();
            self.end_jobs();
            self.start_jobs();
        }
        let running = if self.hides_running { 0 } else { self.running.len() as u64 };
        let queue = self.world.queue();
        (queue.waiting, queue.running) = (self.waiting.len() as u64, Some(running));
        for worker in &mut self.world.fleet().workers {
            if let Some(report) = &mut worker.agent.report {
                let own = self.running.iter().filter(|job| job.worker == worker.id);
                report.job_starts = own.map(|job| job.started).collect();
                report.busy = Some(report.job_starts.len() as u32);
                if self.guarded {
                    report.busy.take_if(|jobs| *jobs > 0 || worker.agent.drain.is_none());
                    report.job_starts.clear();
                }
            }
        }
        let mut plan = self.world.confirm().tick();
        if plan.summary.handshaking {
            let again = self.world.confirm().tick();
            plan.reasons.extend(again.reasons);
        }
        self.largest_size = self.largest_size.max(self.size());
        self.ever_stalled |= stall(&plan).is_some();
        plan
    }

    fn boot_workers(&mut self) {
        let (now, slots, agents) = (self.world.now, self.world.pool.slots.0 as u32, self.world.pool.has_agents());
        self.world.fleet().workers.retain_mut(|worker| {
            let launched = worker.launched.unwrap();
            let is_up = if agents { worker.agent.report.is_some() } else { worker.state == WorkerState::InService };
            if !is_up && !self.image_is_broken && now >= after(launched, self.boot) {
                worker.state = WorkerState::InService;
                worker.agent.report = agents.then(|| Report { at: now, ready_at: now, slots, ..Report::default() });
                return true;
            }
            is_up || !self.image_is_broken || since(launched, now).as_secs() < 120
        });
    }

    fn end_jobs(&mut self) {
        let (now, fail) = (self.world.now, self.jobs_fail);
        let lasts = |job: &Running| if fail { Duration::from_secs(1) } else { job.lasts };
        for job in self.running.extract_if(.., |job| since(job.started, now) >= lasts(job)) {
            if let (Some(Ok(tally)), false) = (&mut self.world.seen.work, self.guarded) {
                tally.end(since(job.started, now), !fail);
            }
            self.waiting.extend(fail.then_some((now, job.lasts)));
        }
    }

    fn start_jobs(&mut self) {
        let World { seen, pool, now, .. } = &mut self.world;
        for worker in &seen.fleet.as_ref().unwrap().workers {
            let is_up = worker.state == WorkerState::InService && worker.agent.report.is_some() == pool.has_agents();
            while is_up
                && !self.dead.contains(&&*worker.id)
                && worker.agent.drain.is_none()
                && self.running.len() < self.groups
                && self.running.iter().filter(|job| job.worker == worker.id).count() < pool.slots.0 as usize
                && let Some((sent, lasts)) = self.waiting.pop_front()
            {
                self.waits.push(since(sent, *now).as_secs());
                if let (Some(Ok(tally)), false) = (&mut seen.work, self.guarded) {
                    tally.start(Some(since(sent, *now)));
                }
                self.running.push(Running { worker: worker.id.clone(), started: *now, lasts });
            }
        }
    }
}

pub fn stall(plan: &Plan) -> Option<&Stall> {
    plan.reasons.iter().find_map(|reason| match reason {
        Reason::NoProgress { finding } => Some(finding),
        _ => None,
    })
}
