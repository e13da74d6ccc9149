//! The pool to replay: one from the configuration, or one made of flags.

use std::time::Duration;

use anyhow::{Context, Result};
use headcount_config::ConfigError;
use headcount_core::Workers;
use headcount_core::spec::{Pool, PoolSettings, Rule, Span, WaitTarget};
use headcount_core::time::parse_duration;
use headcount_runtime::Config;
use toml::{Table, Value};

use crate::config_file::ConfigFile;
use crate::{Globals, Usage};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The pool (with --config, these replace the file's settings)")]
pub struct PoolArgs {
    /// Which pool of the configuration [default: its only one]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// 95% of jobs should start within this. Under another rule it only judges the result [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub target_wait: Option<Duration>,
    /// The wait-target rule's first guess of the mean job time
    #[arg(long, value_name = "TIME", value_parser = parse_mean)]
    job_time: Option<Duration>,
    /// A rule's kind, or all of it as in the file: '{ kind = "queue-size", max_wait = "2m" }' [default: wait-target]
    #[arg(long, value_parser = parse_rule)]
    rule: Option<Table>,
    /// The fewest workers [default: 0]
    #[arg(long, value_name = "N")]
    min: Option<u32>,
    /// The most workers [default: 2000]
    #[arg(long, value_name = "N")]
    max: Option<u32>,
    /// The jobs that one worker runs at once [default: 1]
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// What they are: agent, sidekiq, celery, rq, graceful, self-protecting, interruptible or unknown [default: agent]
    #[arg(long, value_name = "HOW")]
    workers: Option<String>,
    /// How long a graceful worker has for its jobs after the stop signal [default: as long as it needs]
    #[arg(long, value_name = "TIME")]
    grace_period: Option<String>,
    /// When a surplus worker may go: minute-55, when-idle or auto [default: as in the file]
    #[arg(long, value_name = "WHEN")]
    release: Option<String>,
}

/// A mean that a script has worked out has more decimals than a duration may.
fn parse_mean(text: &str) -> Result<Duration, String> {
    let seconds = text.strip_suffix('s').and_then(|number| Duration::try_from_secs_f64(number.parse().ok()?).ok());
    seconds.map_or_else(|| parse_duration(text), Ok)
}

fn parse_rule(text: &str) -> Result<Table, String> {
    match text.trim() {
        table if table.starts_with('{') => match table.parse::<Value>().map_err(|error| error.message().to_owned())? {
            Value::Table(rule) => Ok(rule),
            _ => Err("it is not a table".to_owned()),
        },
        kind => Ok(toml::toml! { kind = kind }),
    }
}

pub struct Chosen {
    pub pool: Pool,
    /// Its release was given, and is not the default.
    pub names_release: bool,
}

impl PoolArgs {
    pub fn build(&self, globals: &Globals, boot: Option<Duration>, price: Option<f64>) -> Result<Chosen> {
        let settings = self.settings(price);
        let mut chosen =
            if self.uses_file(globals) { self.configured(globals, settings)? } else { from_flags(settings, boot)? };
        self.target_wait.into_iter().try_for_each(check_wait)?;
        if let Rule::WaitTarget(rule) = &chosen.pool.rule {
            let wait = self.target_wait.unwrap_or(rule.wait.0);
            // Refuses a job time that a configuration could not have.
            headcount_simulator::wait_target_pool(wait, self.job_time).map_err(usage)?;
            let job_time = self.job_time.map(Span).or(rule.job_time);
            let rule = Rule::WaitTarget(WaitTarget { wait: Span(wait), job_time, ..rule.clone() });
            chosen.pool = chosen.pool.edited(|pool| pool.rule = rule).map_err(usage)?;
        }
        Ok(chosen)
    }

    /// Whether nobody has said what the workers are.
    pub fn assumes_workers(&self, globals: &Globals) -> bool {
        self.workers.is_none() && !self.uses_file(globals)
    }

    fn uses_file(&self, globals: &Globals) -> bool {
        globals.config.is_some() || self.pool.is_some()
    }

    /// Those that flags give, as a file would have them.
    fn settings(&self, price: Option<f64>) -> Table {
        let flags = [
            ("min", self.min.map(Value::from)),
            ("max", self.max.map(Value::from)),
            ("slots", self.slots.map(Value::from)),
            ("hourly_price", price.map(Value::from)),
            ("workers", self.workers.clone().map(Value::from)),
            ("grace_period", self.grace_period.clone().map(Value::from)),
            ("release", self.release.clone().map(Value::from)),
            ("rule", self.rule.clone().map(Value::from)),
        ];
        flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    /// The file's pool with `settings` in place of its own, checked as if they had been written there.
    fn configured(&self, globals: &Globals, settings: Table) -> Result<Chosen> {
        let file = ConfigFile::named(globals)?;
        let text = file.text()?;
        let name = self.choose(&file, &file.parse_pools(&text)?)?;

        let mut table: Table = text.parse()?;
        let pools = table.get_mut("pools").and_then(Value::as_table_mut).context("the file has no pools")?;
        pools.retain(|key, _| key == name);
        let written = pools.get_mut(&name).and_then(Value::as_table_mut).context("the pool is no table")?;
        written.extend(settings);
        let names_release = written.contains_key("release");
        let Config { mut pools, budgets, .. } = Config::from_table(table).map_err(usage)?;
        let mut pool = pools.remove(&name).context("the pool is gone")?;
        if let Some(&budget) = pool.budget.as_ref().and_then(|name| budgets.get(name)) {
            pool = pool.edited(|pool| keep_within(pool, budget)).map_err(usage)?;
        }
        Ok(Chosen { pool, names_release })
    }

    fn choose(&self, file: &ConfigFile, Config { pools, .. }: &Config) -> Result<String, Usage> {
        let names: Vec<String> = pools.keys().take(20).cloned().collect();
        let problem = match (&self.pool, &names[..]) {
            (Some(name), _) if pools.contains_key(name) => return Ok(name.clone()),
            (None, [only]) => return Ok(only.clone()),
            (Some(name), _) => format!("has no pool {name:?}"),
            (None, _) => "has several pools".to_owned(),
        };
        Err(Usage(format!("{} {problem}; give --pool one of {}", file.name, names.join(", "))))
    }
}

fn from_flags(mut settings: Table, boot: Option<Duration>) -> Result<Chosen> {
    settings.entry("rule").or_insert_with(|| toml::toml! { kind = "wait-target" }.into());
    let names_release = settings.contains_key("release");
    // Whoever set this pool up would have allowed for its boot time.
    let allow_for_boot = |pool: &mut PoolSettings| {
        pool.boot_time = boot.unwrap_or(pool.boot_time);
        pool.boot_deadline = pool.boot_deadline.max(pool.boot_time.saturating_mul(2));
    };
    let pool = headcount_simulator::pool(settings).map_err(usage)?.edited(allow_for_boot).map_err(usage)?;
    Ok(Chosen { pool, names_release })
}

/// A pool that has its budget to itself has that as another max.
fn keep_within(pool: &mut PoolSettings, budget: Workers) {
    pool.max = pool.max.min(budget);
    pool.unreadable_floor = pool.unreadable_floor.map(|floor| floor.min(budget));
    for period in pool.schedule.iter_mut().flat_map(|schedule| &mut schedule.periods) {
        period.min = period.min.map(|min| min.min(budget.0));
        period.max = period.max.map(|max| max.min(budget.0));
    }
}

/// Refuses a wait target that a configuration could not have.
pub fn check_wait(wait: Duration) -> Result<()> {
    Ok(headcount_simulator::wait_target_pool(wait, None).map(drop).map_err(usage)?)
}

fn usage(error: impl Into<ConfigError>) -> Usage {
    Usage(error.into().to_string())
}
