//! A pool, its surroundings and a clock.

use std::time::Duration;

use headcount_config::simulated::Config;
use headcount_core::spec::Pool;
use headcount_core::time::after;
use headcount_core::*;
use headcount_protocol::{Drain, Phase, Report, Tally};

pub const FLEET: &str = "fleet = { kind = 'simulated', name = 'workers' }";
pub const PROCESSES: &str =
    "fleet = { kind = 'simulated', name = 'workers', abilities = { lets_jobs_finish = true, has_no_set_size = true } }";
pub const QUEUE: &str = "queues = [{ kind = 'custom', name = 'jobs' }]";

/// A Monday.
pub fn t0() -> Timestamp {
    "2027-01-04T12:00:00Z".parse().unwrap()
}

/// A file whose pool "p" has these settings. Other sections may follow them.
pub fn file(settings: &str) -> String {
    let queues = if settings.contains("queues =") { "" } else { QUEUE };
    let fleet = if settings.contains("fleet =") { "" } else { FLEET };
    let own_settings = settings.split("\n[").next().unwrap();
    let workers = if own_settings.contains("workers =") { "" } else { "workers = 'unknown'" };
    format!("[pools.p]\n{fleet}\n{queues}\n{workers}\n{settings}")
}

pub fn pool(settings: &str) -> Pool {
    Config::parse(&file(settings)).unwrap_or_else(|error| panic!("{error}")).pools.remove("p").unwrap()
}

pub struct World {
    pub pool: Pool,
    pub seen: Observation,
    pub memory: Memory,
    /// Which the pool has to itself.
    pub budget: Option<Workers>,
    pub now: Timestamp,
    /// New workers stay booting, and their agents do not report.
    pub slow_boot: bool,
    /// Agents that have stopped reporting.
    pub silent: Vec<&'static str>,
    launched: u32,
}

impl World {
    pub fn new(settings: &str, workers: u32) -> Self {
        let pool = pool(settings);
        let fleet = FleetReading {
            desired: workers,
            zones: 3,
            victims: Victims::Named,
            owner: Owner::Nobody,
            controls: Some(Controls::default()),
            ..FleetReading::default()
        };
        let mut seen = Observation::new(vec![Ok(QueueReading::counts(0, 0)); pool.queues.len()], Ok(fleet));
        seen.work = pool.has_agents().then(|| Ok(Tally::default()));
        let mut world = Self {
            pool,
            seen,
            memory: Memory::default(),
            budget: None,
            now: t0(),
            slow_boot: false,
            silent: Vec::new(),
            launched: 0,
        };
        world.launch();
        world
    }

    pub fn fleet(&mut self) -> &mut FleetReading {
        self.seen.fleet.as_mut().unwrap()
    }

    pub fn desired(&self) -> u32 {
        self.seen.fleet.as_ref().unwrap().desired
    }

    pub fn ids(&mut self) -> Vec<String> {
        self.fleet().workers.iter().map(|worker| worker.id.to_string()).collect()
    }

    pub fn worker(&mut self, id: &str) -> &mut Worker {
        self.fleet().workers.iter_mut().find(|worker| &*worker.id == id).unwrap_or_else(|| panic!("{id} is gone"))
    }

    pub fn report(&mut self, id: &str) -> &mut Report {
        self.worker(id).agent.report.as_mut().unwrap()
    }

    pub fn queue(&mut self) -> &mut QueueReading {
        self.seen.queues[0].as_mut().unwrap()
    }

    pub fn jobs(&mut self, waiting: u64, running: u64) -> &mut Self {
        self.seen.queues[0] = Ok(QueueReading::counts(waiting, running));
        self
    }

    pub fn after(&mut self, seconds: u64) -> &mut Self {
        self.now = after(self.now, Duration::from_secs(seconds));
        self
    }

    /// Idle agents confirm the drains asked of them.
    pub fn confirm(&mut self) -> &mut Self {
        for worker in &mut self.fleet().workers {
            let idle = worker.agent.report.as_ref().is_some_and(|report| report.busy == Some(0));
            if let Some(drain @ Drain { phase: Phase::Asked, .. }) = worker.agent.drain.as_mut().filter(|_| idle) {
                drain.phase = Phase::Confirmed;
            }
        }
        self
    }

    /// The agents that are not silent report.
    pub fn heartbeat(&mut self) {
        for worker in self.seen.fleet.iter_mut().flat_map(|fleet| &mut fleet.workers) {
            if let Some(report) = worker.agent.report.as_mut().filter(|_| !self.silent.contains(&&*worker.id)) {
                report.at = self.now;
            }
        }
    }

    /// Decides and remembers, but takes no action.
    pub fn decide(&mut self) -> Plan {
        self.heartbeat();
        let turn = Turn { pool: &self.pool, observation: &self.seen, memory: self.memory.clone() };
        let plan = decide(vec![turn], self.budget, &[], self.now).remove(0);
        // Memory is stored between ticks.
        self.memory = serde_json::from_str(&serde_json::to_string(&plan.memory).unwrap()).unwrap();
        plan
    }

    pub fn tick(&mut self) -> Plan {
        let plan = self.decide();
        self.apply(&plan.actions_for(FleetId::FIRST));
        plan
    }

    /// Ticks now and every `step` seconds for `seconds`, with agents confirming in between. Returns the last plan.
    pub fn run(&mut self, seconds: u64, step: u64) -> Plan {
        let mut plan = self.tick();
        for _ in 0..seconds / step {
            plan = self.confirm().after(step).tick();
        }
        plan
    }

    pub fn apply(&mut self, actions: &[Action]) {
        for action in actions.iter().cloned() {
            match action {
                Action::Configure { control } => self.fleet().apply(control),
                Action::Protect { workers, on } => workers.iter().for_each(|id| self.worker(id).protected = Some(on)),
                Action::Resize { to, .. } => self.fleet().desired = to,
                Action::Release { worker, shrink, .. } => {
                    self.fleet().workers.retain(|other| other.id != worker);
                    self.fleet().desired -= u32::from(shrink);
                }
                Action::FinishLeave { worker, .. } => self.fleet().workers.retain(|other| other.id != worker),
                Action::Drain { worker, swap } => {
                    assert_eq!(std::mem::replace(&mut self.worker(&worker).agent.drain, swap.to), swap.from);
                }
                Action::Grant { worker, grant } => self.worker(&worker).agent.grant = grant,
                Action::ExtendLeave { .. } => {}
            }
        }
        self.launch();
    }

    fn launch(&mut self) {
        let Ok(fleet) = &mut self.seen.fleet else { return };
        if fleet.victims != Victims::Named {
            fleet.workers.truncate(fleet.desired as usize);
        }
        let live = fleet.workers.iter().filter(|worker| worker.is_live()).count() as u32;
        for _ in (live..fleet.desired).filter(|_| fleet.launch_failure.is_none()) {
            self.launched += 1;
            let mut worker = Worker {
                id: format!("w{}", self.launched).into(),
                state: if self.slow_boot && !self.pool.has_agents() {
                    WorkerState::Booting
                } else {
                    WorkerState::InService
                },
                launched: Some(self.now),
                protected: fleet.controls.as_ref().map(|controls| controls.protects_new),
                labels: Some(Box::default()),
                ..Worker::default()
            };
            worker.agent.report = (self.pool.has_agents() && !self.slow_boot).then(|| Report {
                at: self.now,
                ready_at: self.now,
                slots: self.pool.slots.0 as u32,
                busy: Some(0),
                ..Report::default()
            });
            fleet.workers.push(worker);
        }
    }
}

pub fn released(plan: &Plan) -> Vec<&str> {
    let releases = plan.actions().filter(|action| matches!(action, Action::Release { .. }));
    releases.filter_map(Action::worker).map(|id| &**id).collect()
}

pub fn why(plan: &Plan) -> String {
    plan.reasons.iter().map(Reason::to_string).collect::<Vec<_>>().join("; ")
}

#[track_caller]
pub fn assert_says(plan: &Plan, words: &str) {
    assert!(why(plan).contains(words), "expected {words:?} in: {}", why(plan));
}

pub fn obstacle(plan: &Plan) -> Option<Obstacle> {
    plan.reasons.iter().find_map(|reason| match reason {
        Reason::Kept { because, .. } => Some(*because),
        _ => None,
    })
}
