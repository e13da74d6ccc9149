//! The `Adoption` resource: puts the configuration in force on deploy, and hands every fleet back on delete.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use headcount_core::{Control, Failure, FailureKind};
use headcount_engine::{Engine, timed};
use headcount_runtime::Config;
use headcount_store::{Format, get_one};
use tokio::time::{Instant, sleep};

use super::{Attributes, warnings};
use crate::in_force::InForce;
use crate::scaler::CONFIG_FRESH_FOR;
use crate::source::Source;
use crate::{Stack, admission, publisher};

const BETWEEN_TRIES: Duration = Duration::from_secs(2);
const RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(BETWEEN_TRIES).without_max_times();
/// Tagging is rate limited, so the rest of a large file's groups are left to their first tick.
const MOST_TAGGED: usize = 50;
/// The item that names the subnets and security groups from which the functions last reached every queue and fleet.
/// That is stored, not taken from the update's old properties, so that a rollback to it has no check to fail.
const NETWORK_KEY: &str = "network";

pub(super) async fn install(
    stack: &Stack,
    source: &Source,
    network: &str,
    end: Instant,
) -> Result<Attributes, Failure> {
    let (toml, file_problem) = retry(end, async || put_in_force(stack, source, network).await).await?;
    let mut notices = Vec::from_iter(file_problem.map(|why| format!("the last good configuration stays: {why}")));
    let engine = stack.engine(&toml).await?;
    let groups = engine
        .pools()
        .filter(|connected| !connected.pool.dry_run && connected.pool.fleet.abilities.has_lasting_settings);
    for connected in groups.take(MOST_TAGGED) {
        let tag = Control::Owner(Some(stack.id.clone()));
        retry(end, async || timed(connected.fleet.configure(&tag)).await).await?;
    }
    match hand_back(stack, end).await {
        Err(held) if held.kind == FailureKind::NotYet => notices.push(format!("{held}; the scaler will finish that")),
        ended => ended?,
    }
    publish_first_values(stack, &engine, matches!(source, Source::File(_))).await;
    let config = Config::parse_stored(&toml).map_err(Failure::refused)?;
    Ok(Attributes::from([("Warnings", warnings::gather(stack, &engine, &config, notices, end).await)]))
}

/// Returns what is now in force, and why that is not the file's present text. `network` is empty outside a VPC.
async fn put_in_force(stack: &Stack, source: &Source, network: &str) -> Result<(String, Option<Failure>), Failure> {
    let mut in_force = InForce::read(stack).await?;
    let mut file_problem = None;
    let (toml, file) = match source {
        Source::Text(toml) => (toml.clone(), None),
        Source::File(file) => match (file.complete(&file.fetch(stack).await?, stack), &in_force.toml) {
            (Ok(toml), _) => (toml, Some(file.clone())),
            // The deploy asks nothing new of the file, and its rollback would fail on the same text.
            (Err(problem), Some(last_good)) if in_force.file() == Some(file) => {
                file_problem = Some(problem);
                (last_good.clone(), Some(file.clone()))
            }
            (Err(problem), _) => return Err(problem),
        },
    };
    let store = &*stack.stored.0;
    let has_moved = timed(get_one(store, NETWORK_KEY)).await?.remove("tried").unwrap_or_default() != network;
    if has_moved {
        let reached = admission::reach_all(&*stack.engine(&toml).await?).await;
        reached.map_err(|failure| failure.after("with these Subnets and SecurityGroups, "))?;
    }
    in_force.replace(stack, Some(toml.clone()), file).await?;
    if has_moved {
        let mut update = Format::state(1).update();
        update.set.push(("tried".to_owned(), Some(network.to_owned())));
        timed(store.update(NETWORK_KEY, &update)).await?;
    }
    Ok((toml, file_problem))
}

pub(super) async fn uninstall(stack: &Stack, end: Instant) -> Result<(), Failure> {
    match retry(end, async || InForce::read(stack).await?.replace(stack, None, None).await).await {
        Err(failure) if failure.kind == FailureKind::Missing => {
            tracing::warn!("the table is gone, and with it the record of what there is to undo");
            Ok(())
        }
        Err(failure) => Err(failure),
        Ok(()) => {
            // A tick that saw the old configuration has taken its lease by then, and leaving waits for that.
            sleep(2 * CONFIG_FRESH_FOR).await;
            hand_back_after_jobs(stack, end).await
        }
    }
}

/// A job may run for hours, and this function only for minutes. The schedule outlives a deletion that failed.
async fn hand_back_after_jobs(stack: &Stack, end: Instant) -> Result<(), Failure> {
    let give_up = Instant::now() + (end - Instant::now()) * 2 / 3;
    let is_held = |failure: &Failure| failure.kind == FailureKind::NotYet;
    let result = (|| hand_back(stack, end)).retry(RETRIES).when(|it| is_held(it) && Instant::now() < give_up).await;
    match result {
        Err(held) if is_held(&held) => Err(Failure::not_yet(format!(
            "{held}; the scaler goes on holding it, and then hands the fleet back; delete the stack again then"
        ))),
        ended => ended,
    }
}

async fn hand_back(stack: &Stack, end: Instant) -> Result<(), Failure> {
    retry(end, async || InForce::read(stack).await?.hand_back(stack).await).await
}

/// Tries again for as long as waiting may help. A lease or a throttle passes, and a permission that was granted a
/// moment ago can take minutes to spread.
async fn retry<T>(end: Instant, step: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Failure> {
    let began = Instant::now();
    let left = end - began;
    let retry_time = |failure: &Failure| match failure.kind {
        FailureKind::Refused | FailureKind::NotYet => Duration::ZERO,
        FailureKind::Missing => left / 10,
        FailureKind::Throttled | FailureKind::Uncertain => left / 3,
        FailureKind::Denied => left * 3 / 4,
    };
    (|| step()).retry(RETRIES).when(|failure| began.elapsed() + BETWEEN_TRIES <= retry_time(failure)).await
}

/// The alarms for a dead scaler and a silent publisher take no data for a fault, and would ring on a pool's new
/// name. They judge whole minutes, so the values go into the last one.
async fn publish_first_values(stack: &Stack, engine: &Engine, from_file: bool) {
    let (mut batch, failures) = publisher::read_pools(stack, engine, from_file, false).await;
    let only_pool = engine.pools().next().filter(|_| !from_file).map(|connected| &connected.pool);
    batch.add(only_pool, "Heartbeat", f64::from(failures.is_empty()));
    batch.backdate();
    if let Err(failure) = batch.send(stack).await {
        tracing::warn!(error = %failure, "the first metrics were not sent, so two alarms may ring for a minute");
    }
}
