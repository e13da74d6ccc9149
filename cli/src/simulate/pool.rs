//! The pool to replay: one from the configuration, or one made of flags.

use std::time::Duration;

use anyhow::{Result, ensure};
use headcount_core::config::{Pool, Rule, Span};
use headcount_core::time::parse_duration;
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
    /// A rule's kind, or all of it as in the file: '{ kind = "add-remove", length = 10 }' [default: wait-target]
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
    /// How the scaler knows who is busy: agent, unknown, self-protecting or interruptible [default: agent]
    #[arg(long, value_name = "HOW")]
    workers: Option<String>,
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

impl PoolArgs {
    pub fn build(&self, globals: &Globals, boot: Option<Duration>, price: Option<f64>) -> Result<Pool> {
        let configured = self.configured(globals)?;
        let mut settings = Table::new();
        let mut set = |key: &str, value: Option<Value>| settings.extend(value.map(|value| (key.to_owned(), value)));
        let file = configured.as_ref();
        set("min", self.min.or(file.map(|pool| pool.min)).map(Value::from));
        set("max", self.max.or(file.map(|pool| pool.max)).map(Value::from));
        set("slots", self.slots.or(file.map(|pool| pool.slots)).map(Value::from));
        set("hourly_price", price.or(file.and_then(|pool| pool.hourly_price)).map(Value::from));
        set(
            "workers",
            self.workers.clone().map(Value::from).or(file.and_then(|pool| Value::try_from(pool.workers).ok())),
        );
        set(
            "release",
            self.release.clone().map(Value::from).or(file.and_then(|pool| Value::try_from(pool.release?).ok())),
        );
        set("rule", Some(self.rule.clone().unwrap_or(toml::toml! { kind = "wait-target" }).into()));
        let flagged = checked(settings)?;

        let mut pool = match configured {
            Some(file) => {
                let Pool { min, max, slots, hourly_price, workers, release, rule, .. } = flagged;
                let rule = if self.rule.is_some() { rule } else { file.rule };
                Pool { min, max, slots, hourly_price, workers, release, rule, ..file }
            }
            // Whoever set this pool up would have allowed for its boot time.
            None => {
                let boot_time = boot.map_or(flagged.boot_time, Span);
                Pool { boot_time, boot_deadline: Span(flagged.boot_deadline.0.max(2 * boot_time.0)), ..flagged }
            }
        };
        self.aim(&mut pool.rule)?;
        Ok(pool)
    }

    fn aim(&self, rule: &mut Rule) -> Result<()> {
        self.target_wait.into_iter().try_for_each(check_wait)?;
        let Rule::WaitTarget(rule) = rule else { return Ok(()) };
        rule.wait = self.target_wait.map_or(rule.wait, Span);
        rule.job_time = self.job_time.map(Span).or(rule.job_time);
        headcount_simulator::wait_target_pool(rule.wait.0, self.job_time).map_err(usage)?;
        Ok(())
    }

    fn configured(&self, globals: &Globals) -> Result<Option<Pool>> {
        if globals.config.is_none() && self.pool.is_none() {
            return Ok(None);
        }
        let file = ConfigFile::named(globals)?;
        let mut pools = file.read_pools()?.pools;
        let names = pools.keys().take(20).cloned().collect::<Vec<_>>().join(", ");
        let choose = |problem: &str| Usage(format!("{} {problem}; give --pool one of {names}", file.name().display()));
        ensure!(self.pool.is_some() || pools.len() == 1, choose("has several pools"));
        match &self.pool {
            Some(name) => Ok(Some(pools.remove(name).ok_or_else(|| choose(&format!("has no pool {name:?}")))?)),
            None => Ok(pools.into_values().next()),
        }
    }
}

/// Refuses a wait target that a configuration could not have.
pub fn check_wait(wait: Duration) -> Result<()> {
    Ok(headcount_simulator::wait_target_pool(wait, None).map(drop).map_err(usage)?)
}

fn checked(settings: Table) -> Result<Pool> {
    Ok(headcount_simulator::pool(settings).map_err(usage)?)
}

fn usage(error: headcount_core::config::ConfigError) -> Usage {
    Usage(error.to_string())
}
