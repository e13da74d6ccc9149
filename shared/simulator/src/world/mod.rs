//! Queues and a fleet in virtual time. A scaler sees them only through an `Observation`, so never the future.

mod fleet;
mod kind;
mod queue;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;
use std::time::Duration;

use fleet::Fleet;
use headcount_core::redact::quoted;
use headcount_core::spec::{PoolSettings, WorkerMode};
use headcount_core::{Action, Billing, Failure, Observation, QueueReading};
use headcount_protocol::Tally;
use jiff::{SignedDuration, Timestamp};
pub use kind::Agent;
use queue::Queue;

use crate::clock::{DAY, NEVER, Nanos, from_duration, from_seconds, seconds};
use crate::{JobRecord, Run, Trace};

/// A profile may stay closed for nearly a week.
const GIVE_UP_AFTER: Nanos = 8 * DAY;
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);
/// Keeps every instant well within [`Nanos`], however far behind the fleet falls.
const LONGEST_RUN: Nanos = 3 * crate::MAX_DAYS as Nanos * DAY;

/// How the simulated workers and queues behave.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Setup {
    pub billing: Billing,
    /// From a launch to the worker's first job.
    pub boot: Duration,
    /// From a release to the end of billing.
    pub shutdown: Duration,
    /// How old the queues' counts are when they are read.
    pub counts_late: Duration,
    pub agent: Agent,
}

impl Default for Setup {
    fn default() -> Self {
        let [boot, shutdown] = [90, 10].map(Duration::from_secs);
        Self { billing: Billing::PerSecond, boot, shutdown, counts_late: Duration::ZERO, agent: Agent::Run }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReplayError {
    #[error("the trace names the queue {name}, but the pool's queues are {known}; change one to match")]
    UnknownQueue { name: String, known: String },
    #[error("the {0} is longer than a day; give a shorter one")]
    TooSlow(&'static str),
    #[error("{left} jobs would never finish, or not for years; the last decision was: {why}")]
    Stuck { left: usize, why: String },
}

pub(crate) trait Scaler {
    fn interval(&self) -> Nanos;
    /// One tick of all the pools, each in its own world.
    fn tick(&mut self, worlds: &mut [World]);
    /// Why the last tick did what it did with this pool.
    fn explain(&self, pool: usize) -> String;
}

/// Runs the worlds side by side until the last job of the last one ends. They meet only at the scaler's ticks.
pub(crate) fn run(mut worlds: Vec<World>, scaler: &mut dyn Scaler) -> Result<Vec<Run>, ReplayError> {
    let interval = scaler.interval();
    loop {
        for world in &mut worlds {
            while world.jobs_left() > 0 && world.step(interval) {}
        }
        if worlds.iter().all(|world| world.jobs_left() == 0) {
            return Ok(worlds.into_iter().map(World::close).collect());
        }
        for (pool, world) in worlds.iter_mut().enumerate() {
            // A pool that has run out of jobs still has workers to give up.
            while world.step(interval) {}
            if world.is_stuck() {
                return Err(ReplayError::Stuck { left: world.jobs_left(), why: scaler.explain(pool) });
            }
            world.read_queues_and_agents();
        }
        scaler.tick(&mut worlds);
        for world in &mut worlds {
            world.take_back_reading();
            world.next_tick += interval;
            world.start_jobs();
        }
    }
}

pub(crate) struct World<'a> {
    trace: &'a Trace,
    pool: &'a PoolSettings,
    setup: &'a Setup,
    /// The instant at which `now` is zero.
    start: Timestamp,
    now: Nanos,
    next_tick: Nanos,
    /// The next tick whose counts have yet to be taken, and how long before it they are.
    next_counted_tick: Nanos,
    counts_late: Nanos,
    /// When a job last arrived or ended.
    progressed: Nanos,
    arrivals: Peekable<std::vec::IntoIter<u32>>,
    queues: Vec<Queue>,
    /// For each of the trace's queues, its position in the pool's.
    routes: Vec<usize>,
    fleet: Fleet<'a>,
    /// Between ticks the fleet's reading is in `fleet`, which keeps it up to date.
    observation: Observation,
    /// The end, the job and its instance.
    running: BinaryHeap<Reverse<(Nanos, u32, u32)>>,
    records: Vec<JobRecord>,
    done: usize,
    cut_off: u64,
}

impl<'a> World<'a> {
    pub fn new(
        trace: &'a Trace,
        pool: &'a PoolSettings,
        setup: &'a Setup,
        start: Timestamp,
    ) -> Result<Self, ReplayError> {
        let delays = [("boot time", setup.boot), ("shutdown", setup.shutdown), ("counts' delay", setup.counts_late)];
        if let Some((name, _)) = delays.into_iter().find(|(_, delay)| *delay > LONGEST_DELAY) {
            return Err(ReplayError::TooSlow(name));
        }
        let lane_of = |queue| pool.lanes.iter().position(|lane| lane.queues.contains(&queue)).unwrap_or(0);
        let mut observation =
            Observation::new(vec![Ok(QueueReading::default()); pool.queues.len()], Err(Failure::missing("")));
        observation.work = pool.has_reports().then(|| Ok(Tally::default()));
        Ok(Self {
            trace,
            pool,
            setup,
            start,
            now: 0,
            next_tick: 0,
            next_counted_tick: 0,
            counts_late: from_duration(setup.counts_late),
            progressed: 0,
            arrivals: trace.in_order_of_arrival().into_iter().peekable(),
            queues: (0..pool.queues.len()).map(|queue| Queue::new(lane_of(queue))).collect(),
            routes: routes(trace, pool)?,
            fleet: Fleet::new(pool, setup, start),
            observation,
            running: BinaryHeap::new(),
            records: vec![JobRecord::default(); trace.jobs().len()],
            done: 0,
            cut_off: 0,
        })
    }

    /// Makes the next thing happen, unless that is the scaler's tick. At one instant jobs end, workers come up, the scaler
    /// decides, and then jobs arrive.
    fn step(&mut self, interval: Nanos) -> bool {
        let end = self.running.peek().map_or(NEVER, |Reverse((end, ..))| *end);
        let arrival = self.arrivals.peek().copied().map_or(NEVER, |job| self.arrival(job));
        let up = self.fleet.next_up();
        let count = self.next_counted_tick.saturating_sub(self.counts_late);
        let kill = self.fleet.next_kill();
        self.now = end.min(kill).min(up).min(count).min(self.next_tick).min(arrival);
        if self.now == end {
            self.end_next_job();
            self.progressed = self.now;
        } else if self.now == kill {
            if let Some((instance, jobs)) = self.fleet.kill_next() {
                self.deliver_again(instance, jobs);
            }
        } else if self.now == up {
            self.fleet.bring_up_next();
        } else if self.now == count {
            self.queues.iter_mut().for_each(Queue::take_counts);
            self.next_counted_tick += interval;
        } else if self.now == self.next_tick {
            return false;
        } else if let Some(job) = self.arrivals.next() {
            let now = self.now;
            self.queue_of(job).send(job, now);
            self.progressed = now;
        }
        self.start_jobs();
        true
    }

    fn jobs_left(&self) -> usize {
        self.records.len() - self.done
    }

    fn is_stuck(&mut self) -> bool {
        let is_still = self.running.is_empty() && self.arrivals.peek().is_none();
        self.jobs_left() > 0 && ((is_still && self.now - self.progressed > GIVE_UP_AFTER) || self.now > LONGEST_RUN)
    }

    fn read_queues_and_agents(&mut self) {
        for (queue, reading) in self.queues.iter_mut().zip(self.observation.queues.iter_mut().flatten()) {
            queue.read(reading, self.now, self.start);
        }
        self.fleet.report(self.now);
        self.observation.framework.finished = self.pool.workers.is_framework().then_some(self.done as u64);
    }

    fn close(self) -> Run {
        let Self { records: jobs, cut_off, pool, setup, .. } = self;
        Run { jobs, instances: self.fleet.close(self.now), billing: setup.billing, slots: pool.slots.0 as u32, cut_off }
    }

    fn end_next_job(&mut self) {
        let Some(Reverse((_, job, instance))) = self.running.pop() else { return };
        let (now, ran) = (self.now, Duration::from_nanos(self.duration(job)));
        let queue = self.queue_of(job);
        queue.delete(now);
        let lane = queue.lane;
        self.fleet.end_job(instance, job, lane, ran, now);
        if let Some(work) = self.tally() {
            work.end(ran, true);
        }
        self.done += 1;
        if self.pool.workers == WorkerMode::SelfProtecting {
            self.fleet.end_if_unwanted(instance, now);
        }
    }

    /// The oldest job that a worker may take goes to a random such worker, until there is none.
    fn start_jobs(&mut self) {
        while let Some(queue) = self.oldest_queue(|lane| self.fleet.has_room(lane)) {
            let Some(instance) = self.fleet.pick(self.queues[queue].lane, self.now) else { continue };
            // A lane's share of a worker comes before what other lanes may borrow.
            let queue = self.oldest_queue(|lane| self.fleet.owes(instance, lane, self.now)).unwrap_or(queue);
            let (lane, job) = (self.queues[queue].lane, self.queues[queue].receive());
            let (arrival, end) = (self.arrival(job), self.now + self.duration(job));
            let waited = Duration::from_nanos(self.now - arrival);
            self.fleet.start_job(instance, job, lane, waited, self.now);
            if let Some(work) = self.tally() {
                work.start(Some(waited));
            }
            let [arrival_s, start_s, end_s] = [arrival, self.now, end].map(seconds);
            self.records[job as usize] = JobRecord { arrival_s, start_s, end_s, instance };
            self.running.push(Reverse((end, job, instance)));
        }
    }

    /// The agents' totals, where they keep any.
    fn tally(&mut self) -> Option<&mut Tally> {
        self.observation.work.as_mut()?.as_mut().ok().filter(|_| self.fleet.kind.times_jobs)
    }

    fn oldest_queue(&self, is_open: impl Fn(usize) -> bool) -> Option<usize> {
        let heads =
            self.queues.iter().enumerate().filter_map(|(index, queue)| Some((index, queue.head()?, queue.lane)));
        let open = heads.filter(|&(_, _, lane)| is_open(lane));
        open.min_by_key(|&(_, job, _)| (self.arrival(job), job)).map(|(index, ..)| index)
    }

    fn arrival(&self, job: u32) -> Nanos {
        from_seconds(self.trace.jobs()[job as usize].arrival_s)
    }

    fn duration(&self, job: u32) -> Nanos {
        from_seconds(self.trace.jobs()[job as usize].duration_s)
    }

    fn queue_of(&mut self, job: u32) -> &mut Queue {
        &mut self.queues[self.trace.queue_of(job).map_or(0, |queue| self.routes[queue])]
    }
}

/// What a scaler may see and do.
impl World<'_> {
    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn timestamp(&self) -> Timestamp {
        timestamp(self.start, self.now)
    }

    pub fn jobs_done(&self) -> usize {
        self.done
    }

    pub fn observe(&mut self) -> &Observation {
        if self.observation.fleet.is_err() {
            self.observation.fleet = Ok(std::mem::take(&mut self.fleet.reading));
        }
        &self.observation
    }

    fn take_back_reading(&mut self) {
        if let Ok(reading) = std::mem::replace(&mut self.observation.fleet, Err(Failure::missing(""))) {
            self.fleet.reading = reading;
        }
    }

    pub fn act(&mut self, actions: Vec<Action>) {
        self.take_back_reading();
        for action in actions {
            match action {
                // A plan may tell a worker's agent something after it has released that worker.
                _ if action.worker().is_some_and(|worker| self.fleet.is_gone(fleet::instance(worker))) => {}
                Action::Resize { to, .. } => self.fleet.reading.desired = to,
                Action::Release { worker, shrink, .. } => {
                    self.fleet.reading.desired -= u32::from(shrink);
                    let instance = fleet::instance(&worker);
                    let jobs = self.fleet.release(instance, self.now);
                    self.deliver_again(instance, jobs);
                }
                Action::Drain { worker, swap } => self.fleet.set_drain(fleet::instance(&worker), swap.to, self.now),
                Action::Grant { worker, grant } => self.fleet.set_grant(fleet::instance(&worker), grant),
                // This fleet ends no worker by itself, so it has no protection and no hook.
                Action::Configure { .. }
                | Action::Protect { .. }
                | Action::ExtendLeave { .. }
                | Action::FinishLeave { .. } => {}
            }
        }
        self.fleet.reach_desired(self.now);
    }

    fn deliver_again(&mut self, instance: u32, jobs: Vec<u32>) {
        if !jobs.is_empty() {
            self.running.retain(|Reverse((.., on))| *on != instance);
        }
        for job in jobs.into_iter().rev() {
            self.queue_of(job).put_back(job);
            self.cut_off += 1;
        }
    }

    /// Each worker that is up and has no job, with how long it has had none, and its age.
    pub fn idle_workers(&self) -> impl Iterator<Item = (u32, Nanos, Nanos)> {
        self.fleet.idle_workers(self.now)
    }

    /// Ends an idle worker and lowers the desired size with it.
    pub fn retire(&mut self, instance: u32) {
        self.take_back_reading();
        self.fleet.reading.desired -= 1;
        self.fleet.end(instance, self.now);
    }
}

fn routes(trace: &Trace, pool: &PoolSettings) -> Result<Vec<usize>, ReplayError> {
    let names: Vec<&str> = pool.queues.iter().map(|queue| queue.name.as_str()).collect();
    let route = |name: &String| match names.iter().position(|known| known == name) {
        Some(queue) => Ok(queue),
        None if names.len() == 1 => Ok(0),
        None => Err(ReplayError::UnknownQueue { name: quoted(name), known: names.join(", ") }),
    };
    trace.queue_names().iter().map(route).collect()
}

fn timestamp(start: Timestamp, at: Nanos) -> Timestamp {
    start.checked_add(SignedDuration::from_nanos(at.cast_signed())).unwrap_or(Timestamp::MAX)
}
