//! When each group of pools ticks, for the daemon and for the stack's scaler.
//!
//! Each group keeps its own pace, so that a slow pool delays no other and only a draining one is hurried. Ticks fall on
//! whole multiples of the interval, so that groups wake together and share their reads of a service.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use headcount_core::Failure;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{Connected, Engine, GROUPS_AT_ONCE, Group, PoolReport};

/// The interval while an agent's handshake is under way.
const HANDSHAKE_INTERVAL: Duration = Duration::from_secs(2);
/// A tick that takes longer than this is probably waiting for a dead server.
const SLOW_TICK: Duration = Duration::from_secs(2);
/// A timer may fire this long before the wall clock reaches the time that it was set for.
const TIMER_SKEW: Duration = Duration::from_millis(5);
/// No further tick begins this close to the deadline.
const LAST_TICK_BEFORE_END: Duration = Duration::from_secs(4);
/// No action begins this close to it, which leaves a tick the time to record its decision and give up its lease.
const LAST_ACTION_BEFORE_END: Duration = Duration::from_secs(2);

pub struct Scheduler {
    engine: Arc<Engine>,
    deadline: Option<Deadline>,
    stop: CancellationToken,
    /// One for each tick in progress.
    permits: Semaphore,
}

/// The time that a run has, such as one invocation of a Lambda function.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    /// Intervals are counted from here.
    pub began: Instant,
    /// A tick that is still in progress then is dropped.
    pub end: Instant,
    /// Each group ticks only once, however much time is left.
    pub once: bool,
}

/// The program that the ticks are for.
#[async_trait]
pub trait TickHooks: Sync {
    /// Asked just before each tick. `false` ends the group's schedule.
    async fn may_tick(&self) -> bool {
        true
    }

    /// `reports` are in the order of the group's pools.
    async fn ticked(&self, group: &Group, reports: Vec<PoolReport>, took: Duration);
}

impl Scheduler {
    /// Ticks by the wall clock until `stop` is cancelled. Replicas thus wake together, and leave the tick to one.
    pub fn until_stopped(engine: Arc<Engine>, stop: CancellationToken) -> Self {
        Self { engine, deadline: None, stop, permits: Semaphore::new(GROUPS_AT_ONCE) }
    }

    pub fn until(engine: Arc<Engine>, deadline: Deadline) -> Self {
        Self { deadline: Some(deadline), ..Self::until_stopped(engine, CancellationToken::new()) }
    }

    /// Ticks one of the engine's groups now, and then at its interval. A stop lets the tick in progress finish.
    pub async fn run(&self, group: &Group, hooks: &dyn TickHooks) {
        while let Some(wait) = self.tick_before_deadline(group, hooks).await {
            self.stop.run_until_cancelled(sleep(wait)).await;
        }
    }

    /// Returns the wait until the next tick, if there is to be one.
    async fn tick_before_deadline(&self, group: &Group, hooks: &dyn TickHooks) -> Option<Duration> {
        let tick = self.tick_with_permit(group, hooks);
        let Some(deadline) = self.deadline else { return tick.await };
        let Ok(wait) = timeout_at(deadline.end, tick).await else {
            for Connected { pool, .. } in &group.pools {
                let pool = &pool.name;
                tracing::error!(pool, "{pool}: the run ended while its tick was waiting for an answer");
            }
            return None;
        };
        wait.filter(|&wait| !deadline.once && Instant::now() + wait + LAST_TICK_BEFORE_END <= deadline.end)
    }

    async fn tick_with_permit(&self, group: &Group, hooks: &dyn TickHooks) -> Option<Duration> {
        let permit = self.stop.run_until_cancelled(self.permits.acquire()).await?;
        // Boxed, so that a group that is waiting holds none of a tick's memory.
        let mut tick = Box::pin(self.tick(group, hooks));
        // A slow tick makes way for other groups, except under a deadline: a function has too little memory for that.
        if self.deadline.is_none() {
            match timeout(SLOW_TICK, &mut tick).await {
                Ok(wait) => return wait,
                Err(_) => drop(permit),
            }
        }
        tick.await
    }

    async fn tick(&self, group: &Group, hooks: &dyn TickHooks) -> Option<Duration> {
        if !hooks.may_tick().await {
            return None;
        }
        let started = Instant::now();
        let mut interval = group.pools[0].pool.interval;
        let tick = async {
            let reports = match self.deadline {
                Some(deadline) => self.engine.tick_group_until(group, deadline.end - LAST_ACTION_BEFORE_END).await,
                None => self.engine.tick_group(group).await,
            };
            if reports.iter().any(PoolReport::is_handshaking) {
                interval = interval.min(HANDSHAKE_INTERVAL);
            }
            hooks.ticked(group, reports, started.elapsed()).await;
        };
        // An embedding program's own back end may panic. That ends one tick, not the group's schedule.
        if AssertUnwindSafe(tick).catch_unwind().await.is_err() {
            let reports = group.pools.iter().map(report_panic).collect();
            hooks.ticked(group, reports, started.elapsed()).await;
        }
        Some(self.until_next_multiple(interval, started.elapsed()))
    }

    fn until_next_multiple(&self, interval: Duration, tick_took: Duration) -> Duration {
        let since_origin = match self.deadline {
            Some(deadline) => deadline.began.elapsed(),
            None => self.engine.clock().now().as_duration().unsigned_abs(),
        };
        let past_multiple = since_origin.as_nanos() % interval.as_nanos();
        let left = interval - Duration::from_nanos(past_multiple as u64);
        let timer_fired_early = tick_took + left < TIMER_SKEW;
        if timer_fired_early { left + interval } else { left }
    }
}

fn report_panic(connected: &Connected) -> PoolReport {
    let errors = vec![Failure::uncertain("a back end panicked")];
    let report = PoolReport { pool: connected.pool.name.clone(), decision: None, errors };
    tracing::error!(pool = report.pool, "{report}");
    report
}
