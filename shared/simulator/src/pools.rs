//! Pools for a replay that has no configuration file.

use std::time::Duration;

use headcount_config::ConfigError;
use headcount_config::simulated::Config;
use headcount_core::spec::Pool;
use toml::{Table, toml};

/// A pool with these settings, checked as a file's would be. Unless they say otherwise it is a group of instances with
/// agents, min 0 and max 2000, and is checked every 10 s.
pub fn pool(settings: Table) -> Result<Pool, ConfigError> {
    let mut pool = toml! {
        fleet = { kind = "simulated", name = "workers" }
        queues = [{ kind = "custom", name = "jobs" }]
        workers = "agent"
        min = 0
        max = 2000
    };
    pool.extend(settings);
    let config = Config::from_table(toml! { pools = { simulated = pool } }).map_err(ConfigError::within_pool)?;
    Ok(config.pools.into_values().next().expect("the table has one pool"))
}

/// [`pool`] under the wait-target rule.
pub fn wait_target_pool(wait: Duration, job_time: Option<Duration>) -> Result<Pool, ConfigError> {
    let text = |span: Duration| format!("{}.{:09}s", span.as_secs(), span.subsec_nanos());
    let mut rule = toml! { kind = "wait-target" wait = (text(wait)) };
    rule.extend(job_time.map(|span| ("job_time".to_owned(), text(span).into())));
    pool(toml! { rule = rule })
}
