//! From the template's parameters to the configuration.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use headcount_core::spec::{Release, Rule, WorkerMode};
use headcount_runtime::Config;
use headcount_stack::parameters::Parameters;
use headcount_tests::lambda::{Template, text_of};

use crate::world::assert_says;

fn config(given: &[(&str, &str)]) -> Result<Config> {
    let template =
        Template::new("stack", &[&[("Queue", "jobs"), ("Group", "workers"), ("Workers", "unknown")], given].concat())?;
    let passed = template.properties("Settings").expect("it has no condition")["Parameters"].take();
    Ok(serde_json::from_value::<Parameters>(passed)?.config("stack", "table")?)
}

#[test]
fn the_defaults_are_the_configurations_own() -> Result<()> {
    let file = "interval = '1m'\n[pools.stack]\nfleet = { kind = 'asg', name = 'workers' }\n\
                queues = [{ kind = 'sqs', url = 'jobs' }]\nworkers = 'unknown'";
    assert_eq!(format!("{:?}", config(&[])?.pools), format!("{:?}", Config::parse(file)?.pools));
    Ok(())
}

#[test]
fn every_setting_of_one_pool_is_a_parameter_and_every_parameter_is_grouped_and_described() -> Result<()> {
    let document = Template::new("stack", &[])?.document;
    let declared = document["Parameters"].as_object().unwrap();
    let groups = document["Metadata"]["AWS::CloudFormation::Interface"]["ParameterGroups"].as_array().unwrap();
    let grouped = groups.iter().flat_map(|group| group["Parameters"].as_array().unwrap());
    assert_eq!(
        grouped.filter_map(|it| it.as_str()).collect::<BTreeSet<_>>(),
        declared.keys().map(String::as_str).collect()
    );
    assert!(declared.values().all(|parameter| parameter["Description"].is_string()));

    let schema = Config::schema();
    let rules = schema["$defs"]["Rule"]["oneOf"].as_array().unwrap().iter();
    let rules = rules.map(|rule| rule["$ref"].as_str().map_or(rule, |path| schema.pointer(&path[1..]).unwrap()));
    let settings = rules.chain([&schema["$defs"]["Pool"]]).flat_map(|it| it["properties"].as_object().unwrap().keys());
    let have: BTreeSet<String> = declared.keys().map(|name| name.to_lowercase()).collect();
    let lacking: BTreeSet<&str> =
        settings.map(String::as_str).filter(|key| *key != "kind" && !have.contains(&key.replace('_', ""))).collect();
    // Three have another name, and three mean nothing with one pool.
    assert_eq!(lacking, ["fleet", "queues", "wait", "budget", "priority", "weight"].into());
    Ok(())
}

#[test]
fn a_target_wait_selects_its_rule_a_short_interval_and_the_auto_release() -> Result<()> {
    let config = config(&[("TargetWait", "1m 30s")])?;
    let pool = &config.pools["stack"];
    assert!(matches!(&pool.rule, Rule::WaitTarget(rule) if rule.wait.0 == Duration::from_secs(90)));
    assert_eq!((config.interval().as_secs(), pool.release), (10, Release::Auto));
    Ok(())
}

#[test]
fn values_are_read_as_people_type_them() -> Result<()> {
    for table in ["1=1,10=2,30=5", "{1: 1, 10: 2, 30: 5}", "{ 1 = 1, 10 = 2, 30 = 5, }"] {
        let config = config(&[("Rule", "ratios"), ("Ratios", table)])?;
        assert!(
            matches!(&config.pools["stack"].rule, Rule::Ratios(rule) if rule.ratios.0 == [(1, 1), (10, 2), (30, 5)].into())
        );
    }
    let regexp = r"/created_at=(\d\d\d\d-\d\d-\d\d \d\d:\d\d:\d\d UTC)/";
    let schedule = r#"{ time_zone = "Europe/London", periods = [{ days = ["mon-fri"], start = "9:00", end = "17:00", min = 5 }] }"#;
    let config = config(&[
        ("Queue", "a, arn:aws:sqs:us-east-1:123456789012:b"),
        ("Rule", "item-age"),
        ("MaxAge", "30s"),
        ("Regexp", regexp),
        ("HourlyPrice", ".17"),
        ("Schedule", schedule),
    ])?;
    let pool = &config.pools["stack"];
    let Rule::ItemAge(rule) = &pool.rule else { panic!("{:?}", pool.rule) };
    assert!(rule.regexp.as_ref().unwrap().0.is_match("created_at=2027-01-02 10:00:00 UTC"));
    assert_eq!(
        (pool.queues.len(), pool.hourly_price.map(|price| price.0), pool.schedule.is_some()),
        (2, Some(0.17), true)
    );
    Ok(())
}

#[test]
fn a_wrong_value_is_refused_by_its_parameters_name() {
    for (given, message) in [
        (&[("Queue", "")][..], "Queue is empty; give"),
        (&[("Queue", "a,")], "Queue (a,) ends in a comma"),
        (&[("Rule", "ratios"), ("Ratios", "1=1,")], "Ratios (1=1,) ends in a comma"),
        (&[("MaxWait", "0s")], "MaxWait: max_wait"),
        (&[("TargetWait", "2m"), ("CountRunning", "true")], "CountRunning (true) is for the queue-size rule"),
        (&[("Queue", "my jobs")], "Queue: queue 1: url (\"my jobs\") is no SQS queue"),
        (&[("Group", "arn:aws:autoscaling:x")], "Group must be the name of an Auto Scaling group"),
        (&[("Min", "8"), ("Max", "4")], "Min, Max: min (8) exceeds max (4); lower min or raise max"),
        (&[("Min", "1.5")], "Min: invalid type"),
        (&[("ItemsPerInstance", "0")], "ItemsPerInstance: items_per_instance (0) is out of range"),
        (&[("TargetWait", "120")], "TargetWait must be a duration with its unit"),
        (&[("TargetWait", "2 moons")], "TargetWait: \"2 moons\" is not a duration"),
        (&[("TargetWait", "2m"), ("Rule", "steps")], "TargetWait (2m) is for the wait-target rule, not steps"),
        (&[("MaxAge", "30s")], "MaxAge (30s) is for the item-age rule, not queue-size"),
        (&[("Rule", "item-age")], "MaxAge is empty, and the item-age rule needs it"),
        (&[("Rule", "item-age"), ("MaxAge", "1m"), ("Regexp", "/at=.*/")], "Regexp: the regexp /at=.*/ has no capture"),
        (&[("Rule", "steps"), ("Steps", "1=1,10")], "Steps (1=1,10) cannot be read"),
        (&[("Rule", "steps"), ("Steps", "1=0")], "Steps: the step from 1 (0) is out of range"),
        (&[("Workers", "self-protecting"), ("Release", "minute-55")], "Workers, Release: release \"minute-55\" cannot"),
        (&[("Schedule", "{ time_zone = 'Mars/Base', periods = [] }")], "Schedule: "),
        (&[("Interval", "5m")], "Interval: interval (5m) is longer than the stack's schedule"),
        (&[("AuditQueue", "jobs")], "AuditQueue: audit_queue (\"jobs\") is also a job queue"),
        (&[("ResourcePrefix", "team")], "ResourcePrefix (team) has no effect without ConfigFile"),
    ] {
        assert_says(&config(given).expect_err(message).to_string(), message);
    }
}

#[test]
fn a_deploy_without_workers_is_given_the_choices() -> Result<()> {
    let by_function = config(&[("Workers", "")]).unwrap_err().to_string();
    let document = Template::new("stack", &[])?.document;
    let by_template = text_of(&document["Rules"]["WorkersIsNeverGuessed"]["Assertions"][0]["AssertDescription"]);
    for (word, _) in WorkerMode::CHOICES {
        assert_says(&by_function, &format!("Workers={word} if"));
        assert_says(&by_template, &format!("Workers={word} if"));
    }
    assert_eq!(document["Parameters"]["Workers"]["Default"], "");
    Ok(())
}

#[test]
fn the_default_rule_takes_a_wait_and_counts_running_jobs() -> Result<()> {
    for (text, seconds) in [("90s", Some(90)), ("off", None)] {
        let config = config(&[("MaxWait", text), ("CountRunning", "true")])?;
        let Rule::QueueSize(rule) = &config.pools["stack"].rule else { panic!("it is the default") };
        assert_eq!((rule.max_wait.0.map(|wait| wait.0.as_secs()), rule.count_running), (seconds, true));
    }
    Ok(())
}

#[test]
fn no_example_has_a_space_and_each_is_valid() -> Result<()> {
    let document = Template::new("stack", &[])?.document;
    let spaced = regex::Regex::new(r"\d[hms] \d|=\d+, | = ")?;
    assert_eq!(spaced.find(&document["Parameters"].to_string()), None);
    let description = text_of(&document["Parameters"]["Schedule"]["Description"]);
    let config = config(&[("Schedule", description.rsplit(' ').next().unwrap())])?;
    assert!(config.pools["stack"].schedule.is_some());
    Ok(())
}

#[test]
fn credentials_in_a_queues_address_are_never_quoted() {
    let address = "sqs://AKIAKEY:hunter2@";
    for given in [[("Queue", address)], [("AuditQueue", address)], [("Queue", "sqs://AKIAKEY:hunter2,")]] {
        let all = [("Queue", "jobs"), ("Group", "workers"), ("Workers", "agent")].into_iter().chain(given);
        let unchecked = Parameters(all.map(|(name, value)| (name.into(), value.into())).collect());
        for error in [config(&given).unwrap_err().to_string(), unchecked.config("s", "t").unwrap_err().to_string()] {
            assert!(error.contains(given[0].0) && !error.contains("hunter2"), "{error}");
        }
    }
}
