//! Sidekiq's, Celery's and RQ's processes, as their records and their remote control show them.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use headcount_core::Failure;
use headcount_core::spec::WorkerMode;
use headcount_engine::{self as engine, Activity, Framework, Roster};
use tokio::time::Instant;

use crate::cloud::{Cloud, World};
use crate::scenario::{Mode, Platform};
use crate::stock::Intake;
use crate::worker::Machine;
use crate::{Handshake, Promise};

/// A record is believed for this long, and is there for that long.
const HEARD_FOR: Duration = Duration::from_secs(15);
const RECORD_LASTS: Duration = Duration::from_secs(60);
/// A Celery worker shows a task as reserved for this long before it runs.
const RESERVED_FOR: Duration = Duration::from_secs(2);

pub struct Process {
    id: String,
    machine: Machine,
    started: Instant,
    intake: Intake,
    /// Sidekiq takes one at each beat.
    signals: VecDeque<Signal>,
    /// With the handshake off, it says that it has stopped and goes on taking jobs.
    pretends: bool,
    /// What it last said, and when.
    said: Activity,
    said_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Stop,
    Resume,
}

impl Process {
    pub fn start(machine: Machine, intake: Intake, cloud: &mut Cloud) -> Self {
        // A Celery worker has the same name after a restart.
        let nonce = if cloud.scenario.mode == Mode::Celery { 0 } else { cloud.rng.u32(..) };
        let id = format!("{}/{}:{nonce}", machine.pool, machine.id);
        cloud.fleet(&machine.pool).processes.retain(|process| process.id != id);
        let slots = cloud.scenario.config.pools[&machine.pool].slots.0 as u32;
        let said = Activity { slots, ..Activity::default() };
        Self {
            id,
            machine,
            started: Instant::now(),
            intake,
            signals: VecDeque::new(),
            pretends: false,
            said,
            said_at: Instant::now(),
        }
    }

    fn is_in_touch(&self, cloud: &mut Cloud) -> bool {
        let instance = self.machine.instance(cloud);
        instance.is_some_and(|it| it.started == Some(self.started) && it.has_program() && !it.is_cut_off())
    }

    fn is_alive(&self, cloud: &mut Cloud) -> bool {
        self.machine.instance(cloud).is_some_and(|it| it.started == Some(self.started) && it.has_program())
    }

    fn speak(&mut self, cloud: &mut Cloud) {
        let mode = cloud.scenario.mode;
        let Some(instance) = self.machine.instance(cloud) else { return };
        let is_reserved = |started: &Instant| mode == Mode::Celery && started.elapsed() < RESERVED_FOR;
        self.said.reserved = instance.jobs.iter().map(|job| job.started).filter(is_reserved).count() as u32;
        self.said.running = instance.jobs.len() as u32 - self.said.reserved;
        self.said.is_stopped = !self.intake.is_open() || self.pretends;
        self.said.finished = (mode != Mode::Sidekiq).then(|| self.intake.finished());
        self.said_at = Instant::now();
    }

    /// Its record goes with it. Most machines start it again.
    fn exit(&self, cloud: &mut Cloud) {
        let has_no_supervisor = cloud.scenario.platform == Platform::Group
            && !cloud.scenario.hosts_differ
            && cloud.fault("process that nothing restarts", 0.3);
        let restarts_at = Instant::now() + cloud.between(1.0, 20.0);
        cloud.count("process exited at our word");
        let Some(instance) = self.machine.instance(cloud) else { return };
        let was_busy = !instance.jobs.is_empty();
        if has_no_supervisor {
            instance.stop_for_good()
        } else {
            instance.crash(restarts_at)
        }
        if was_busy {
            cloud.violation(Promise::BusyWorker, format!("we told a busy process to exit, {}", self.id));
        }
    }

    /// Returns whether it still has a record.
    fn turn(&mut self, cloud: &mut Cloud, is_beat: bool) -> bool {
        let mode = cloud.scenario.mode;
        if !self.is_in_touch(cloud) {
            return self.is_alive(cloud) || self.said_at.elapsed() < RECORD_LASTS;
        }
        if is_beat || mode != Mode::Sidekiq {
            self.speak(cloud);
        }
        let signal = if is_beat { self.signals.pop_front() } else { None };
        if signal == Some(Signal::Stop) {
            self.intake.set_open(false);
        }
        let exits =
            signal == Some(Signal::Resume) || (mode == Mode::Rq && !self.intake.is_open() && self.said.running == 0);
        if exits {
            self.exit(cloud);
        }
        !exits
    }

    fn record(&self, cloud: &mut Cloud) -> Option<engine::Process> {
        let mode = cloud.scenario.mode;
        let is_heard = if mode == Mode::Sidekiq { self.said_at.elapsed() < HEARD_FOR } else { self.is_in_touch(cloud) };
        if mode == Mode::Sidekiq && self.said_at.elapsed() >= RECORD_LASTS {
            return None;
        }
        let has_queue = mode != Mode::Celery || (is_heard && !self.said.is_stopped);
        Some(engine::Process {
            id: self.id.clone(),
            host: format!("{}{}", self.machine.id, if cloud.scenario.hosts_differ { "-x" } else { ".internal" }),
            pid: Some(1),
            queues: Vec::from_iter(has_queue.then(|| self.machine.pool.clone())),
            activity: is_heard.then(|| self.said.clone()),
        })
    }
}

/// Lets the pool's processes move on. Sidekiq's speak only at a beat.
pub fn turn(cloud: &mut Cloud, pool: &str, is_beat: bool) {
    let mut processes = std::mem::take(&mut cloud.fleet(pool).processes);
    processes.retain_mut(|process| process.turn(cloud, is_beat));
    cloud.fleet(pool).processes = processes;
}

/// Each pool has a broker of its own, and one queue of the pool's name.
pub struct RemoteFramework {
    pub world: World,
    pub queue: String,
}

impl RemoteFramework {
    async fn signal(&self, process: &engine::Process, signal: Signal) -> Result<(), Failure> {
        let pool = self.queue.clone();
        let id = process.id.clone();
        let send = self.world.call(move |cloud| {
            let mut processes = std::mem::take(&mut cloud.fleet(&pool).processes);
            for process in processes.iter_mut().filter(|process| process.id == id) {
                cloud.say(|| format!("{id} is told to {}", if signal == Signal::Stop { "stop" } else { "resume" }));
                cloud.count(if signal == Signal::Stop { "process told to stop" } else { "process told to resume" });
                let is_in_touch = process.is_in_touch(cloud);
                match cloud.scenario.mode {
                    _ if process.machine.world.handshake == Handshake::Off => process.pretends = signal == Signal::Stop,
                    Mode::Sidekiq => process.signals = [signal].into(),
                    Mode::Rq if signal == Signal::Resume => {}
                    _ if is_in_touch => process.intake.set_open(signal == Signal::Resume),
                    _ => {}
                }
            }
            cloud.fleet(&pool).processes = processes;
            Ok(())
        });
        send.await
    }
}

#[async_trait]
impl Framework for RemoteFramework {
    fn kind(&self) -> WorkerMode {
        self.world.scenario.config.pools.values().next().expect("there is a pool").workers
    }

    async fn roster(&self, _: &[&str]) -> Result<Roster, Failure> {
        let pool = self.queue.clone();
        let read = self.world.call(move |cloud| {
            // The rival's queues are not among the cloud's.
            let Some(queue) = cloud.queues.get(&pool) else { return Ok(Roster::default()) };
            let finished = queue.counts(false).finished.filter(|_| cloud.scenario.mode == Mode::Sidekiq);
            turn(cloud, &pool, false);
            let processes = std::mem::take(&mut cloud.fleet(&pool).processes);
            let records = processes.iter().filter_map(|process| process.record(cloud)).collect();
            cloud.fleet(&pool).processes = processes;
            Ok(Roster { processes: records, finished })
        });
        read.await
    }

    async fn stop(&self, process: &engine::Process) -> Result<(), Failure> {
        self.signal(process, Signal::Stop).await
    }

    async fn resume(&self, process: &engine::Process, _: &[String]) -> Result<(), Failure> {
        self.signal(process, Signal::Resume).await
    }
}
