//! Turns the stack's parameters into a configuration, and its problems into ones that name a parameter.

use std::collections::BTreeMap;

use headcount_aws::sqs::sqs_shown;
use headcount_config::{ConfigError, DEFAULT_MAX, DEFAULT_MIN, DEFAULT_SLOTS};
use headcount_core::spec::{Problem, Rule, Step, WorkerMode};
use headcount_runtime::Config;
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

/// A parameter that fills one setting of the pool, or of its rule.
struct Parameter {
    name: &'static str,
    setting: &'static str,
    form: Form,
    /// The kind of rule that has the setting. `None` if the pool has it.
    rule: Option<&'static str>,
}

const fn of_pool(name: &'static str, setting: &'static str, form: Form) -> Parameter {
    Parameter { name, setting, form, rule: None }
}

const fn of_rule(rule: &'static str, name: &'static str, setting: &'static str, form: Form) -> Parameter {
    Parameter { name, setting, form, rule: Some(rule) }
}

const PARAMETERS: &[Parameter] = &[
    of_pool("Min", "min", Form::Toml),
    of_pool("Max", "max", Form::Toml),
    of_pool("Slots", "slots", Form::Toml),
    of_pool("Workers", "workers", Form::Text),
    of_pool("Release", "release", Form::Text),
    of_pool("IdleTime", "idle_time", Form::Text),
    of_pool("GracePeriod", "grace_period", Form::Text),
    of_pool("BootTime", "boot_time", Form::Text),
    of_pool("BootDeadline", "boot_deadline", Form::Text),
    of_pool("RoundToZones", "round_to_zones", Form::Toml),
    of_pool("UnreadableFloor", "unreadable_floor", Form::Toml),
    of_pool("Schedule", "schedule", Form::Toml),
    of_pool("HourlyPrice", "hourly_price", Form::Toml),
    of_pool("AuditQueue", "audit_queue", Form::Text),
    of_rule("queue-size", "ItemsPerInstance", "items_per_instance", Form::Toml),
    of_rule("queue-size", "MaxWait", "max_wait", Form::Text),
    of_rule("queue-size", "CountRunning", "count_running", Form::Toml),
    of_rule("item-age", "MaxAge", "max_age", Form::Text),
    of_rule("item-age", "Algorithm", "algorithm", Form::Text),
    of_rule("item-age", "ResizeBy", "resize_by", Form::Toml),
    of_rule("item-age", "CalmTime", "calm_time", Form::Text),
    of_rule("item-age", "Sample", "sample", Form::Toml),
    of_rule("item-age", "Regexp", "regexp", Form::Text),
    of_rule("steps", "Steps", "steps", Form::Bands),
    of_rule("steps", "Cooldown", "cooldown", Form::Text),
    of_rule("ratios", "Ratios", "ratios", Form::Bands),
    of_rule("add-remove", "Length", "length", Form::Toml),
    of_rule("wait-target", "TargetWait", "wait", Form::Text),
    of_rule("wait-target", "JobTime", "job_time", Form::Text),
    of_rule("wait-target", "SpareCap", "spare_cap", Form::Toml),
];

const ONE_POOL_ONLY: [&str; 4] = ["Queue", "Group", "Rule", "PoolName"];
const FILE_ONLY: [&str; 4] = ["ResourcePrefix", "AllowSecrets", "AllowEcs", "AllowSpotFleet"];
const LISTS: [&str; 3] = ["Queue", "Steps", "Ratios"];
const SQS_ADDRESSES: [&str; 2] = ["Queue", "AuditQueue"];

/// The stack's parameters, by name.
#[derive(Debug, Clone, serde::Deserialize)]
pub struct Parameters(pub BTreeMap<String, String>);

impl Parameters {
    /// The value, if the user changed it.
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name)?.trim();
        let is_default = matches!(value, "" | "false") || template_default(name).as_deref() == Some(value);
        (!is_default).then_some(value)
    }

    /// The configuration of a stack that has no `ConfigFile`.
    pub fn config(&self, stack_name: &str, table: &str) -> Result<Config, ConfigError> {
        self.one_pool(stack_name, table).map(|(_, config)| config)
    }

    /// Also returns the configuration, unless it is in a file.
    pub(crate) fn source(&self, stack_name: &str, table: &str) -> Result<(Source, Option<Config>), ConfigError> {
        let Some(location) = self.given("ConfigFile") else {
            let (toml, config) = self.one_pool(stack_name, table)?;
            return Ok((Source::Text(toml), Some(config)));
        };
        let of_one_pool = ONE_POOL_ONLY.into_iter().chain(PARAMETERS.iter().map(|parameter| parameter.name));
        // This was once the default, and CloudFormation keeps a stack's values from one update to the next.
        let of_one_pool = of_one_pool.filter(|&name| (name, self.given(name)) != ("Workers", Some("unknown")));
        self.refuse(of_one_pool, "has no effect beside ConfigFile", "set it in the file and clear the parameter")?;
        self.stack_wide().apply(Table::new(), table).map_err(name_parameters)?;
        let file = ConfigFile { location: location.to_owned(), stack_wide: self.stack_wide() };
        Ok((Source::File(file), None))
    }

    fn one_pool(&self, stack_name: &str, table: &str) -> Result<(String, Config), ConfigError> {
        self.refuse(FILE_ONLY, "has no effect without ConfigFile", "clear it")?;
        let queues = self.required("Queue", "the SQS queue's URL, ARN or name")?;
        let group = self.required("Group", "the Auto Scaling group's name")?;
        self.given("Workers").ok_or_else(workers_missing)?;
        let cut_short = LISTS.into_iter().filter(|name| self.given(name).is_some_and(|list| list.ends_with(',')));
        self.refuse(
            cut_short,
            "ends in a comma, as it does when SAM has cut it at a space",
            "write it with no spaces",
        )?;

        let urls = queues.split(',').map(str::trim).filter(|url| !url.is_empty());
        let queues: Vec<Table> = urls.map(|url| toml::toml! { kind = "sqs" url = url }).collect();
        let mut pool = self.settings_of(None)?;
        pool.insert("fleet".into(), toml::toml! { kind = "asg" name = group }.into());
        pool.insert("queues".into(), queues.into());
        pool.insert("rule".into(), self.rule()?.into());
        let name = self.given("PoolName").unwrap_or(stack_name);
        let pools = Table::from_iter([(name.to_owned(), pool.into())]);
        self.stack_wide().apply(toml::toml! { pools = pools }, table).map_err(name_parameters)
    }

    fn required(&self, name: &str, what: &str) -> Result<&str, Problem> {
        let missing = || Problem::new(&[], format!("{name} is empty"), format!("give {what}, or set ConfigFile"));
        self.given(name).ok_or_else(missing)
    }

    fn rule(&self) -> Result<Table, ConfigError> {
        let unnamed = if self.given("TargetWait").is_some() { "wait-target" } else { Rule::default().kind() };
        let kind = self.given("Rule").unwrap_or(unnamed);
        for parameter in PARAMETERS {
            if let Some(rule) = parameter.rule.filter(|&rule| rule != kind) {
                let why = format!("is for the {rule} rule, not {kind}");
                self.refuse([parameter.name], &why, "clear it or change Rule")?;
            }
        }
        for (rule, name, example) in [("item-age", "MaxAge", "30s"), ("add-remove", "Length", "100")] {
            if rule == kind && self.given(name).is_none() {
                let problem = format!("{name} is empty, and the {rule} rule needs it");
                return Err(Problem::new(&[], problem, format!("set it, as in {example}")).into());
            }
        }
        let mut rule = self.settings_of(Some(kind))?;
        rule.insert("kind".into(), kind.into());
        Ok(rule)
    }

    fn stack_wide(&self) -> StackWide {
        StackWide { interval: self.given("Interval").map(str::to_owned), dry_run: self.given("DryRun").is_some() }
    }

    /// The settings that were given for this kind of rule, or with `None` for the pool itself.
    fn settings_of(&self, rule: Option<&str>) -> Result<Table, Problem> {
        let mut settings = Table::new();
        for parameter in PARAMETERS.iter().filter(|parameter| parameter.rule == rule) {
            if let Some(text) = self.given(parameter.name) {
                settings.insert(parameter.setting.to_owned(), parameter.read(text)?);
            }
        }
        Ok(settings)
    }

    /// Fails with a problem for each of the parameters that was given.
    fn refuse<'a>(&self, names: impl IntoIterator<Item = &'a str>, why: &str, fix: &str) -> Result<(), ConfigError> {
        let mut problems = Vec::new();
        for name in names {
            let Some(value) = self.given(name) else { continue };
            let value = if SQS_ADDRESSES.contains(&name) { sqs_shown(value) } else { value };
            problems.push(Problem::new(&[], format!("{name} ({value}) {why}"), fix));
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }
}

impl Parameter {
    fn read(&self, text: &str) -> Result<Value, Problem> {
        let unreadable = |error: toml::de::Error, fix| {
            Problem::new(&[], format!("{} ({text}) cannot be read: {}", self.name, error.message()), fix)
        };
        match self.form {
            Form::Text => Ok(text.into()),
            Form::Toml => {
                // People write 05 and .5, which TOML refuses.
                let number = text.parse().map(Value::Integer).or(text.parse().map(Value::Float));
                number.or_else(|_| text.parse()).map_err(|error| unreadable(error, "write it as TOML does"))
            }
            Form::Bands => {
                let rows = text.trim_matches(['{', '}', ',', ' ']).replace(':', "=");
                format!("{{{rows}}}").parse().map_err(|error| unreadable(error, "write it as in 1=1,10=2"))
            }
        }
    }
}

/// The template's defaults, other than "" and "false". They are the configuration's own.
fn template_default(name: &str) -> Option<String> {
    match name {
        "Min" => Some(DEFAULT_MIN.to_string()),
        "Max" => Some(DEFAULT_MAX.to_string()),
        "Slots" => Some(DEFAULT_SLOTS.to_string()),
        "Rule" => Some(Rule::default().kind().to_owned()),
        _ => None,
    }
}

fn workers_missing() -> Problem {
    let choices = WorkerMode::CHOICES.map(|(word, meaning)| format!("Workers={word} if {meaning}"));
    let fix = format!("give {}", choices.join("; or "));
    Problem::new(&[], "Workers is not set, and a guess could end a running job", fix)
}

/// Puts the parameters that each problem is about in place of its path.
fn name_parameters(mut error: ConfigError) -> ConfigError {
    for problem in &mut error.problems {
        let names = parameters_in(problem);
        if !names.is_empty() {
            problem.path.retain(|step| matches!(step, Step::Item { .. }) && !problem.settings.is_empty());
            problem.problem = format!("{}: {}", names.join(", "), problem.describe());
            problem.path.clear();
        }
    }
    error
}

fn parameters_in(problem: &Problem) -> Vec<&'static str> {
    let keys = problem.keys();
    let settings = match keys[..] {
        ["pools", _] | ["pools", _, "rule"] | [] => problem.settings.clone(),
        ["pools", _, "rule", setting, ..] | ["pools", _, setting, ..] | [setting, ..] => vec![setting],
    };
    let name_of = |setting| match setting {
        "queues" => Some("Queue"),
        "fleet" => Some("Group"),
        "name" => Some("PoolName"),
        "interval" => Some("Interval"),
        _ => PARAMETERS.iter().find(|parameter| parameter.setting == setting).map(|parameter| parameter.name),
    };
    settings.into_iter().filter_map(name_of).collect()
}
