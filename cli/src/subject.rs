//! What an operator's command is about: the pools of a file, or those of a deployed stack.

use anyhow::{Context, Result, ensure};
use headcount_aws::account::Stack;
use headcount_config::StateLocation;
use headcount_core::FailureKind;
use headcount_engine::{Engine, StoredConfig};
use headcount_runtime::{Config, Connector};

use crate::config_file::ConfigFile;
use crate::{Globals, Usage};

const NAMES_LISTED: usize = 12;

#[derive(Debug, clap::Args)]
pub struct Source {
    /// A deployed stack, in place of a configuration file
    #[arg(long, value_name = "NAME")]
    stack: Option<String>,
}

pub struct Subject {
    pub config: Config,
    pub stack: Option<Stack>,
    /// The file's or the stack's, for messages.
    pub name: String,
    pub connector: Connector,
}

impl Source {
    pub async fn load(&self, globals: &Globals) -> Result<Subject> {
        let Some(name) = &self.stack else { return Subject::of_file(globals) };
        ensure!(globals.config.is_none(), Usage("--stack and --config both name the pools; give one".into()));
        let connector = globals.account.connector();
        let aws = connector.aws().await;
        let stack = aws.stack(name).await.map_err(|failure| match failure.kind {
            FailureKind::Missing => anyhow::Error::new(Usage(failure.message)),
            _ => failure.into(),
        })?;
        let stored = StoredConfig(aws.store(&stack.state_table)).read().await?;
        let text =
            stored.with_context(|| format!("stack {name} has not stored its configuration; wait for its deploy"))?;
        let mut config =
            Config::parse_stored(&text).context("the stack's configuration is not one that this release reads")?;
        config.state = StateLocation::DynamoDb { table: stack.state_table.clone() };
        Ok(Subject { config, stack: Some(stack), name: format!("stack {name}"), connector })
    }
}

impl Subject {
    pub fn of_file(globals: &Globals) -> Result<Self> {
        let file = ConfigFile::enter(globals)?;
        Ok(Self { config: file.read_pools()?, stack: None, name: file.name, connector: globals.account.connector() })
    }

    /// Narrows it to the named pools. No names means all.
    pub fn only(mut self, names: &[String]) -> Result<Self> {
        if let Some(unknown) = names.iter().find(|name| !self.config.pools.contains_key(*name)) {
            return Err(self.usage(&format!("has no pool {unknown:?}")));
        }
        if !names.is_empty() {
            self.config.pools.retain(|name, _| names.contains(name));
            self.config.backends.retain(|name, _| names.contains(name));
        }
        Ok(self)
    }

    /// As [`Self::only`], but no names will do only where there is a single pool.
    pub fn chosen(self, names: &[String]) -> Result<Self> {
        if names.is_empty() && self.config.pools.len() > 1 {
            return Err(self.usage("has several pools"));
        }
        self.only(names)
    }

    fn usage(&self, problem: &str) -> anyhow::Error {
        let names: Vec<&str> = self.config.pools.keys().take(NAMES_LISTED).map(String::as_str).collect();
        let more = if self.config.pools.len() > NAMES_LISTED { ", ..." } else { "" };
        Usage(format!("{} {problem}; name one of: {}{more}", self.name, names.join(", "))).into()
    }

    pub async fn engine(&self) -> Result<Engine> {
        let engine = self.connector.engine(&self.config).await?;
        Ok(match &self.stack {
            Some(stack) => engine.with_owner(&stack.id),
            None => engine,
        })
    }

    /// What to look at when no tick has been seen.
    pub fn is_it_running(&self) -> String {
        match (&self.stack, &self.config.state) {
            (Some(_), _) => "see the scaler function's logs".to_owned(),
            (None, StateLocation::DynamoDb { table }) => format!("is `headcount run` running with table {table}?"),
            (None, file) => format!("is `headcount run` running with state {}?", file.identity()),
        }
    }
}
