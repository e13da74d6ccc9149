//! Workers and their agents. The reading that a scaler sees is changed in place as things happen.

use std::collections::VecDeque;
use std::time::Duration;

use headcount_core::spec::{PoolSettings, WorkerMode};
use headcount_core::{FleetReading, Victims, Worker, WorkerState};
use headcount_protocol::{Drain, Grant, LaneGrant, MAX_JOB_STARTS, Phase, Report};
use jiff::Timestamp;

use super::kind::{Kind, RESTART};
use super::{Setup, timestamp};
use crate::Instance;
use crate::clock::{NEVER, Nanos, from_duration, seconds};

const ID_PREFIX: &str = "i-";
const ZONES: u32 = 3;

/// The instance number in a worker's id.
pub(super) fn instance(id: &str) -> u32 {
    id[ID_PREFIX.len()..].parse().expect("a plan names only workers that were observed")
}

/// What a scaler cannot see of a worker.
struct Machine {
    instance: u32,
    launched: Nanos,
    idle_since: Nanos,
    /// With their start times, oldest first.
    jobs: VecDeque<(u32, Timestamp)>,
    /// When a drain was last asked for or cancelled.
    told: Nanos,
    /// A drain has stopped its program, which takes no job until it has been restarted.
    is_stopped: bool,
    released: Option<Nanos>,
}

pub(super) struct Fleet<'a> {
    pub reading: FleetReading,
    /// In step with the reading's workers.
    machines: Vec<Machine>,
    /// By instance: its position in both, while it lives.
    positions: Vec<Option<u32>>,
    instances: Vec<Instance>,
    booting: VecDeque<(Nanos, u32)>,
    /// Released workers that are finishing their jobs, and when each one's grace period ends.
    finishing: usize,
    kills: VecDeque<(Nanos, u32)>,
    pub kind: Kind,
    /// By lane: the instances that would take one of its jobs.
    takers: Vec<Bag>,
    dice: fastrand::Rng,
    pool: &'a PoolSettings,
    grants: bool,
    setup: &'a Setup,
    start: Timestamp,
}

impl<'a> Fleet<'a> {
    pub fn new(pool: &'a PoolSettings, setup: &'a Setup, start: Timestamp) -> Self {
        Self {
            reading: FleetReading {
                victims: Victims::Named,
                zones: ZONES,
                grace_period: Some(Duration::MAX),
                ..FleetReading::default()
            },
            machines: Vec::new(),
            positions: Vec::new(),
            instances: Vec::new(),
            booting: VecDeque::new(),
            finishing: 0,
            kills: VecDeque::new(),
            kind: Kind::of(pool.workers, setup.agent),
            takers: pool.lanes.iter().map(|_| Bag::default()).collect(),
            dice: fastrand::Rng::with_seed(1),
            pool,
            grants: pool.grants_slots(),
            setup,
            start,
        }
    }

    /// Launches what is missing. Of any excess it ends those with no job, as a group does that protection holds back.
    pub fn reach_desired(&mut self, now: Nanos) {
        while self.size() < self.reading.desired as usize {
            self.launch(now);
        }
        if self.size() > self.reading.desired as usize {
            let instances: Vec<u32> = self.machines.iter().map(|machine| machine.instance).collect();
            instances.into_iter().for_each(|instance| self.end_if_unwanted(instance, now));
        }
    }

    fn size(&self) -> usize {
        self.machines.len() - self.finishing
    }

    pub fn end_if_unwanted(&mut self, instance: u32, now: Nanos) {
        if self.size() > self.reading.desired as usize && self.machines[self.position(instance)].jobs.is_empty() {
            self.end(instance, now);
        }
    }

    fn launch(&mut self, now: Nanos) {
        let (instance, up) = (self.instances.len() as u32, now + from_duration(self.setup.boot));
        self.instances.push(Instance { launched_s: seconds(now), gone_s: f64::NAN });
        self.positions.push(Some(self.machines.len() as u32));
        self.machines.push(Machine {
            instance,
            launched: now,
            idle_since: up,
            jobs: VecDeque::new(),
            told: now,
            is_stopped: false,
            released: None,
        });
        self.booting.push_back((up, instance));
        self.reading.workers.push(Worker {
            id: format!("{ID_PREFIX}{instance}").into(),
            state: WorkerState::Booting,
            launched: Some(timestamp(self.start, now)),
            billing: self.setup.billing,
            ..Worker::default()
        });
    }

    pub fn next_up(&self) -> Nanos {
        self.booting.front().map_or(NEVER, |&(up, _)| up)
    }

    pub fn bring_up_next(&mut self) {
        let Some((up, instance)) = self.booting.pop_front() else { return };
        let Some(position) = self.positions[instance as usize] else { return };
        let (worker, at) = (&mut self.reading.workers[position as usize], timestamp(self.start, up));
        worker.state = WorkerState::InService;
        if self.pool.has_reports() {
            let grant = worker.agent.grant.as_ref().map_or(0, |grant| grant.serial);
            worker.agent.report =
                Some(Report { at, ready_at: at, slots: self.pool.slots.0 as u32, grant, ..Report::default() });
        }
        self.settle(instance);
    }

    /// Returns the jobs that this cuts off.
    pub fn release(&mut self, instance: u32, now: Nanos) -> Vec<u32> {
        let position = self.position(instance);
        if self.pool.workers != WorkerMode::Graceful || self.machines[position].jobs.is_empty() {
            return self.end(instance, now);
        }
        self.machines[position].released = Some(now);
        self.reading.workers[position].state = WorkerState::Out;
        self.finishing += 1;
        self.kills.extend(self.pool.grace_period.map(|grace| (now.saturating_add(from_duration(grace)), instance)));
        self.settle(instance);
        Vec::new()
    }

    pub fn next_kill(&self) -> Nanos {
        self.kills.front().map_or(NEVER, |&(at, _)| at)
    }

    /// Returns the instance and the jobs that it has not finished, unless it has gone.
    pub fn kill_next(&mut self) -> Option<(u32, Vec<u32>)> {
        let (at, instance) = self.kills.pop_front().filter(|&(_, instance)| !self.is_gone(instance))?;
        Some((instance, self.end(instance, at)))
    }

    /// Returns the jobs that this cuts off.
    pub fn end(&mut self, instance: u32, now: Nanos) -> Vec<u32> {
        let position = self.position(instance);
        self.reading.workers.swap_remove(position);
        let machine = self.machines.swap_remove(position);
        if let Some(moved) = self.machines.get(position) {
            self.positions[moved.instance as usize] = Some(position as u32);
        }
        self.positions[instance as usize] = None;
        self.takers.iter_mut().for_each(|takers| takers.set(instance, false));
        self.finishing -= usize::from(machine.released.is_some());
        let gone = now.max(machine.released.unwrap_or(now) + from_duration(self.setup.shutdown));
        self.instances[instance as usize].gone_s = seconds(gone);
        machine.jobs.into_iter().map(|(job, _)| job).collect()
    }

    pub fn is_gone(&self, instance: u32) -> bool {
        self.positions[instance as usize].is_none()
    }

    /// Stops the billing of those that are left.
    pub fn close(mut self, now: Nanos) -> Vec<Instance> {
        self.machines.iter().for_each(|machine| self.instances[machine.instance as usize].gone_s = seconds(now));
        self.instances
    }

    /// Every agent reports just before each tick.
    pub fn report(&mut self, now: Nanos) {
        let at = timestamp(self.start, now);
        self.reading.workers.iter_mut().flat_map(|worker| &mut worker.agent.report).for_each(|report| report.at = at);
        if self.kind.restarts_if_busy {
            (0..self.machines.len()).for_each(|position| self.move_stop_on(position, now));
        }
    }

    /// Confirms a slow drain, or restarts the program once its drain has been cancelled.
    fn move_stop_on(&mut self, position: usize, now: Nanos) {
        let machine = &mut self.machines[position];
        if !machine.is_stopped || !machine.jobs.is_empty() {
            return;
        }
        match &mut self.reading.workers[position].agent.drain {
            Some(drain) if now >= machine.told + self.kind.confirms_after => drain.phase = Phase::Confirmed,
            None if now >= machine.told.max(machine.idle_since) + RESTART => machine.is_stopped = false,
            _ => return,
        }
        let instance = machine.instance;
        self.settle(instance);
    }

    pub fn set_drain(&mut self, instance: u32, drain: Option<Drain>, now: Nanos) {
        let before = std::mem::replace(&mut self.worker(instance).agent.drain, drain);
        let position = self.position(instance);
        let machine = &mut self.machines[position];
        if before.is_some() != drain.is_some() {
            machine.told = now;
        }
        let stops = if machine.jobs.is_empty() { self.kind.restarts_if_idle } else { self.kind.restarts_if_busy };
        machine.is_stopped |= stops && drain.is_some();
        self.settle(instance);
    }

    pub fn set_grant(&mut self, instance: u32, grant: Option<Grant>) {
        let record = &mut self.worker(instance).agent;
        if let Some(report) = &mut record.report {
            report.grant = grant.as_ref().map_or(0, |grant| grant.serial);
        }
        record.grant = grant;
        self.settle(instance);
    }

    pub fn has_room(&self, lane: usize) -> bool {
        !self.takers[lane].members.is_empty()
    }

    /// A random worker with room for the lane. `None` if the one drawn finds that its grant has run out.
    pub fn pick(&mut self, lane: usize, now: Nanos) -> Option<u32> {
        let members = &self.takers[lane].members;
        let instance = members[self.dice.u32(..members.len() as u32) as usize];
        let worker = &self.reading.workers[self.position(instance)];
        if self.grants && self.granted(worker, lane).is_some_and(|(grant, _)| self.has_run_out(grant, now)) {
            self.takers[lane].set(instance, false);
            return None;
        }
        Some(instance)
    }

    /// Whether the lane has less than its share of this worker.
    pub fn owes(&self, instance: u32, lane: usize, now: Nanos) -> bool {
        self.grants
            && self
                .granted(&self.reading.workers[self.position(instance)], lane)
                .is_some_and(|(grant, in_use)| in_use < grant.share && !self.has_run_out(grant, now))
    }

    pub fn start_job(&mut self, instance: u32, job: u32, lane: usize, waited: Duration, now: Nanos) {
        let position = self.position(instance);
        self.machines[position].jobs.push_back((job, timestamp(self.start, now)));
        if let Some(report) = &mut self.reading.workers[position].agent.report {
            if self.kind.times_jobs {
                report.tally.start(Some(waited));
            }
            if self.grants {
                *report.in_use.entry(self.pool.lanes[lane].name.clone()).or_default() += 1;
            }
        }
        self.settle(instance);
    }

    pub fn end_job(&mut self, instance: u32, job: u32, lane: usize, ran: Duration, now: Nanos) {
        let position = self.position(instance);
        let machine = &mut self.machines[position];
        machine.jobs.remove(machine.jobs.iter().position(|&(it, _)| it == job).expect("the job runs here"));
        machine.idle_since = now;
        if let Some(report) = &mut self.reading.workers[position].agent.report {
            if self.kind.times_jobs {
                report.tally.end(ran, true);
            }
            report.in_use.get_mut(&self.pool.lanes[lane].name).into_iter().for_each(|in_use| *in_use -= 1);
        }
        self.settle(instance);
        let machine = &self.machines[position];
        if machine.released.is_some() && machine.jobs.is_empty() {
            self.end(instance, now);
        }
    }

    pub fn idle_workers(&self, now: Nanos) -> impl Iterator<Item = (u32, Nanos, Nanos)> {
        let idle = self.machines.iter().filter(move |machine| machine.jobs.is_empty() && machine.idle_since <= now);
        idle.map(move |machine| (machine.instance, now - machine.idle_since, now - machine.launched))
    }

    /// Does what the worker's agent would after any change: report, confirm a drain, and poll or stop polling.
    fn settle(&mut self, instance: u32) {
        let position = self.position(instance);
        let Machine { jobs, is_stopped, .. } = &self.machines[position];
        let record = &mut self.reading.workers[position].agent;
        if let Some(report) = &mut record.report {
            let is_closed = jobs.is_empty() && record.drain.is_some();
            report.busy = (self.kind.shows_jobs || is_closed).then_some(jobs.len() as u32);
            report.stopping = *is_stopped && record.drain.is_none() && self.kind.shows_jobs;
            report.job_starts.clear();
            if self.kind.shows_jobs {
                report.job_starts.extend(jobs.iter().take(MAX_JOB_STARTS).map(|&(_, started)| started));
            }
            if let Some(drain) = record.drain.as_mut().filter(|_| is_closed && self.kind.confirms_after == 0) {
                drain.phase = Phase::Confirmed;
            }
        }
        let worker = &self.reading.workers[position];
        let polls = worker.state == WorkerState::InService
            && worker.agent.drain.is_none()
            && !is_stopped
            && jobs.len() < self.pool.slots.0 as usize;
        for lane in 0..self.takers.len() {
            let allowed =
                !self.grants || self.granted(worker, lane).is_some_and(|(grant, in_use)| in_use < grant.limit);
            self.takers[lane].set(instance, polls && allowed);
        }
    }

    /// The worker's grant for the lane, and the slots that the lane is using.
    fn granted<'w>(&self, worker: &'w Worker, lane: usize) -> Option<(&'w LaneGrant, u32)> {
        let name = &self.pool.lanes[lane].name;
        let grant = worker.agent.grant.as_ref()?.lanes.iter().find(|grant| grant.name == *name)?;
        Some((grant, worker.agent.report.as_ref()?.in_use.get(name).copied().unwrap_or(0)))
    }

    fn has_run_out(&self, grant: &LaneGrant, now: Nanos) -> bool {
        grant.until.is_some_and(|until| timestamp(self.start, now) >= until)
    }

    fn position(&self, instance: u32) -> usize {
        self.positions[instance as usize].expect("only a live instance is acted on") as usize
    }

    fn worker(&mut self, instance: u32) -> &mut Worker {
        let position = self.position(instance);
        &mut self.reading.workers[position]
    }
}

/// A set of instances from which a random one can be drawn in constant time.
#[derive(Default)]
struct Bag {
    members: Vec<u32>,
    /// By instance.
    places: Vec<Option<u32>>,
}

impl Bag {
    fn set(&mut self, instance: u32, is_member: bool) {
        let index = instance as usize;
        self.places.resize(self.places.len().max(index + 1), None);
        match (self.places[index], is_member) {
            (None, true) => {
                self.places[index] = Some(self.members.len() as u32);
                self.members.push(instance);
            }
            (Some(place), false) => {
                self.members.swap_remove(place as usize);
                if let Some(&moved) = self.members.get(place as usize) {
                    self.places[moved as usize] = Some(place);
                }
                self.places[index] = None;
            }
            _ => {}
        }
    }
}
