//! One look at a pool. It is also the shape of `status --json`.

use std::time::Duration;

use headcount_core::spec::{Pool, Release};
use headcount_core::time::{HOUR, apart, since};
use headcount_core::{
    Billing, Failure, Memory, Pause, QueueReading, Reason, Summary, Worker, WorkerId, WorkerState, decide_alone,
};
use headcount_engine::{Connected, Decision, Effect, Engine, Outcome, Peek};
use headcount_protocol::Report;
use headcount_runtime::inspect::{self, Trouble};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Serialize)]
pub struct PoolStatus {
    pub pool: String,
    pub at: Timestamp,
    pub fleet: String,
    pub rule: &'static str,
    pub dry_run: bool,
    pub pause: Option<Pause>,
    pub queues: Vec<QueueStatus>,
    pub workers: Vec<WorkerStatus>,
    /// The pool in numbers, as a tick would find it now.
    #[serde(rename = "now")]
    pub summary: Summary,
    /// What the last tick did and why or, if `ticking` is false, what one would do now.
    pub action: String,
    pub reason: String,
    pub last_tick: Option<Timestamp>,
    pub ticking: bool,
    /// The last tick could not read or change something.
    pub failing: bool,
    /// What this look could not read.
    pub errors: Vec<String>,
    /// Those of `errors` that no reason gives.
    #[serde(skip)]
    pub new_errors: Vec<String>,
    #[serde(skip)]
    pub troubles: Vec<Trouble>,
}

#[derive(Serialize)]
pub struct QueueStatus {
    pub name: String,
    pub waiting: Option<u64>,
    pub running: Option<u64>,
    pub delayed: Option<u64>,
}

#[derive(Serialize)]
pub struct WorkerStatus {
    pub id: WorkerId,
    pub state: State,
    /// From its agent or its framework.
    pub jobs: Option<u32>,
    /// Why it cannot work, by its fleet's or its agent's word.
    pub trouble: Option<String>,
    /// Where it is billed, or released, by the hour.
    pub paid_minutes_left: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Busy,
    Idle,
    /// Nothing says whether it has a job.
    InService,
    Booting,
    Draining,
    /// It has `trouble`.
    NotWorking,
    /// Its agent, or its framework, no longer says what it is doing.
    Silent,
    Leaving,
    Out,
}

impl State {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Idle => "idle",
            Self::InService => "in service",
            Self::Booting => "booting",
            Self::Draining => "draining",
            Self::NotWorking => "not working",
            Self::Silent => "silent",
            Self::Leaving => "leaving",
            Self::Out => "out of service",
        }
    }
}

/// Whether it is recent enough to show that something is ticking the pool.
pub fn is_fresh(decision: &Decision, pool: &Pool, now: Timestamp) -> bool {
    // Either way, as a time far ahead was written by a wrong clock.
    apart(decision.at, now) <= 2 * pool.interval + Duration::from_secs(30)
}

fn failure_in(reason: &Reason) -> Option<&Failure> {
    use Reason::*;
    match reason {
        QueueUnreadable { failure, .. } | FleetUnreadable { failure } | AgentsUnreadable { failure } => Some(failure),
        _ => None,
    }
}

impl PoolStatus {
    pub async fn take(engine: &Engine, connected: &Connected) -> Self {
        let pool = &connected.pool;
        let peek = engine.peek(connected).await;
        let now = engine.clock().now();
        let Peek { observation, stored, .. } = &peek;
        let queues = pool.queues.iter().zip(&observation.queues);
        let queues = queues.map(|(queue, reading)| QueueStatus::of(&queue.name, reading.as_ref().ok())).collect();

        let state = stored.clone().unwrap_or_default().state;
        let plan = decide_alone(pool, observation, state.memory, now);
        let last_tick = state.last.as_ref().map(|last| last.at);
        let last = state.last.filter(|last| is_fresh(last, pool, now));
        let ticking = last.is_some();
        let failing = last.as_ref().is_some_and(Decision::failed);
        let decision = last.unwrap_or_else(|| Decision {
            at: now,
            rule: pool.rule.kind().to_owned(),
            summary: Summary::default(),
            reasons: plan.reasons.clone(),
            outcomes: plan.actions().cloned().map(|action| Outcome { action, result: Effect::DryRun }).collect(),
        });
        let (mut errors, mut new_errors) = (Vec::new(), Vec::new());
        for (what, failure) in inspect::unreadable(pool, &peek) {
            let error = format!("{what} cannot be read: {failure}");
            if !decision.reasons.iter().any(|reason| failure_in(reason) == Some(failure)) {
                new_errors.push(error.clone());
            }
            errors.push(error);
        }
        let workers = observation.fleet.iter().flat_map(|fleet| &fleet.workers);
        // Where a framework cannot be asked, or its processes match no worker, a worker with no report may be at work.
        let has_reports = pool.has_agents() || matches!(observation.work, Some(Ok(_)));
        Self {
            pool: pool.name.clone(),
            at: now,
            fleet: pool.fleet.identity.clone(),
            rule: pool.rule.kind(),
            dry_run: pool.dry_run,
            pause: observation.pause.filter(|pause| pause.holds_at(now)),
            queues,
            workers: workers.map(|worker| WorkerStatus::of(worker, pool, has_reports, &plan.memory, now)).collect(),
            summary: plan.summary,
            action: decision.what(),
            reason: decision.why(),
            last_tick,
            ticking,
            failing,
            errors,
            new_errors,
            troubles: observation.fleet.iter().flat_map(|fleet| inspect::troubles(fleet, &plan.memory, now)).collect(),
        }
    }
}

impl QueueStatus {
    fn of(name: &str, reading: Option<&QueueReading>) -> Self {
        Self {
            name: name.to_owned(),
            waiting: reading.map(|reading| reading.waiting),
            running: reading.and_then(|reading| reading.running),
            delayed: reading.map(|reading| reading.delayed),
        }
    }
}

impl WorkerStatus {
    fn of(worker: &Worker, pool: &Pool, has_reports: bool, memory: &Memory, now: Timestamp) -> Self {
        let report = worker.agent.report.as_ref();
        let is_silent = memory.is_silent(worker, now);
        let trouble = Trouble::of(worker, memory, now).map(|trouble| trouble.cause);
        let state = match (worker.state, report) {
            (WorkerState::Out, _) => State::Out,
            (WorkerState::Leaving, _) => State::Leaving,
            _ if trouble.is_some() => State::NotWorking,
            _ if is_silent => State::Silent,
            _ if worker.agent.drain.is_some() || report.is_some_and(|report| report.stopping) => State::Draining,
            (_, Some(Report { busy: Some(0), .. })) => State::Idle,
            (_, Some(Report { busy: Some(_), .. })) => State::Busy,
            (WorkerState::Booting, None) => State::Booting,
            (_, None) if has_reports => State::Booting,
            _ => State::InService,
        };
        let by_the_hour = worker.billing == Billing::Hourly || pool.release == Release::Minute55;
        let launched = worker.launched.filter(|_| by_the_hour && worker.is_live());
        let left = launched.map(|launched| HOUR.as_secs() - since(launched, now).as_secs() % HOUR.as_secs());
        let jobs = report.and_then(|report| report.busy);
        Self { id: worker.id.clone(), state, jobs, trouble, paid_minutes_left: left.map(|seconds| seconds / 60) }
    }
}
