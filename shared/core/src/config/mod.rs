//! The configuration: one type, filled by a TOML file or by stack parameters, and checked by the same code.

mod access;
mod fleet;
mod passwords;
mod pool;
mod profile;
mod queue;
mod rule;
mod size;
mod sqs;
mod validate;
mod values;
mod warnings;
mod wording;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use access::{Address, CommandLine, Pem, SecretVariables, Variables};
pub use fleet::*;
pub use passwords::{HIDDEN, hide_passwords, holds_password, quoted};
pub use pool::*;
pub use profile::*;
pub use queue::*;
pub use rule::*;
pub use sqs::*;
pub use values::*;

pub const MAX_FILE_BYTES: usize = 16 << 20;
pub const MAX_VALUE_BYTES: usize = 1 << 20;
pub const MAX_LIST_ITEMS: usize = 20_000;
pub const MAX_NESTING: usize = 32;
pub const MAX_KEYS_PER_TABLE: usize = 400_000;
pub const MAX_TABLES: usize = 500_000;
pub const MAX_TOKENS: usize = 6_000_000;
pub const MAX_POOLS: usize = 20_000;
pub const MAX_QUEUES_PER_POOL: usize = 50;
pub const MAX_WORKERS_PER_POOL: u32 = 10_000;
pub const MAX_SLOTS: u32 = 10_000;
pub const MAX_PERIODS: usize = 200;
pub const MAX_REGEXP_BYTES: usize = 1000;
pub const MAX_SPAN_DAYS: u64 = 30;

/// What is wrong with a configuration: one sentence for each problem, with the setting, the value and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .problems.join("\n"))]
pub struct ConfigError {
    pub problems: Vec<String>,
}

impl From<String> for ConfigError {
    fn from(problem: String) -> Self {
        Self { problems: vec![problem] }
    }
}

impl ConfigError {
    /// Every error leaves through here, so that no check has to remember what a value could hold.
    fn without_passwords(self) -> Self {
        Self { problems: self.problems.iter().map(|problem| passwords::hide_values(problem)).collect() }
    }
}

/// Headcount's configuration. Get one from [`Config::parse`] or [`Config::from_table`], which check it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Headcount", description = "These settings come before the file's first table.")]
pub struct Config {
    /// How often every pool is checked.
    #[serde(default = "Span::seconds::<10>")]
    pub interval: Span,
    /// Where memory, leases and agents' reports are kept: a file's path, or "dynamodb://TABLE".
    #[serde(default)]
    #[schemars(with = "String", extend("default" = "headcount.state"))]
    pub state: StateLocation,
    /// Where the daemon serves /metrics and /health. The default is 127.0.0.1:9464, or a free port if that is taken.
    pub listen: Option<SocketAddr>,
    /// Each pool is one fleet, the queues that it serves, and one rule.
    #[serde(default)]
    pub pools: BTreeMap<String, Pool>,
    /// Named sets of workers, for profiles.
    #[serde(default)]
    pub node_groups: BTreeMap<String, NodeGroup>,
    /// When, where and with how many slots a queue may be processed.
    #[serde(default)]
    pub profiles: BTreeMap<String, Profile>,
    /// Numbers of workers that several pools share.
    #[serde(default)]
    pub budgets: BTreeMap<String, Budget>,
}

/// A number of workers that several pools share.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// The most workers that its pools may have between them.
    pub max: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum StateLocation {
    File(PathBuf),
    DynamoDb { table: String },
}

impl Default for StateLocation {
    fn default() -> Self {
        Self::File("headcount.state".into())
    }
}

impl TryFrom<String> for StateLocation {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const FIX: &str = "give a file's path or \"dynamodb://TABLE\"";
        // A table's name, or its ARN.
        let is_table = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-:/".contains(c));
        match text.split_once("://") {
            _ if holds_password(&text) => Err(format!("the place for state takes no password; {FIX}")),
            Some((scheme, table))
                if scheme.eq_ignore_ascii_case("dynamodb") && !table.is_empty() && is_table(table) =>
            {
                Ok(Self::DynamoDb { table: table.to_owned() })
            }
            None if text.starts_with("~/") => {
                Err(format!("no shell reads {}; write the home folder's path out", quoted(&text)))
            }
            None if !text.trim().is_empty() => Ok(Self::File(text.into())),
            _ => Err(format!("{} is no place for state; {FIX}", quoted(&text))),
        }
    }
}

impl Config {
    /// Reads and checks a TOML file's text.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        Self::parse_checked(text).map_err(ConfigError::without_passwords)
    }

    fn parse_checked(text: &str) -> Result<Self, ConfigError> {
        size::check(text)?;
        let describe = |error| wording::describe_in(text, error);
        let config = toml::from_str::<Self>(text).map_err(describe)?.validated()?;
        if passwords::may_be_in(text)
            && let Some(problem) = passwords::misplaced(&text.parse().map_err(describe)?)
        {
            return Err(problem.into());
        }
        Ok(config)
    }

    /// Reads the text that a stack has stored, which a release with fewer checks may have let in.
    pub fn parse_stored(text: &str) -> Result<Self, ConfigError> {
        let mut config: Self = toml::from_str(text).map_err(|error| wording::describe_in(text, error))?;
        for pool in config.pools.values_mut() {
            pool.stated_workers.get_or_insert(WorkerMode::Unknown);
            if let Some(boot_time) = pool.stated_boot_time.filter(|time| time.0 > pool.boot_deadline.0) {
                pool.boot_deadline = Span(2 * boot_time.0);
            }
        }
        config.validated_by(FleetConfig::identity)
    }

    /// Checks settings that did not come from a file, such as stack parameters.
    pub fn from_table(table: toml::Table) -> Result<Self, ConfigError> {
        let misplaced = passwords::misplaced(&table);
        let config = table.try_into::<Self>().map_err(|error| wording::describe(error).into());
        let config = config.and_then(Self::validated).map_err(ConfigError::without_passwords)?;
        misplaced.map_or(Ok(config), |problem| Err(problem.into()))
    }

    pub fn interval(&self) -> Duration {
        self.interval.0
    }

    /// The JSON Schema of the file.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(Self).to_value()
    }
}
