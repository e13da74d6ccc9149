//! The `Adoption` resource: puts the configuration in force on deploy, and hands every fleet back on delete.

use std::time::Duration;

use headcount_core::config::{Config, FleetConfig, Rule};
use headcount_core::{Control, Failure, FailureKind};
use headcount_engine::{Engine, timed};
use tokio::time::{Instant, sleep};

use super::{Attributes, brief};
use crate::in_force::InForce;
use crate::scaler::CONFIG_FRESH_FOR;
use crate::source::Source;
use crate::{Stack, publisher};

const BETWEEN_TRIES: Duration = Duration::from_secs(2);
/// Tagging is rate limited, so the rest of a large file's groups are left to their first tick.
const MOST_TAGGED: usize = 50;

pub(super) async fn install(stack: &Stack, source: &Source, end: Instant) -> Result<Attributes, Failure> {
    let toml = persist(end, async || {
        let (toml, file) = match source {
            Source::Text(toml) => (toml.clone(), None),
            Source::File(file) => (file.read(stack).await?, Some(file.clone())),
        };
        InForce::read(stack).await?.replace(stack, Some(toml.clone()), file).await?;
        Ok(toml)
    })
    .await?;
    let engine = stack.engine(&toml).await?;
    let groups = engine.pools().filter(|it| !it.pool.dry_run && matches!(it.pool.fleet, FleetConfig::Asg(_)));
    for connected in groups.take(MOST_TAGGED) {
        let tag = Control::Owner(Some(stack.id.clone()));
        persist(end, async || timed(connected.fleet.configure(&tag)).await).await?;
    }
    hand_back(stack, end).await?;
    publish_first_values(stack, &engine, matches!(source, Source::File(_))).await;
    Ok(Attributes::from([("Warnings", warnings(&engine, &toml).await?)]))
}

pub(super) async fn uninstall(stack: &Stack, end: Instant) -> Result<(), Failure> {
    match persist(end, async || InForce::read(stack).await?.replace(stack, None, None).await).await {
        Err(failure) if failure.kind == FailureKind::Missing => {
            tracing::warn!("the table is gone, and with it the record of what there is to undo");
            Ok(())
        }
        Err(failure) => Err(failure),
        Ok(()) => {
            // A tick that saw the old configuration has taken its lease by then, and leaving waits for that.
            sleep(2 * CONFIG_FRESH_FOR).await;
            hand_back(stack, end).await
        }
    }
}

async fn hand_back(stack: &Stack, end: Instant) -> Result<(), Failure> {
    persist(end, async || InForce::read(stack).await?.hand_back(stack).await).await
}

/// Tries again for as long as waiting may help. A lease or a throttle passes. A permission that was granted a moment
/// ago takes some seconds to spread, and until then SQS calls the queue missing.
async fn persist<T>(end: Instant, step: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Failure> {
    let (began, left) = (Instant::now(), end - Instant::now());
    loop {
        let failure = match step().await {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        let patience = match failure.kind {
            FailureKind::Refused => Duration::ZERO,
            FailureKind::Denied | FailureKind::Missing => left / 10,
            FailureKind::Throttled | FailureKind::NotYet | FailureKind::Uncertain => left / 3,
        };
        if began.elapsed() + BETWEEN_TRIES > patience {
            return Err(failure);
        }
        sleep(BETWEEN_TRIES).await;
    }
}

/// The alarms for a dead scaler and a silent publisher take no data for a fault, and would ring on every new stack.
async fn publish_first_values(stack: &Stack, engine: &Engine, from_file: bool) {
    let (mut batch, failures) = publisher::read_pools(stack, engine, from_file, false).await;
    let only_pool = engine.pools().next().filter(|_| !from_file).map(|connected| &connected.pool);
    batch.add(only_pool, "Heartbeat", f64::from(failures.is_empty()));
    if let Err(failure) = batch.send(stack).await {
        tracing::warn!(error = %failure, "the first metrics were not sent, so two alarms may ring for a minute");
    }
}

async fn warnings(engine: &Engine, toml: &str) -> Result<String, Failure> {
    let mut warnings = Config::parse_stored(toml).map_err(Failure::refused)?.warnings();
    // Only the queue itself knows of a redrive policy, which rules sampling out.
    for connected in engine.pools().filter(|it| matches!(&it.pool.rule, Rule::ItemAge(rule) if rule.samples())) {
        for queue in &connected.queues {
            let advice = timed(async { Ok(queue.inspect(&connected.pool).await) }).await.unwrap_or_default();
            warnings.extend(advice.iter().map(|advice| format!("{}; {}", advice.problem, advice.fix)));
        }
    }
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(if warnings.is_empty() { "none".to_owned() } else { brief(&warnings.join("\n")) })
}
