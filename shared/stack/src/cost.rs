//! What the stack itself costs a month: its calls, counted, at AWS's list prices for us-east-1 with no free tier.

use std::collections::BTreeMap;
use std::fmt;

use headcount_config::StateLocation;
use headcount_core::spec::{Pool, Rule, WorkerMode};
use headcount_runtime::Config;
use serde::Serialize;

const MINUTES: f64 = 30.0 * 24.0 * 60.0;

// US dollars.
const METRIC_SERIES: f64 = 0.30;
const ALARM: f64 = 0.10;
const DASHBOARD: f64 = 3.0;
const CLOUDWATCH_CALL: f64 = 0.01 / 1e3;
const LAMBDA_REQUEST: f64 = 0.20 / 1e6;
const LAMBDA_GB_SECOND_X86: f64 = 0.000_016_666_7;
const LAMBDA_GB_SECOND_ARM: f64 = 0.000_013_333_4;
const DYNAMODB_WRITE: f64 = 0.625 / 1e6;
const DYNAMODB_READ: f64 = 0.125 / 1e6;
const SQS_CALL: f64 = 0.40 / 1e6;
const LOG_GB: f64 = 0.50;

/// The series that every pool has in every hour. A series is billed by the hour, so the rest are sent only when
/// they are not zero.
pub const STEADY_SERIES: u32 = 9;
/// One pool has the alarm of its step policy, and a file has the one for a broken edit.
pub const ALARMS: u32 = 7;
/// Calls to DynamoDB in one tick of the scaler, and at most in one run of the publisher.
pub const WRITES_PER_TICK: u32 = 2;
pub const WRITES_PER_READING: u32 = 1;
/// A pool's item, in the kilobytes by which writes are billed.
pub const ITEM_KB: f64 = 2.0;
/// What the wait-target rule has learned makes it larger.
const WAIT_TARGET_ITEM_KB: f64 = 4.0;

/// The share of the month in which jobs wait, and of its hours in which there is a surplus and a release.
const BUSY_SHARE: f64 = 1.0 / 3.0;
/// The share of the month in which jobs have been waiting for minutes without a break.
const LONG_WAIT_SHARE: f64 = BUSY_SHARE / 2.0;
const SECONDS_PER_RUN: f64 = 0.3;
/// A looping scaler begins its last tick of the minute by this second.
const LAST_TICK_SECOND: f64 = 50.0;
const LOG_BYTES_PER_LINE: f64 = 500.0;

/// The stack's parameters that bear on the bill and are no part of the configuration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Deployment {
    pub dashboard: bool,
    pub arm64: bool,
}

impl Deployment {
    pub fn from_parameters(parameters: &BTreeMap<String, String>) -> Self {
        let is_set = |name: &str, value: &str| parameters.get(name).is_some_and(|set| set == value);
        Self { dashboard: is_set("Dashboard", "true"), arm64: is_set("Architecture", "arm64") }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Item {
    pub what: &'static str,
    pub quantity: f64,
    pub unit: &'static str,
    pub dollars: f64,
}

/// Prints as a table that ends with the total.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Estimate {
    pub items: Vec<Item>,
    pub dollars: f64,
}

/// The bill for running `config` as a stack of 128 MB functions at the configuration's interval. Agents' own calls and
/// the readings of CPU use are left out, as they grow with the fleet.
pub fn monthly(config: &Config, deployment: Deployment) -> Estimate {
    let pools = config.pools.len() as f64;
    let from_file = config.pools.len() > 1;
    let each_pool = |count: &dyn Fn(&Pool) -> f64| config.pools.values().map(count).sum::<f64>();

    let repeats = (LAST_TICK_SECOND / config.interval().as_secs_f64()).floor();
    let ticks = (repeats + 1.0) * MINUTES;
    let seconds = (repeats * config.interval().as_secs_f64() + 2.0 * SECONDS_PER_RUN) * MINUTES;
    let gb_second = if deployment.arm64 { LAMBDA_GB_SECOND_ARM } else { LAMBDA_GB_SECOND_X86 };
    // From a file, no pool has WorkersToAdd, and the alarms watch three steady series of the whole stack.
    let series = each_pool(&|pool| series(pool, deployment)) + if from_file { 3.0 - pools } else { 0.0 };
    let metric_reads = each_pool(&|pool| sqs(pool) * metric_reads_per_minute(pool)) * MINUTES;
    let writes = each_pool(&item_kb) * (ticks * f64::from(WRITES_PER_TICK) + MINUTES * f64::from(WRITES_PER_READING));
    let log_lines = pools * (ticks + MINUTES) + 2.0 * MINUTES;

    let mut items = vec![
        item("CloudWatch metrics", series, "series", METRIC_SERIES),
        item("CloudWatch puts", 2.0 * MINUTES * (pools / 100.0).ceil(), "calls", CLOUDWATCH_CALL),
        item("CloudWatch reads", metric_reads, "metrics", CLOUDWATCH_CALL),
        item("CloudWatch alarms", f64::from(ALARMS), "alarms", ALARM),
        item("CloudWatch logs", log_lines * LOG_BYTES_PER_LINE / 1e6, "MB", LOG_GB / 1e3),
        item("Lambda time", seconds / 8.0, "GB-seconds", gb_second),
        item("Lambda requests", 2.0 * MINUTES, "runs", LAMBDA_REQUEST),
        item("DynamoDB writes", writes, "units", DYNAMODB_WRITE),
        item("DynamoDB reads", ticks + MINUTES * (1.0 + 2.0 * pools), "units", DYNAMODB_READ),
        item("SQS", each_pool(&sqs) * (ticks + MINUTES), "calls", SQS_CALL),
    ];
    items.extend(deployment.dashboard.then(|| item("Dashboard", 1.0, "dashboard", DASHBOARD)));
    Estimate { dollars: items.iter().map(|item| item.dollars).sum(), items }
}

/// The bill for the calls to AWS of one daemon that runs `config`. The machine that it runs on is left out.
pub fn of_daemon(config: &Config) -> Estimate {
    let each_pool = |count: &dyn Fn(&Pool) -> f64| config.pools.values().map(count).sum::<f64>();
    let ticks = MINUTES * 60.0 / config.interval().as_secs_f64();
    // There is no publisher to read the age.
    let metric_reads = each_pool(&|pool| sqs(pool) * (metric_reads_per_minute(pool) - BUSY_SHARE)) * MINUTES.min(ticks);
    let stored_kb = if matches!(config.state, StateLocation::DynamoDb { .. }) { each_pool(&item_kb) } else { 0.0 };
    let writes = stored_kb * ticks * f64::from(WRITES_PER_TICK);
    let mut items = vec![
        item("CloudWatch reads", metric_reads, "metrics", CLOUDWATCH_CALL),
        item("DynamoDB writes", writes, "units", DYNAMODB_WRITE),
        item("SQS", each_pool(&sqs) * ticks, "calls", SQS_CALL),
    ];
    items.retain(|item| item.quantity > 0.0);
    Estimate { dollars: items.iter().fold(0.0, |sum, item| sum + item.dollars), items }
}

fn item(what: &'static str, quantity: f64, unit: &'static str, price: f64) -> Item {
    Item { what, quantity, unit, dollars: quantity * price }
}

fn item_kb(pool: &Pool) -> f64 {
    if matches!(pool.rule, Rule::WaitTarget(_)) { WAIT_TARGET_ITEM_KB } else { ITEM_KB }
}

fn sqs(pool: &Pool) -> f64 {
    pool.queues.iter().filter(|queue| queue.abilities.has_billed_readings).count() as f64
}

fn series(pool: &Pool, deployment: Deployment) -> f64 {
    let wait_target = matches!(pool.rule, Rule::WaitTarget(_));
    let idle = wait_target || deployment.dashboard;
    let steady =
        STEADY_SERIES + 2 * u32::from(wait_target) + u32::from(idle) + u32::from(idle && pool.hourly_price.is_some());
    // Surplus and Released, and JobsHeld.
    f64::from(steady) + BUSY_SHARE * f64::from(2 + u32::from(pool.has_profiles()))
}

/// The publisher reads SQS's age while jobs wait. So does item-age, and wait-target without agents reads two rates.
/// Queue-size reads all three when the counts show a job as overdue, which in a moving queue is once in `max_wait`.
fn metric_reads_per_minute(pool: &Pool) -> f64 {
    match &pool.rule {
        // It always reads all three, to notice long jobs.
        _ if pool.workers == WorkerMode::Graceful => BUSY_SHARE + 3.0,
        Rule::QueueSize(rule) => {
            let looks = rule.max_wait.0.map_or(0.0, |max_wait| (60.0 / max_wait.0.as_secs_f64()).min(1.0));
            BUSY_SHARE + 3.0 * looks * LONG_WAIT_SHARE
        }
        Rule::ItemAge(_) => 2.0 * BUSY_SHARE,
        Rule::WaitTarget(_) if !pool.has_agents() => BUSY_SHARE + 2.0,
        _ => BUSY_SHARE,
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Item { what, quantity, unit, dollars } in &self.items {
            let decimals = usize::from(*quantity < 100.0 && quantity.fract() != 0.0);
            writeln!(f, "{what:<19} {quantity:>10.decimals$} {unit:<11} ${dollars:.2}")?;
        }
        write!(f, "{:<42} ${:.2}", "A month, at list prices with no free tier", self.dollars)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bill(interval: &str, deployment: Deployment) -> Estimate {
        let pool = "[pools.a]\nworkers = 'unknown'\nfleet = { kind = 'asg', name = 'a' }\nqueues = [{ kind = 'sqs', url = 'a' }]";
        monthly(&Config::parse(&format!("interval = '{interval}'\n{pool}")).unwrap(), deployment)
    }

    fn dollars(estimate: &Estimate, what: &str) -> f64 {
        estimate.items.iter().find(|item| item.what == what).unwrap().dollars
    }

    #[test]
    fn one_pool_at_a_minute_costs_under_five_dollars() {
        let plain = bill("1m", Deployment::default());
        assert!((4.0..5.0).contains(&plain.dollars), "{plain}");
        assert!((dollars(&plain, "CloudWatch puts") - 0.864).abs() < 1e-9);
    }

    #[test]
    fn a_looping_scaler_is_billed_for_its_waits_and_less_on_arm() {
        // 50.6 s a minute at an eighth of a gigabyte.
        assert!((dollars(&bill("10s", Deployment::default()), "Lambda time") - 4.554).abs() < 0.001);
        let arm = bill("10s", Deployment { arm64: true, dashboard: true });
        assert!((dollars(&arm, "Lambda time") - 3.643).abs() < 0.001);
        assert_eq!(dollars(&arm, "Dashboard"), 3.0);
    }
}
