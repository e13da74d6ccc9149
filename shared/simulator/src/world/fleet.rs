//! Workers and their agents. The reading that a scaler sees is changed in place as things happen.

use std::collections::VecDeque;
use std::time::Duration;

use headcount_core::spec::PoolSettings;
use headcount_core::{FleetReading, Victims, Worker, WorkerState};
use headcount_protocol::{Drain, Grant, LaneGrant, MAX_JOB_STARTS, Phase, Report};
use jiff::Timestamp;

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
}

pub(super) struct Fleet<'a> {
    pub reading: FleetReading,
    /// In step with the reading's workers.
    machines: Vec<Machine>,
    /// By instance: its position in both, while it lives.
    positions: Vec<Option<u32>>,
    instances: Vec<Instance>,
    booting: VecDeque<(Nanos, u32)>,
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
            reading: FleetReading { victims: Victims::Named, zones: ZONES, ..FleetReading::default() },
            machines: Vec::new(),
            positions: Vec::new(),
            instances: Vec::new(),
            booting: VecDeque::new(),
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
        while self.machines.len() < self.reading.desired as usize {
            self.launch(now);
        }
        if self.machines.len() > self.reading.desired as usize {
            let instances: Vec<u32> = self.machines.iter().map(|machine| machine.instance).collect();
            instances.into_iter().for_each(|instance| self.end_if_unwanted(instance, now));
        }
    }

    pub fn end_if_unwanted(&mut self, instance: u32, now: Nanos) {
        if self.machines.len() > self.reading.desired as usize && self.machines[self.position(instance)].jobs.is_empty()
        {
            self.end(instance, now);
        }
    }

    fn launch(&mut self, now: Nanos) {
        let (instance, up) = (self.instances.len() as u32, now + from_duration(self.setup.boot));
        self.instances.push(Instance { launched_s: seconds(now), gone_s: f64::NAN });
        self.positions.push(Some(self.machines.len() as u32));
        self.machines.push(Machine { instance, launched: now, idle_since: up, jobs: VecDeque::new() });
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
        if self.pool.has_agents() {
            let grant = worker.agent.grant.as_ref().map_or(0, |grant| grant.serial);
            worker.agent.report =
                Some(Report { at, ready_at: at, slots: self.pool.slots.0 as u32, grant, ..Report::default() });
        }
        self.settle(instance);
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
        self.instances[instance as usize].gone_s = seconds(now + from_duration(self.setup.shutdown));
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
    }

    pub fn set_drain(&mut self, instance: u32, drain: Option<Drain>) {
        self.worker(instance).agent.drain = drain;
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
            report.tally.start(Some(waited));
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
            report.tally.end(ran, true);
            report.in_use.get_mut(&self.pool.lanes[lane].name).into_iter().for_each(|in_use| *in_use -= 1);
        }
        self.settle(instance);
    }

    pub fn idle_workers(&self, now: Nanos) -> impl Iterator<Item = (u32, Nanos, Nanos)> {
        let idle = self.machines.iter().filter(move |machine| machine.jobs.is_empty() && machine.idle_since <= now);
        idle.map(move |machine| (machine.instance, now - machine.idle_since, now - machine.launched))
    }

    /// Does what the worker's agent would after any change: report, confirm a drain, and poll or stop polling.
    fn settle(&mut self, instance: u32) {
        let position = self.position(instance);
        let (jobs, record) = (&self.machines[position].jobs, &mut self.reading.workers[position].agent);
        if let Some(report) = &mut record.report {
            report.busy = Some(jobs.len() as u32);
            report.job_starts.clear();
            report.job_starts.extend(jobs.iter().take(MAX_JOB_STARTS).map(|&(_, started)| started));
            if let Some(drain) = record.drain.as_mut().filter(|_| jobs.is_empty()) {
                drain.phase = Phase::Confirmed;
            }
        }
        let worker = &self.reading.workers[position];
        let polls = worker.state == WorkerState::InService
            && worker.agent.drain.is_none()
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
