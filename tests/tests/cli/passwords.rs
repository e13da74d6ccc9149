//! A password that is typed in the wrong place is refused, and shows nowhere.

use anyhow::{Context, Result};
use headcount_runtime::Config;
use headcount_tests::aws::shared_moto;
use serde_json::Value as Json;
use toml::{Table, Value};

use crate::site::{Ended, Site, pool};

const PASSWORD: &str = "hunter2";
const HOLDERS: [&str; 7] = [
    "redis://:hunter2@127.0.0.1:9/0",
    "https://me:hunter2@127.0.0.1:9/1/jobs",
    "dynamodb://me:hunter2@table",
    "env:amqp://me:hunter2@127.0.0.1",
    "file:amqp://me:hunter2@127.0.0.1",
    "ssm:amqp://me:hunter2@127.0.0.1",
    "host=127.0.0.1 password=hunter2",
];

/// One table of each type, with every setting that it needs.
const BASE: &str = r#"
[pools.p]
fleet = { kind = "asg", name = "g" }
queues = [{ kind = "sqs", url = "q" }]
rule = { kind = "queue-size" }
workers = "agent"
schedule = { periods = [{ start = "1:00", end = "2:00" }] }
[profiles.p]
periods = [{ start = "1:00", end = "2:00" }]
[node_groups.p]
include = [{ id = "i-1" }]
[budgets.p]
max = 1
"#;
/// Each table's place in [`BASE`], and its type in the schema.
const TABLES: [(&str, &str); 12] = [
    ("", ""),
    ("pools.p", "Pool"),
    ("pools.p.fleet", "FleetConfig"),
    ("pools.p.queues", "QueueConfig"),
    ("pools.p.rule", "Rule"),
    ("pools.p.schedule", "SizeSchedule"),
    ("pools.p.schedule.periods", "SizePeriod"),
    ("profiles.p", "Profile"),
    ("profiles.p.periods", "Period"),
    ("node_groups.p", "NodeGroup"),
    ("node_groups.p.include", "Selector"),
    ("budgets.p", "Budget"),
];
/// A valid table of each kind.
const KINDS: &str = r#"
FleetConfig = [
  { kind = "asg", name = "g" }, { kind = "spot-fleet", id = "s" }, { kind = "ecs", service = "s" },
  { kind = "heroku", app = "a", process = "w", api_key = "env:KEY" }, { kind = "kubernetes", deployment = "d" },
  { kind = "docker", image = "i" }, { kind = "swarm", service = "s" }, { kind = "processes", command = "w" },
  { kind = "marathon", url = "http://127.0.0.1:9", app = "a" }, { kind = "command", get = "g", set = "s" },
  { kind = "custom", name = "c" },
]
QueueConfig = [
  { kind = "sqs", url = "q" }, { kind = "rabbitmq", url = "http://127.0.0.1:9", name = "q", password = "env:KEY" },
  { kind = "nsq", nsqd = "http://127.0.0.1:9", topic = "t", channel = "c" }, { kind = "command", command = "c" },
  { kind = "azure", name = "q", url = "http://127.0.0.1:9" }, { kind = "custom", name = "c" },
  { kind = "redis", url = "rediss://127.0.0.1:9", name = "q", layout = "list" },
]
Rule = [
  { kind = "queue-size" }, { kind = "item-age", max_age = "1m" }, { kind = "steps" }, { kind = "ratios" },
  { kind = "add-remove", length = 1 }, { kind = "wait-target" },
]
"#;

/// Through a list, to its first table.
fn table_at<'a>(file: &'a mut Table, path: &str) -> &'a mut Table {
    path.split_terminator('.').fold(file, |table, key| match &mut table[key] {
        Value::Array(items) => items[0].as_table_mut().unwrap(),
        value => value.as_table_mut().unwrap(),
    })
}

fn keys(schema: &Json) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}

/// The settings come from the schema, so a new one is tried too.
#[test]
fn no_setting_takes_it_or_repeats_it() -> Result<()> {
    let (schema, kinds) = (Config::schema(), KINDS.parse::<Table>()?);
    for (path, name) in TABLES {
        let section = if name.is_empty() { &schema } else { &schema["$defs"][name] };
        for variant in section["oneOf"].as_array().map_or(std::slice::from_ref(section), Vec::as_slice) {
            let mut file: Table = BASE.parse()?;
            if let Some(kind) = variant["properties"]["kind"]["const"].as_str() {
                let sample = kinds[name].as_array().into_iter().flatten().find(|it| it["kind"].as_str() == Some(kind));
                *table_at(&mut file, path) = sample.and_then(Value::as_table).context(kind.to_owned())?.clone();
            }
            Config::parse(&file.to_string())?;
            for holder in HOLDERS {
                keys(section)
                    .chain(keys(variant))
                    .chain([holder])
                    .for_each(|key| try_setting(&file, path, key, holder));
            }
        }
    }
    Ok(())
}

fn try_setting(file: &Table, path: &str, key: &str, holder: &str) {
    let as_key = Table::from_iter([(holder.to_owned(), Value::from(1))]);
    for value in [Value::from(holder), Value::from(vec![holder]), Value::from(as_key)] {
        let mut file = file.clone();
        table_at(&mut file, path).insert(key.to_owned(), value);
        for parsed in [Config::parse(&file.to_string()), Config::from_table(file)] {
            match parsed {
                // A tag is only ever compared.
                Ok(_) => assert_eq!(key, "tag", "{path}.{key} takes {holder}"),
                Err(error) => assert!(!error.to_string().contains(PASSWORD), "{path}.{key}: {error}"),
            }
        }
    }
}

#[test]
fn a_command_may_pass_it_on_but_not_be_named_by_it() {
    let with = |settings: &str| {
        Config::parse(&BASE.replace(r#"kind = "sqs", url = "q""#, &format!("kind = 'command', {settings}")))
    };
    with("command = ['/opt/My Tools/count', '-u', 'redis://:hunter2@h'], env = { URL = 'redis://:hunter2@h' }")
        .unwrap();
    for command in ["['count -a hunter2']", "['/bin/count -a hunter2 a/b']", "'PASS=hunter2'", "'count;hunter2'"] {
        let error = with(&format!("command = {command}")).map(drop).unwrap_err().to_string();
        assert!(error.contains("list its words") && !error.contains(PASSWORD), "{error}");
    }
}

#[track_caller]
fn assert_clean(site: &Site, ended: &Ended) -> Result<()> {
    assert!(!format!("{ended:?}").contains(PASSWORD), "{ended:#?}");
    for file in site.files()?.iter().filter(|file| *file != "headcount.toml") {
        assert!(!site.read(file).contains(PASSWORD), "{file}");
    }
    Ok(())
}

/// As a shell makes of "env:$PASSWORD".
#[test]
fn a_secret_in_place_of_its_name_is_not_shown_or_stored() -> Result<()> {
    for kind in ["env", "file", "ssm", "secretsmanager"] {
        let secrets = format!("name = 'jobs', secrets = {{ KEY = '{kind}:{PASSWORD}' }}");
        let site = Site::on(shared_moto(), &pool("jobs", "").replace("name = 'jobs'", &secrets))?;
        site.set("jobs", 1, 1)?;
        for line in ["run --once", "check"] {
            let ended = site.run(line)?;
            ended.expect(1, &["queue jobs cannot be read", "[hidden]"]);
            assert_clean(&site, &ended)?;
        }
    }
    Ok(())
}

#[test]
fn no_flag_takes_it_or_repeats_it() -> Result<()> {
    let site = Site::new(&pool("jobs", ""))?;
    let url = HOLDERS[0];
    for line in ["", "status ", "check --config ", "run --listen=", "record --queue ", "init --group ", "simulate "] {
        let ended = site.run(&format!("{line}{url}"))?;
        ended.expect(2, &["holds a password"]);
        assert_clean(&site, &ended)?;
    }
    let ended = Ended::of(site.command("run")?.env("HEADCOUNT_LISTEN", url))?;
    ended.expect(2, &["--listen"]);
    assert_clean(&site, &ended)
}
