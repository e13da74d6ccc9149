//! The `Warnings` output: what the settings, the queues and the fleets would tell `headcount check`.

use std::time::Duration;

use futures::{StreamExt, stream};
use headcount_engine::{Engine, Severity};
use headcount_runtime::{Config, inspect};
use tokio::time::{Instant, sleep_until};

use super::brief;
use crate::Stack;

/// Each takes several calls that are rate limited for the whole account.
const POOLS_AT_ONCE: usize = 4;
const TIME_TO_INSPECT: Duration = Duration::from_secs(30);

/// `notices` are the deploy's own. The output is cut short, so the gravest lead.
pub(super) async fn gather(
    stack: &Stack,
    engine: &Engine,
    config: &Config,
    notices: Vec<String>,
    end: Instant,
) -> String {
    let give_up = Instant::now() + TIME_TO_INSPECT.min((end - Instant::now()) / 2);
    let inspections = stream::iter(engine.pools()).map(|connected| inspect::pool(engine, connected, &config.state));
    let inspections: Vec<_> = inspections.buffered(POOLS_AT_ONCE).take_until(sleep_until(give_up)).collect().await;
    let inspected = inspections.len();
    let mut advice: Vec<_> = inspections.into_iter().flat_map(|inspection| inspection.advice).collect();
    // CloudFormation deletes the step policy of a group that was handed back only when the update has ended.
    let own_policy = format!("{}-GrowPolicy-", stack.name);
    advice.retain(|advice| !advice.culprit.as_ref().is_some_and(|name| name.starts_with(&own_policy)));
    advice.sort_by_key(|advice| advice.severity != Severity::Error);

    let mut warnings = notices;
    warnings.extend(config.warnings().iter().map(ToString::to_string));
    warnings.extend(advice.iter().map(|advice| format!("{}; {}", advice.problem, advice.fix)));
    let all = config.pools.len();
    if inspected < all {
        let name = &stack.name;
        warnings.push(format!("only {inspected} of {all} pools were inspected; run `headcount check --stack {name}`"));
    }
    for warning in &warnings {
        tracing::warn!("{warning}");
    }
    if warnings.is_empty() { "none".to_owned() } else { brief(&warnings.join("\n")) }
}
