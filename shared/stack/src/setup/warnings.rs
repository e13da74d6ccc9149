//! The `Warnings` output: what the settings, the queues and the fleets would tell `headcount check`.

use std::time::Duration;

use futures::{StreamExt, stream};
use headcount_engine::{Advice, Connected, Engine, Severity};
use headcount_runtime::Config;
use tokio::time::{Instant, timeout_at};

use super::brief;
use crate::Stack;

/// Each takes several calls that are rate limited for the whole account.
const POOLS_AT_ONCE: usize = 4;
const TIME_TO_INSPECT: Duration = Duration::from_secs(30);

/// `first` are the deploy's own. The output is cut short, so the gravest lead.
pub(super) async fn gather(
    stack: &Stack,
    engine: &Engine,
    config: &Config,
    first: Vec<String>,
    end: Instant,
) -> String {
    let pools: Vec<&Connected> = engine.pools().collect();
    let give_up = Instant::now() + TIME_TO_INSPECT.min((end - Instant::now()) / 2);
    let mut inspections = stream::iter(0..pools.len()).map(|index| inspect(pools[index])).buffered(POOLS_AT_ONCE);
    let (mut advice, mut inspected) = (Vec::new(), 0);
    while let Ok(Some(found)) = timeout_at(give_up, inspections.next()).await {
        advice.extend(found);
        inspected += 1;
    }
    // CloudFormation deletes the step policy of a group that was handed back only when the update has ended.
    advice.retain(|advice| !advice.problem.contains(&format!(" {}-GrowPolicy-", stack.name)));
    advice.sort_by_key(|advice| advice.severity != Severity::Error);

    let mut warnings = first;
    warnings.extend(config.warnings().iter().map(ToString::to_string));
    warnings.extend(advice.iter().map(|advice| format!("{}; {}", advice.problem, advice.fix)));
    if inspected < pools.len() {
        let (all, name) = (pools.len(), &stack.name);
        warnings.push(format!("only {inspected} of {all} pools were inspected; run `headcount check --stack {name}`"));
    }
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if warnings.is_empty() { "none".to_owned() } else { brief(&warnings.join("\n")) }
}

async fn inspect(connected: &Connected) -> Vec<Advice> {
    let mut advice = Vec::new();
    for queue in &connected.queues {
        advice.extend(queue.inspect(&connected.pool).await);
    }
    advice.extend(connected.fleet.inspect(&connected.pool).await);
    advice
}
