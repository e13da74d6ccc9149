//! Turns the stack's parameters into a configuration, and its problems into sentences that name a parameter.

use std::collections::BTreeMap;

use headcount_core::config::{Config, ConfigError, WorkerMode, sqs_shown};
use toml::{Table, Value};

use crate::source::{ConfigFile, Source, StackWide};

#[derive(Clone, Copy)]
enum Form {
    Text,
    /// A number, `true` or a table, as TOML writes it.
    Toml,
    /// `1=1,10=2`, with colons or braces if the user likes.
    Bands,
}

/// A parameter, the setting that it fills, and how it is written.
type Setting = (&'static str, &'static str, Form);

const POOL_SETTINGS: [Setting; 13] = [
    ("Min", "min", Form::Toml),
    ("Max", "max", Form::Toml),
    ("Slots", "slots", Form::Toml),
    ("Workers", "workers", Form::Text),
    ("Release", "release", Form::Text),
    ("IdleTime", "idle_time", Form::Text),
    ("BootTime", "boot_time", Form::Text),
    ("BootDeadline", "boot_deadline", Form::Text),
    ("RoundToZones", "round_to_zones", Form::Toml),
    ("UnreadableFloor", "unreadable_floor", Form::Toml),
    ("Schedule", "schedule", Form::Toml),
    ("HourlyPrice", "hourly_price", Form::Toml),
    ("AuditQueue", "audit_queue", Form::Text),
];

const RULE_SETTINGS: [(&str, Setting); 16] = [
    ("queue-size", ("ItemsPerInstance", "items_per_instance", Form::Toml)),
    ("queue-size", ("MaxWait", "max_wait", Form::Text)),
    ("queue-size", ("CountRunning", "count_running", Form::Toml)),
    ("item-age", ("MaxAge", "max_age", Form::Text)),
    ("item-age", ("Algorithm", "algorithm", Form::Text)),
    ("item-age", ("ResizeBy", "resize_by", Form::Toml)),
    ("item-age", ("CalmTime", "calm_time", Form::Text)),
    ("item-age", ("Sample", "sample", Form::Toml)),
    ("item-age", ("Regexp", "regexp", Form::Text)),
    ("steps", ("Steps", "steps", Form::Bands)),
    ("steps", ("Cooldown", "cooldown", Form::Text)),
    ("ratios", ("Ratios", "ratios", Form::Bands)),
    ("add-remove", ("Length", "length", Form::Toml)),
    ("wait-target", ("TargetWait", "wait", Form::Text)),
    ("wait-target", ("JobTime", "job_time", Form::Text)),
    ("wait-target", ("SpareCap", "spare_cap", Form::Toml)),
];

const ONE_POOL_ONLY: [&str; 4] = ["Queue", "Group", "Rule", "PoolName"];
const FILE_ONLY: [&str; 4] = ["ResourcePrefix", "AllowSecrets", "AllowEcs", "AllowSpotFleet"];
/// The template's defaults, other than "" and "false". They are the configuration's own.
const DEFAULTS: [(&str, &str); 4] = [("Min", "1"), ("Max", "20"), ("Slots", "1"), ("Rule", "queue-size")];
const LISTS: [&str; 3] = ["Queue", "Steps", "Ratios"];
const SQS_ADDRESSES: [&str; 2] = ["Queue", "AuditQueue"];

/// The stack's parameters, by name.
#[derive(Debug, Clone, serde::Deserialize)]
pub struct Parameters(pub BTreeMap<String, String>);

impl Parameters {
    /// The value, if the user changed it.
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name)?.trim();
        (!matches!(value, "" | "false") && !DEFAULTS.contains(&(name, value))).then_some(value)
    }

    /// The configuration of a stack that has no `ConfigFile`.
    pub fn config(&self, stack_name: &str, table: &str) -> Result<Config, ConfigError> {
        self.one_pool(stack_name, table).map(|(_, config)| config)
    }

    /// Also returns the configuration, unless it is in a file.
    pub(crate) fn source(&self, stack_name: &str, table: &str) -> Result<(Source, Option<Config>), ConfigError> {
        let Some(location) = self.given("ConfigFile") else {
            return self.one_pool(stack_name, table).map(|(toml, config)| (Source::Text(toml), Some(config)));
        };
        let of_one_pool = ONE_POOL_ONLY.into_iter().chain(settings().map(|(name, ..)| name));
        // This was once the default, and CloudFormation keeps a stack's values from one update to the next.
        let of_one_pool = of_one_pool.filter(|&name| (name, self.given(name)) != ("Workers", Some("unknown")));
        self.refuse(of_one_pool, "has no effect beside ConfigFile; set it in the file and clear the parameter")?;
        self.stack_wide().apply(Table::new(), table).map_err(name_parameters)?;
        Ok((Source::File(ConfigFile { location: location.to_owned(), stack_wide: self.stack_wide() }), None))
    }

    fn one_pool(&self, stack_name: &str, table: &str) -> Result<(String, Config), ConfigError> {
        self.refuse(FILE_ONLY.into_iter(), "has no effect without ConfigFile; clear it")?;
        let required = |name, what| self.given(name).ok_or(format!("{name} is empty; give {what}, or set ConfigFile"));
        let (queues, group) = (
            required("Queue", "the SQS queue's URL, ARN or name")?,
            required("Group", "the Auto Scaling group's name")?,
        );
        self.given("Workers").ok_or_else(workers_missing)?;
        let cut_short = LISTS.into_iter().filter(|name| self.given(name).is_some_and(|list| list.ends_with(',')));
        self.refuse(cut_short, "ends in a comma, as it does when SAM has cut it at a space; write it with no spaces")?;
        let queues = queues.split(',').map(str::trim).filter(|queue| !queue.is_empty());

        let mut pool = self.fill(POOL_SETTINGS.into_iter())?;
        pool.insert("fleet".into(), toml::toml! { kind = "asg" name = group }.into());
        pool.insert(
            "queues".into(),
            queues.map(|url| toml::toml! { kind = "sqs" url = url }).collect::<Vec<_>>().into(),
        );
        pool.insert("rule".into(), self.rule()?.into());
        let pools = Table::from_iter([(self.given("PoolName").unwrap_or(stack_name).to_owned(), pool.into())]);
        self.stack_wide().apply(Table::from_iter([("pools".to_owned(), pools.into())]), table).map_err(name_parameters)
    }

    fn rule(&self) -> Result<Table, ConfigError> {
        let unnamed = if self.given("TargetWait").is_some() { "wait-target" } else { "queue-size" };
        let kind = self.given("Rule").unwrap_or(unnamed);
        for (rule, (name, ..)) in RULE_SETTINGS.into_iter().filter(|(rule, _)| *rule != kind) {
            self.refuse([name].into_iter(), &format!("is for the {rule} rule, not {kind}; clear it or change Rule"))?;
        }
        for (rule, name, example) in [("item-age", "MaxAge", "30s"), ("add-remove", "Length", "100")] {
            if rule == kind && self.given(name).is_none() {
                return Err(format!("{name} is empty, and the {rule} rule needs it; set it, as in {example}").into());
            }
        }
        let mut rule = self.fill(RULE_SETTINGS.into_iter().map(|(_, setting)| setting))?;
        rule.insert("kind".into(), kind.into());
        Ok(rule)
    }

    fn stack_wide(&self) -> StackWide {
        StackWide { interval: self.given("Interval").map(str::to_owned), dry_run: self.given("DryRun").is_some() }
    }

    fn fill(&self, settings: impl Iterator<Item = Setting>) -> Result<Table, String> {
        let given = settings.filter_map(|(name, key, form)| Some((name, key, form, self.given(name)?)));
        given
            .map(|(name, key, form, text)| match form.read(text) {
                Ok(value) => Ok((key.to_owned(), value)),
                Err(problem) => Err(format!("{name} ({text}) cannot be read: {problem}")),
            })
            .collect()
    }

    fn refuse<'a>(&self, names: impl Iterator<Item = &'a str>, why: &str) -> Result<(), ConfigError> {
        let problem = |name| {
            let value = self.given(name)?;
            let shown = if SQS_ADDRESSES.contains(&name) { sqs_shown(value) } else { value };
            Some(format!("{name} ({shown}) {why}"))
        };
        let problems: Vec<_> = names.filter_map(problem).collect();
        if problems.is_empty() { Ok(()) } else { Err(ConfigError { problems }) }
    }
}

impl Form {
    fn read(self, text: &str) -> Result<Value, String> {
        let toml = |text: &str| text.parse::<Value>().map_err(|error| error.message().to_owned());
        match self {
            Self::Text => Ok(text.into()),
            // People write 05 and .5, which TOML refuses.
            Self::Toml => text.parse().map(Value::Integer).or(text.parse().map(Value::Float)).or_else(|_| toml(text)),
            Self::Bands => toml(&format!("{{{}}}", text.trim_matches(['{', '}', ',', ' ']).replace(':', "=")))
                .map_err(|problem| format!("{problem}; write it as in 1=1,10=2")),
        }
    }
}

fn workers_missing() -> String {
    let choices = WorkerMode::CHOICES.map(|(word, meaning)| format!("Workers={word} if {meaning}"));
    format!("Workers is not set, and a guess could end a running job; give {}", choices.join("; or "))
}

fn settings() -> impl Iterator<Item = Setting> {
    POOL_SETTINGS.into_iter().chain(RULE_SETTINGS.map(|(_, setting)| setting))
}

/// Puts the parameters that each problem speaks of in place of the pool's name.
fn name_parameters(error: ConfigError) -> ConfigError {
    let others = [("Queue", "url"), ("Queue", "queue"), ("Interval", "interval"), ("Steps", "the step from")];
    let keys: Vec<_> = settings().map(|(name, key, _)| (name, key)).chain(others).collect();
    let reword = |problem: String| {
        let (place, rest) = problem.split_once(": ").filter(|_| problem.starts_with("pool")).unwrap_or(("", &problem));
        // After "pools.NAME." comes the path of the setting. A sentence has the setting first, or before its value.
        let path: Vec<&str> = place.split('.').skip(2).collect();
        let about = |key: &str| match path.last() {
            Some(last) if path[0] == "rule" => *last == key,
            Some(_) => path[0] == key,
            None => {
                let mentions = [format!(" {key} ("), format!(" {key} \"")];
                rest.starts_with(&format!("{key} ")) || mentions.iter().any(|mention| rest.contains(mention))
            }
        };
        let mut names: Vec<&str> = keys.iter().filter(|(_, key)| about(key)).map(|(name, _)| *name).collect();
        names.dedup();
        if names.is_empty() { problem.clone() } else { format!("{}: {rest}", names.join(", ")) }
    };
    ConfigError { problems: error.problems.into_iter().map(reword).collect() }
}
