//! The scaler: follows the configuration, ticks every pool for the rest of its minute, and publishes how that went.

use std::time::Duration;

use futures::future::{join, join_all};
use headcount_core::{Failure, FailureKind};
use headcount_engine::{Clock, Engine, Group, PoolReport, printable};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::in_force::InForce;
use crate::metrics::Batch;
use crate::stack::POOLS_AT_ONCE;
use crate::{Invocation, Stack};

/// No further tick begins this close to the deadline.
const LAST_TICK_BEFORE_END: Duration = Duration::from_secs(7);
/// No action begins this close to it, which leaves a tick the time to record its decision and give up its lease.
const LAST_CALL_BEFORE_END: Duration = Duration::from_secs(5);
const TIME_TO_PUBLISH: Duration = Duration::from_secs(3);
const HANDSHAKE_INTERVAL: Duration = Duration::from_secs(2);
/// A pool that has become a dry run ticks while its fleet is handed back, and the two share a lease.
const HAND_BACK_TRIES: u32 = 4;
const BETWEEN_TRIES: Duration = Duration::from_millis(1300);
/// The most that trying an edited file may delay the pools.
const TIME_FOR_AN_EDIT: Duration = Duration::from_secs(20);
/// How long a reading of the configuration in force is good for.
pub(crate) const CONFIG_FRESH_FOR: Duration = Duration::from_secs(1);

/// One run, for the schedule or for an alarm. A pool that fails shows in its heartbeat and its log line.
pub async fn run(stack: &Stack, Invocation { event, deadline }: Invocation) -> Result<(), Failure> {
    let began = Instant::now();
    let mut in_force = InForce::read(stack).await?;
    let followed = timeout(TIME_FOR_AN_EDIT, follow_file(stack, &mut in_force)).await;
    let followed =
        followed.unwrap_or_else(|_| Err(Failure::uncertain("the edited file's pools did not answer in time")));
    let end = deadline - TIME_TO_PUBLISH;
    let Some(toml) = in_force.toml.clone() else {
        // The stack's deletion may have given up waiting for a long job, whose worker must still be held.
        return timeout_at(end, hand_back(stack, in_force)).await.unwrap_or(Ok(()));
    };

    let engine = stack.engine(&toml).await?;
    // An alarm's wake-up comes between two scheduled runs, so it does not loop.
    let last_tick = if event["source"] == "aws.cloudwatch" { began } else { deadline - LAST_TICK_BEFORE_END };
    let run = Run {
        stack,
        engine: &engine,
        toml: &toml,
        began,
        last_tick,
        last_call: deadline - LAST_CALL_BEFORE_END,
        end,
        turns: Semaphore::new(POOLS_AT_ONCE),
        confirmed: Mutex::new((Instant::now(), true)),
    };
    let ticks = join_all(engine.groups().iter().map(|group| run.tick_until_the_end(group)));
    let (ticks, handed_back) = join(ticks, timeout_at(end, hand_back(stack, in_force.clone()))).await;

    let mut batch = Batch::new(stack.clock.now());
    for (group, reports) in engine.groups().iter().zip(&ticks) {
        for connected in &group.pools {
            let own: Vec<&PoolReport> = reports.iter().filter(|report| report.pool == connected.pool.name).collect();
            batch.add_ticks(&connected.pool, &own, stack.has_dashboard);
        }
    }
    let mut broken = false;
    for failure in [followed.err(), handed_back.ok().and_then(Result::err)].into_iter().flatten() {
        tracing::error!("{}", printable(&failure.message));
        broken |= failure.kind != FailureKind::Throttled;
    }
    if in_force.file().is_some() {
        batch.add(None, "ConfigError", f64::from(broken));
        batch.roll_up("Heartbeat", f64::min);
        batch.roll_up("AtMax", f64::max);
        batch.roll_up("StuckSurplus", f64::max);
        batch.roll_up("WorkersNotWorking", f64::max);
    }
    batch.send(stack).await
}

async fn follow_file(stack: &Stack, in_force: &mut InForce) -> Result<(), Failure> {
    let Some(file) = in_force.file().cloned() else { return Ok(()) };
    let followed = async { in_force.replace(stack, Some(file.read(stack).await?), Some(file)).await }.await;
    followed.map_err(|failure| Failure::new(failure.kind, format!("the last good configuration stays: {failure}")))
}

/// Waiting for a job is no failure: the next run looks again.
async fn hand_back(stack: &Stack, mut in_force: InForce) -> Result<(), Failure> {
    let mut tries = 1..;
    loop {
        match in_force.hand_back(stack).await {
            Err(waiting) if waiting.kind == FailureKind::NotYet => {
                tracing::warn!("{}", printable(&waiting.message));
                return Ok(());
            }
            Err(busy) if busy.kind == FailureKind::Throttled && tries.next() < Some(HAND_BACK_TRIES) => {
                sleep(BETWEEN_TRIES).await;
                in_force = InForce::read(stack).await?;
            }
            ended => return ended,
        }
    }
}

struct Run<'a> {
    stack: &'a Stack,
    engine: &'a Engine,
    toml: &'a str,
    began: Instant,
    last_tick: Instant,
    last_call: Instant,
    end: Instant,
    turns: Semaphore,
    /// When `toml` was last looked for in the table, and whether it was still there.
    confirmed: Mutex<(Instant, bool)>,
}

impl Run<'_> {
    /// Each group keeps its own pace, so that a slow pool delays no other and only a draining one is hurried.
    async fn tick_until_the_end(&self, group: &Group) -> Vec<PoolReport> {
        let interval = group.pools[0].pool.interval;
        let mut all = Vec::new();
        while let Some(reports) = self.tick_in_time(group).await {
            let hurried = reports.iter().any(PoolReport::is_handshaking);
            all.extend(reports);
            let pace = if hurried { interval.min(HANDSHAKE_INTERVAL) } else { interval };
            // Whole paces from one start, so that the pools' reads fall together and are batched.
            let next = self.began + pace * (self.began.elapsed().div_duration_f64(pace) as u32 + 1);
            if next > self.last_tick {
                break;
            }
            sleep_until(next).await;
        }
        all
    }

    async fn tick_in_time(&self, group: &Group) -> Option<Vec<PoolReport>> {
        timeout_at(self.end, self.tick(group)).await.unwrap_or_else(|_| {
            for connected in &group.pools {
                let pool = &connected.pool.name;
                tracing::error!(pool, "{pool}: the run ended while its tick was waiting for an answer");
            }
            None
        })
    }

    /// `None` once a deploy has replaced the configuration.
    async fn tick(&self, group: &Group) -> Option<Vec<PoolReport>> {
        let _turn = self.turns.acquire().await;
        if self.is_still_in_force().await {
            Some(self.engine.tick_group_until(group, self.last_call).await)
        } else {
            None
        }
    }

    async fn is_still_in_force(&self) -> bool {
        let mut confirmed = self.confirmed.lock().await;
        if confirmed.1 && confirmed.0.elapsed() > CONFIG_FRESH_FOR {
            let now = InForce::read(self.stack).await;
            *confirmed = (Instant::now(), now.is_ok_and(|now| now.toml.as_deref() == Some(self.toml)));
        }
        confirmed.1
    }
}
