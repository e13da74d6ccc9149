//! Models of other autoscalers at their default settings, written from their documentation and source.
//!
//! Each is kinder than the original: it never ends a busy worker, and under hourly billing it keeps an idle one to the
//! 55th minute. Where a peer has no default for its main setting, the model uses the one that its guide suggests.

use std::collections::VecDeque;

use headcount_core::spec::{Pool, PoolSettings, WorkerMode};
use headcount_core::{Action, Billing, WorkerState};

use crate::clock::{HOUR, MINUTE, Nanos, SECOND, from_duration};
use crate::world::{self, Scaler, World};
use crate::{ReplayError, Run, Setup, Trace};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Peer {
    /// EC2 target tracking on waiting jobs per instance, set to the allowed wait over the mean job time.
    TargetTracking { wait_s: f64 },
    /// KEDA's SQS scaler and the HPA: five jobs for each slot.
    Keda,
    /// KEDA with its target lowered to one job for each slot, as its users do for long jobs.
    KedaOneEach,
    /// Buildkite's scaler: a slot for each job, and agents that leave after ten idle minutes.
    Buildkite,
}

impl Peer {
    pub fn all(wait_s: f64) -> [Self; 4] {
        [Self::TargetTracking { wait_s }, Self::Keda, Self::KedaOneEach, Self::Buildkite]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::TargetTracking { .. } => "AWS target tracking (model)",
            Self::Keda => "KEDA (model)",
            Self::KedaOneEach => "KEDA, queueLength 1 (model)",
            Self::Buildkite => "Buildkite scaler (model)",
        }
    }

    /// Replays the trace within the pool's min, max and slots. Peers know nothing of its rule or profiles.
    pub fn replay(self, trace: &Trace, pool: &Pool, setup: &Setup) -> Result<Run, ReplayError> {
        // Not checked again: what only agents can enforce is just what a peer ignores.
        let pool = PoolSettings { workers: WorkerMode::Unknown, ..PoolSettings::clone(pool) };
        let slots = pool.slots.as_f64();
        let policy = match self {
            Self::TargetTracking { wait_s } => {
                let target = (wait_s / trace.mean_duration_s().max(1e-3)) * slots;
                Policy::Tracking(Tracking { target, high: 0, low: 0 })
            }
            Self::Keda => Policy::Keda(Keda::new(5.0 * slots)),
            Self::KedaOneEach => Policy::Keda(Keda::new(slots)),
            Self::Buildkite => Policy::Buildkite { slots, grew: None },
        };
        let world = World::new(trace, &pool, setup, trace.start())?;
        let mut runs = world::run(vec![world], &mut Model { policy, wanted: 0, pool: &pool, setup })?;
        Ok(runs.remove(0))
    }
}

/// What a peer reads.
#[derive(Clone, Copy)]
struct Seen {
    now: Nanos,
    waiting: f64,
    jobs: f64,
    /// Booting and up.
    size: u32,
    up: u32,
    /// What it last asked for.
    wanted: u32,
}

enum Policy {
    Tracking(Tracking),
    Keda(Keda),
    Buildkite { slots: f64, grew: Option<Nanos> },
}

struct Model<'a> {
    policy: Policy,
    wanted: u32,
    pool: &'a PoolSettings,
    setup: &'a Setup,
}

impl Scaler for Model<'_> {
    fn interval(&self) -> Nanos {
        match self.policy {
            Policy::Tracking(_) => MINUTE,
            Policy::Keda(_) => 15 * SECOND,
            Policy::Buildkite { .. } => 10 * SECOND,
        }
    }

    fn tick(&mut self, worlds: &mut [World]) {
        let world = &mut worlds[0];
        let seen = self.read(world);
        let (grow_to, keep, idle_for) = match &mut self.policy {
            Policy::Tracking(tracking) => (tracking.want(seen), None, 0),
            Policy::Keda(keda) => (keda.want(seen), None, 0),
            Policy::Buildkite { slots, grew } => {
                let need = workers(seen.jobs, *slots);
                let grows = need > seen.size && grew.is_none_or(|at| seen.now - at >= 5 * MINUTE);
                *grew = if grows { Some(seen.now) } else { *grew };
                (if grows { need } else { seen.size }, Some(0), 10 * MINUTE)
            }
        };
        self.wanted = grow_to.clamp(self.pool.min.0, self.pool.max.0);
        world.act(vec![Action::Resize { from: seen.size, to: self.wanted.max(seen.size), if_quiet: false }]);

        let surplus = seen.size.saturating_sub(keep.unwrap_or(self.wanted).max(self.pool.min.0));
        let last_minutes = 55 * MINUTE..HOUR.saturating_sub(from_duration(self.setup.shutdown)).max(56 * MINUTE);
        let is_due = |age| self.setup.billing == Billing::PerSecond || last_minutes.contains(&(age % HOUR));
        let due = world.idle_workers().filter(|&(_, idle, age)| idle >= idle_for && is_due(age));
        let due: Vec<u32> = due.map(|(instance, ..)| instance).take(surplus as usize).collect();
        due.into_iter().for_each(|instance| world.retire(instance));
    }

    fn explain(&self, _pool: usize) -> String {
        format!("the model wants {} workers", self.wanted)
    }
}

impl Model<'_> {
    fn read(&self, world: &mut World) -> Seen {
        let (now, observation) = (world.now(), world.observe());
        let queues = || observation.queues.iter().flatten();
        let waiting = queues().map(|queue| queue.waiting).sum::<u64>() as f64;
        let running = queues().filter_map(|queue| queue.running).sum::<u64>() as f64;
        let workers = observation.fleet.as_ref().map_or(&[][..], |fleet| &fleet.workers);
        let up = workers.iter().filter(|worker| worker.state == WorkerState::InService).count() as u32;
        Seen { now, waiting, jobs: waiting + running, size: workers.len() as u32, up, wanted: self.wanted }
    }
}

fn workers(jobs: f64, each: f64) -> u32 {
    (jobs / each).ceil() as u32
}

/// Its alarms need three minutes over the target to grow, and fifteen well under it to shrink.
struct Tracking {
    target: f64,
    high: u32,
    low: u32,
}

impl Tracking {
    fn want(&mut self, seen: Seen) -> u32 {
        let each = seen.waiting / f64::from(seen.up.max(1));
        self.high = if each > self.target { self.high + 1 } else { 0 };
        self.low = if each < 0.8 * self.target { self.low + 1 } else { 0 };
        let proportional = workers(seen.waiting, self.target).min(workers(seen.waiting, 1.0));
        // The real metric is undefined for an empty group, which would never start.
        if self.high >= 3 || seen.wanted == 0 {
            seen.wanted.max(proportional)
        } else if self.low >= 15 && seen.up == seen.size {
            self.low = 0;
            seen.wanted.min(proportional)
        } else {
            seen.wanted
        }
    }
}

/// A 10% dead band, growth by at most double or four, and shrinking to the highest need of the last five minutes.
struct Keda {
    target: f64,
    needs: VecDeque<(Nanos, u32)>,
}

impl Keda {
    fn new(target: f64) -> Self {
        Self { target, needs: VecDeque::new() }
    }

    fn want(&mut self, seen: Seen) -> u32 {
        let replicas = seen.wanted;
        let in_band = (seen.jobs / (self.target * f64::from(replicas)) - 1.0).abs() <= 0.1;
        let need = if in_band { replicas } else { workers(seen.jobs, self.target) };
        self.needs.retain(|&(at, _)| seen.now - at <= 5 * MINUTE);
        self.needs.push_back((seen.now, need));
        match replicas {
            0 => need.min(1),
            _ if need > replicas => need.min(replicas + replicas.max(4)),
            _ => self.needs.iter().map(|&(_, need)| need).fold(0, u32::max).min(replicas),
        }
    }
}
