//! Where the stack's configuration comes from, and what the stack asks of it beyond being valid.

use headcount_core::Failure;
use headcount_core::config::{Config, ConfigError, Pool, Rule};
use headcount_core::time::MINUTE;
use headcount_engine::timed;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::Stack;

/// The configuration in force must fit in one DynamoDB item of 400 KB, beside the pools that are leaving.
const MAX_FILE_BYTES: usize = 200 << 10;

/// Each kind of back end that is left out by default, its cargo feature, and whether this build has it.
const OPTIONAL_KINDS: [(&str, &str, bool); 11] = [
    ("azure", "azure", cfg!(feature = "azure")),
    ("docker", "docker", cfg!(feature = "docker")),
    ("ecs", "ecs", cfg!(feature = "ecs")),
    ("heroku", "heroku", cfg!(feature = "heroku")),
    ("kubernetes", "kubernetes", cfg!(feature = "kubernetes")),
    ("marathon", "marathon", cfg!(feature = "marathon")),
    ("nsq", "nsq", cfg!(feature = "nsq")),
    ("rabbitmq", "rabbitmq", cfg!(feature = "rabbitmq")),
    ("redis", "redis", cfg!(feature = "redis")),
    ("spot-fleet", "spot-fleet", cfg!(feature = "spot-fleet")),
    ("swarm", "docker", cfg!(feature = "docker")),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    /// The TOML that the parameters make.
    Text(String),
    File(ConfigFile),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConfigFile {
    pub location: String,
    pub stack_wide: StackWide,
}

/// The parameters that hold for every pool, whatever a file says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StackWide {
    pub interval: Option<String>,
    pub dry_run: bool,
}

impl ConfigFile {
    /// The TOML to put in force.
    pub async fn read(&self, stack: &Stack) -> Result<String, Failure> {
        self.complete(&self.fetch(stack).await?, stack)
    }

    /// The file as it was typed.
    pub async fn fetch(&self, stack: &Stack) -> Result<String, Failure> {
        timed(stack.aws.read_config_file(&self.location, MAX_FILE_BYTES)).await.map_err(|failure| self.named(failure))
    }

    /// Checks the file's text, and turns it into the TOML to put in force.
    pub fn complete(&self, text: &str, stack: &Stack) -> Result<String, Failure> {
        let complete = || {
            // Parsed as typed first, so that a problem has its line.
            if Config::parse(text).map_err(Failure::refused)?.pools.is_empty() {
                return Err(Failure::refused("it has no pools; add one, or delete the stack"));
            }
            let settings = text.parse().map_err(|error: toml::de::Error| Failure::refused(error.message()))?;
            self.stack_wide.apply(settings, &stack.table).map(|(toml, _)| toml).map_err(Failure::refused)
        };
        complete().map_err(|failure| self.named(failure))
    }

    fn named(&self, failure: Failure) -> Failure {
        Failure::new(failure.kind, format!("ConfigFile ({}): {failure}", self.location))
    }
}

impl StackWide {
    /// Completes and checks the settings. Returns them as TOML too.
    pub fn apply(&self, mut settings: Table, table: &str) -> Result<(String, Config), ConfigError> {
        settings.insert("state".into(), format!("dynamodb://{table}").into());
        settings.extend(self.interval.clone().map(|interval| ("interval".to_owned(), interval.into())));
        if let (true, Some(Value::Table(pools))) = (self.dry_run, settings.get_mut("pools")) {
            for pool in pools.iter_mut().filter_map(|(_, pool)| pool.as_table_mut()) {
                pool.insert("dry_run".into(), true.into());
            }
        }
        let mut config = Config::from_table(settings.clone())?;
        if !settings.contains_key("interval") {
            let has_target = config.pools.values().any(|pool| matches!(pool.rule, Rule::WaitTarget(_)));
            settings.insert("interval".into(), if has_target { "10s" } else { "1m" }.into());
            config = Config::from_table(settings.clone())?;
        }

        let mut problems = Vec::new();
        if config.interval() > MINUTE {
            problems
                .push(format!("interval ({}) is longer than the stack's schedule; use 1m or less", config.interval));
        }
        for (name, pool) in &config.pools {
            let found = unfit_for_lambda(pool, &settings["pools"][name]);
            problems.extend(found.into_iter().map(|problem| format!("pool {name:?}: {problem}")));
        }
        if problems.is_empty() { Ok((settings.to_string(), config)) } else { Err(ConfigError { problems }) }
    }
}

fn unfit_for_lambda(pool: &Pool, written: &Value) -> Vec<String> {
    let queues = pool.queues.iter().map(|queue| ("queue", queue.source.kind(), queue.source.is_local()));
    let mut problems = Vec::new();
    for (role, kind, is_local) in queues.chain([("fleet", pool.fleet.kind(), pool.fleet.is_local())]) {
        if is_local {
            problems.push(format!("its {kind} {role} needs the scaler's own machine; run it with `headcount run`"));
        } else if let Some((_, feature, _)) = OPTIONAL_KINDS.iter().find(|(name, _, built)| *name == kind && !built) {
            problems.push(format!(
                "the functions were built without the {kind} {role}; add \"{feature}\" to the default features in \
                 shared/stack/Cargo.toml and run `sam build` again"
            ));
        }
    }
    problems.extend(local_secret(written).map(|secret| {
        format!("the functions cannot reach the secret {secret:?}; keep it in \"ssm:NAME\" or \"secretsmanager:ID\"")
    }));
    problems
}

fn local_secret(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => ["env:", "file:"].iter().any(|place| text.starts_with(place)).then_some(text),
        Value::Array(values) => values.iter().find_map(local_secret),
        Value::Table(table) => {
            // These hold the user's own text, where a colon means nothing.
            let plain = ["rule", "name", "env", "command"];
            table.iter().filter(|(key, _)| !plain.contains(&key.as_str())).find_map(|(_, value)| local_secret(value))
        }
        _ => None,
    }
}
