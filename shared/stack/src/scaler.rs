//! The scaler: follows the configuration, ticks every pool for the rest of its minute, and publishes how that went.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::future::{join, join_all};
use headcount_core::{Failure, FailureKind};
use headcount_engine::{Deadline, Group, PoolReport, Scheduler, TickHooks, async_trait, printable};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use crate::in_force::InForce;
use crate::metrics::Batch;
use crate::{Invocation, Stack, setup};

const TIME_TO_PUBLISH: Duration = Duration::from_secs(3);
/// A pool that has become a dry run ticks while its fleet is handed back, and the two share a lease.
const HAND_BACK_RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(BETWEEN_TRIES).with_max_times(3);
const BETWEEN_TRIES: Duration = Duration::from_millis(1300);
/// The most that trying an edited file may delay the pools.
const TIME_FOR_AN_EDIT: Duration = Duration::from_secs(20);
/// How long a reading of the configuration in force is good for.
pub(crate) const CONFIG_FRESH_FOR: Duration = Duration::from_secs(1);

/// The scaler's program also answers CloudFormation when the stack is deployed or deleted.
pub async fn run(stack: &Stack, invocation: Invocation) -> Result<(), Failure> {
    if setup::is_request(&invocation) { setup::run(stack, invocation).await } else { scale(stack, invocation).await }
}

/// One run, for the schedule or for an alarm. A pool that fails shows in its heartbeat and its log line.
async fn scale(stack: &Stack, Invocation { event, deadline }: Invocation) -> Result<(), Failure> {
    let began = Instant::now();
    let mut in_force = InForce::read(stack).await?;
    let followed = timeout(TIME_FOR_AN_EDIT, follow_file(stack, &mut in_force)).await;
    let followed = match followed {
        Ok(followed) => followed.map_err(|failure| failure.after("the last good configuration stays: ")),
        Err(_) => Err(Failure::uncertain("the edited file's pools did not answer in time")),
    };
    let end = deadline - TIME_TO_PUBLISH;
    let Some(toml) = in_force.toml.clone() else {
        // The stack's deletion may have given up waiting for a long job, whose worker must still be held.
        return timeout_at(end, hand_back(stack, in_force)).await.unwrap_or(Ok(()));
    };

    let engine = stack.engine(&toml).await?;
    // An alarm's wake-up comes between two scheduled runs, so it does not loop.
    let once = event["source"] == "aws.cloudwatch";
    let scheduler = Scheduler::until(Arc::clone(&engine), Deadline { began, end, once });
    let confirmed = Confirmed { at: Instant::now(), in_force: true };
    let run = Run { stack, toml: &toml, confirmed: Mutex::new(confirmed), reports: Mutex::default() };
    let ticks = join_all(engine.groups().iter().map(|group| scheduler.run(group, &run)));
    let (_, handed_back) = join(ticks, timeout_at(end, hand_back(stack, in_force.clone()))).await;

    let reports = run.reports.into_inner();
    let mut batch = Batch::new(stack.clock.now());
    for connected in engine.pools() {
        let own = reports.get(&connected.pool.name).map_or(&[][..], Vec::as_slice);
        batch.add_ticks(&connected.pool, own, stack.has_dashboard);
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
    let toml = file.complete(&file.fetch(stack).await?, stack)?;
    in_force.replace(stack, Some(toml), Some(file)).await
}

/// Waiting for a job is no failure: the next run looks again.
async fn hand_back(stack: &Stack, in_force: InForce) -> Result<(), Failure> {
    let mut just_read = Some(in_force);
    let attempt = || {
        let just_read = just_read.take();
        async move {
            match just_read {
                Some(mut in_force) => in_force.hand_back(stack).await,
                None => InForce::read(stack).await?.hand_back(stack).await,
            }
        }
    };
    match attempt.retry(HAND_BACK_RETRIES).when(|failure| failure.kind == FailureKind::Throttled).await {
        Err(waiting) if waiting.kind == FailureKind::NotYet => {
            tracing::warn!("{}", printable(&waiting.message));
            Ok(())
        }
        ended => ended,
    }
}

struct Run<'a> {
    stack: &'a Stack,
    toml: &'a str,
    confirmed: Mutex<Confirmed>,
    /// By the pool's name.
    reports: Mutex<BTreeMap<String, Vec<PoolReport>>>,
}

/// When the run's configuration was last looked for in the table, and whether it was still there.
struct Confirmed {
    at: Instant,
    in_force: bool,
}

#[async_trait]
impl TickHooks for Run<'_> {
    /// Not once a deploy has replaced the configuration.
    async fn may_tick(&self) -> bool {
        let mut confirmed = self.confirmed.lock().await;
        if confirmed.in_force && confirmed.at.elapsed() > CONFIG_FRESH_FOR {
            let stored = InForce::read(self.stack).await;
            confirmed.in_force = stored.is_ok_and(|stored| stored.toml.as_deref() == Some(self.toml));
            confirmed.at = Instant::now();
        }
        confirmed.in_force
    }

    async fn ticked(&self, _: &Group, reports: Vec<PoolReport>, _: Duration) {
        let mut by_pool = self.reports.lock().await;
        for report in reports {
            by_pool.entry(report.pool.clone()).or_default().push(report);
        }
    }
}
