//! Headcount's configuration file: its format, its schema, and the checks between its pools.
//!
//! It knows no vendor. A [`Config`] is given its [`Kinds`] of queue and fleet, and each kind reads and checks its own
//! settings. What comes out is a checked [`Pool`] for each pool of the file.

mod access;
mod check;
mod custom;
mod endpoint;
mod file;
mod kinds;
mod passwords;
mod pool;
mod schema;
mod secret;
pub mod simulated;
mod size;
mod state;
mod warnings;
mod wording;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use headcount_core::Workers;
use headcount_core::spec::{Pool, Problem, Profile, Span, Step};

pub use access::{
    Address, CommandLine, NameChecks, Pem, SecretVariables, StopSignal, Variables, addresses, redis_database,
    without_dots,
};
pub use check::MAX_POOLS;
pub use custom::Custom;
pub use endpoint::Endpoint;
pub use file::{DEFAULT_MAX, DEFAULT_MIN, DEFAULT_SLOTS};
pub use kinds::{Backends, Comparable, FleetSettings, Kind, Kinds, QueueSettings, is_about_lacking_kind};
pub use secret::Secret;
pub use size::{
    MAX_FILE_BYTES, MAX_KEYS_PER_TABLE, MAX_LIST_ITEMS, MAX_NESTING, MAX_TABLES, MAX_TOKENS, MAX_VALUE_BYTES,
};
pub use state::{StateDatabase, StateLocation};

use check::Origin;
use file::File;

/// A checked configuration. Get one from [`Config::parse`] or [`Config::from_table`].
#[derive(Debug, Clone)]
pub struct Config<K: Kinds> {
    /// How often every pool is checked.
    pub interval: Span,
    pub state: StateLocation,
    /// Where the daemon serves its metrics.
    pub listen: Option<SocketAddr>,
    pub pools: BTreeMap<String, Pool>,
    /// How each pool's queues and fleet are reached, by the pool's name.
    pub backends: BTreeMap<String, Arc<Backends<K>>>,
    pub profiles: BTreeMap<String, Arc<Profile>>,
    /// The most workers that each budget's pools may have between them.
    pub budgets: BTreeMap<String, Workers>,
}

impl<K: Kinds> Config<K> {
    /// Reads and checks a TOML file's text.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        size::check(text)?;
        let config = Self::read(text, Origin::User)?;
        passwords::check_text(text)?;
        Ok(config)
    }

    /// Reads the text that a stack has stored, which a release with fewer checks may have let in.
    pub fn parse_stored(text: &str) -> Result<Self, ConfigError> {
        Self::read(text, Origin::Stored)
    }

    /// Checks settings that did not come from a file, such as stack parameters.
    pub fn from_table(table: toml::Table) -> Result<Self, ConfigError> {
        let password_check = passwords::check(&table);
        let config = check::file(wording::read_table::<File>(table)?, Origin::User)?;
        password_check?;
        Ok(config)
    }

    fn read(text: &str, origin: Origin) -> Result<Self, ConfigError> {
        let file: File = wording::read_text(text)?;
        check::file(file, origin).map_err(|error| wording::with_lines(error, text))
    }

    pub fn interval(&self) -> Duration {
        self.interval.0
    }
}

/// What is wrong with a configuration. It prints one line for each problem.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct ConfigError {
    pub problems: Vec<Problem>,
}

impl ConfigError {
    /// For a pool that the user did not write as a table, and whose name would mean nothing to them.
    pub fn within_pool(mut self) -> Self {
        for problem in &mut self.problems {
            let steps_to_pool = match problem.path.first() {
                Some(Step::Entry { .. }) => 1,
                _ => problem.path.len().min(2),
            };
            problem.path.drain(..steps_to_pool);
        }
        self
    }
}

impl From<Vec<Problem>> for ConfigError {
    fn from(problems: Vec<Problem>) -> Self {
        Self { problems }
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem] }
    }
}
