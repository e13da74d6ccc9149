//! Where the stack's configuration comes from, and what the stack asks of it beyond being valid.

use std::time::Duration;

use headcount_config::{ConfigError, is_about_lacking_kind};
use headcount_core::Failure;
use headcount_core::redact::quoted;
use headcount_core::spec::{Pool, Problems, Rule, Span, Step};
use headcount_core::time::MINUTE;
use headcount_engine::timed;
use headcount_runtime::Config;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::Stack;

/// The configuration in force must fit in one DynamoDB item of 400 KB, beside the pools that are leaving.
const MAX_FILE_BYTES: usize = 200 << 10;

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
    /// The file as it was typed.
    pub async fn fetch(&self, stack: &Stack) -> Result<String, Failure> {
        timed(stack.aws.read_config_file(&self.location, MAX_FILE_BYTES)).await.map_err(|failure| self.named(failure))
    }

    /// Checks the file's text, and turns it into the TOML to put in force.
    pub fn complete(&self, text: &str, stack: &Stack) -> Result<String, Failure> {
        let complete = || {
            // Parsed as typed first, so that a problem has its line.
            if Config::parse(text).map_err(with_stack_fixes).map_err(Failure::refused)?.pools.is_empty() {
                return Err(Failure::refused("it has no pools; add one, or delete the stack"));
            }
            let settings = text.parse().map_err(|error: toml::de::Error| Failure::refused(error.message()))?;
            self.stack_wide.apply(settings, &stack.table).map(|(toml, _)| toml).map_err(Failure::refused)
        };
        complete().map_err(|failure| self.named(failure))
    }

    fn named(&self, failure: Failure) -> Failure {
        failure.after(format_args!("ConfigFile ({}): ", self.location))
    }
}

impl StackWide {
    /// Completes and checks the settings. Returns them as TOML too.
    pub fn apply(&self, mut settings: Table, table: &str) -> Result<(String, Config), ConfigError> {
        settings.insert("state".into(), format!("dynamodb://{table}").into());
        if let Some(interval) = &self.interval {
            settings.insert("interval".into(), interval.as_str().into());
        }
        if let (true, Some(Value::Table(pools))) = (self.dry_run, settings.get_mut("pools")) {
            for pool in pools.iter_mut().filter_map(|(_, pool)| pool.as_table_mut()) {
                pool.insert("dry_run".into(), true.into());
            }
        }
        let mut config = Config::from_table(settings.clone())?;
        if !settings.contains_key("interval") {
            settings.insert("interval".into(), default_interval(&config).to_string().into());
            config = Config::from_table(settings.clone())?;
        }

        let mut problems = Problems::default();
        if config.interval() > MINUTE {
            let problem = format!("interval ({}) is longer than the stack's schedule", config.interval);
            problems.add(&["interval"], problem, "use 1m or less");
        }
        for (name, pool) in &config.pools {
            let written = &settings["pools"][name];
            problems.within(Step::entry("pools", name), |problems| check_for_lambda(pool, written, problems));
        }
        if problems.0.is_empty() { Ok((settings.to_string(), config)) } else { Err(problems.0.into()) }
    }
}

/// The interval of a stack that names none. Only wait-target is worth a function that runs all the time.
pub fn default_interval(config: &Config) -> Span {
    let has_target = config.pools.values().any(|pool| matches!(pool.rule, Rule::WaitTarget(_)));
    Span(if has_target { Duration::from_secs(10) } else { MINUTE })
}

/// The functions get their features from this crate's manifest.
fn with_stack_fixes(mut error: ConfigError) -> ConfigError {
    for problem in error.problems.iter_mut().filter(|problem| is_about_lacking_kind(problem)) {
        problem.fix =
            "add \"all-kinds\" to the default features in shared/stack/Cargo.toml and run `sam build` again, \
                       or if it needs the scaler's own machine, run it with `headcount run`"
                .to_owned();
    }
    error
}

fn check_for_lambda(pool: &Pool, written: &Value, problems: &mut Problems) {
    let as_daemon = "run it with `headcount run`";
    for queue in pool.queues.iter().filter(|queue| queue.abilities.is_local) {
        problems.add(&["queues"], format!("its {} queue needs the scaler's own machine", queue.kind), as_daemon);
    }
    if pool.fleet.abilities.is_local {
        problems.add(&["fleet"], format!("its {} fleet needs the scaler's own machine", pool.fleet.kind), as_daemon);
    }
    if let Some(secret) = local_secret(written) {
        let problem = format!("the functions cannot reach the secret {}", quoted(secret));
        problems.add(&["fleet", "queues"], problem, "keep it in \"ssm:NAME\" or \"secretsmanager:ID\"");
    }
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

#[cfg(test)]
mod tests {
    use headcount_config::{Custom, Kind, Kinds};

    use super::*;

    #[derive(Debug, Clone)]
    struct Lean;

    impl Kinds for Lean {
        type Queue = Custom;
        type Fleet = Custom;

        fn queues() -> Vec<Kind<Custom>> {
            Vec::new()
        }

        fn fleets() -> Vec<Kind<Custom>> {
            vec![Kind::lacking("swarm", "docker")]
        }
    }

    #[test]
    fn a_kind_that_the_functions_lack_is_named_with_its_feature_and_the_manifest() {
        let file = "[pools.a]\nfleet = { kind = 'swarm', service = 'a' }\nqueues = []";
        let error = with_stack_fixes(headcount_config::Config::<Lean>::parse(file).unwrap_err()).to_string();
        assert!(error.starts_with("pool \"a\": fleet: kind \"swarm\" needs the \"docker\" feature"), "{error}");
        assert!(error.contains("add \"all-kinds\" to the default features in shared/stack/Cargo.toml"), "{error}");
    }
}
