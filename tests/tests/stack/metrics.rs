//! What is published, and that the alarms, the dashboard and the bill agree with it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use headcount_stack::cost;
use headcount_stack::metrics::NAMESPACE;
use headcount_tests::aws::{Fault, unique};
use headcount_tests::lambda::{Template, text_of};
use regex::Regex;
use serde_json::Value;

use crate::world::{World, assert_says, pool_toml};

#[tokio::test]
async fn an_empty_queue_is_zero_and_an_unreadable_one_is_an_error_with_no_value() -> Result<()> {
    let mut world = World::deployed(0, &[("Min", "0")]).await?.with_clock().await?;
    let counts = ["JobsWaiting", "JobsRunning", "JobsDelayed", "WaitAge", "BacklogPerWorker"];
    world.stack.publish().await?;
    for name in counts {
        assert_eq!(world.metric(name).await?, Some(0.0), "{name}");
    }

    world.send(8).await?;
    world.account.receive(&world.queue, 2).await?;
    let delayed = world.account.aws.sqs_client().send_message().queue_url(&world.queue).delay_seconds(900);
    delayed.message_body("later").send().await?;
    world.stack.publish().await?;
    world.account.set_desired(&world.name, 3).await?;
    world.wait_minutes(2);
    world.stack.publish().await?;
    for (name, range) in counts.into_iter().zip([6.0..=6.0, 2.0..=2.0, 1.0..=1.0, 120.0..=300.0, 2.0..=2.0]) {
        assert!(world.metric(name).await?.is_some_and(|value| range.contains(&value)), "{name}");
    }

    world.publisher_calls.inject("GetQueueAttributes", Fault::Deny);
    world.wait_minutes(30);
    assert_says(&world.stack.publish().await.unwrap_err().to_string(), "sqs:GetQueueAttributes");
    for name in counts {
        assert_eq!(world.metric(name).await?, None, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn the_bill_counts_the_series_and_calls_of_a_steady_minute() -> Result<()> {
    let mut world = World::deployed(1, &[("Dashboard", "false")]).await?.with_clock().await?;
    world.stack.scaler = world.stack.site.start(&world.stack.template, "ScalerFunction").await?;
    // The first tick adopts the group, and the second notes in the history that all is quiet.
    for _ in 0..3 {
        world.wait_minutes(1);
        let _ = (world.scaler_calls.take_calls(), world.publisher_calls.take_calls());
        world.tick().await?;
        world.stack.publish().await?;
    }
    assert_eq!(world.published().await?.len(), cost::STEADY_SERIES as usize);
    let (scaler, publisher) = (&world.scaler_calls, &world.publisher_calls);
    assert_eq!(scaler.count("UpdateItem"), cost::WRITES_PER_TICK as usize);
    assert!(publisher.count("UpdateItem") <= cost::WRITES_PER_READING as usize);
    for action in ["PutMetricData", "GetQueueAttributes"] {
        assert_eq!((scaler.count(action), publisher.count(action)), (1, 1), "{action}");
    }
    assert_eq!(world.stack.template.all("AWS::CloudWatch::Alarm").len(), cost::ALARMS as usize);
    let item =
        world.account.aws.store(&format!("{}-state", world.name)).get(&[format!("pool#asg {}", world.name)]).await?;
    let bytes: usize = item[0].iter().map(|(name, value)| name.len() + value.len()).sum();
    assert!((100.0..cost::ITEM_KB * 1024.0).contains(&(bytes as f64)), "{bytes} bytes");
    Ok(())
}

/// Brings about a surplus that cannot be released, and then a fleet held at its max with an unhealthy instance.
async fn have_trouble(world: &mut World) -> Result<()> {
    world.send(1).await?;
    world.account.receive(&world.queue, 1).await?;
    for _ in 0..3 {
        world.stack.scale_for(Duration::from_secs(58)).await?;
        world.wait_minutes(11);
    }
    world.send(40).await?;
    world.stack.scale().await?;
    let unhealthy = Fault::edit(|xml| xml.replacen(">Healthy<", ">Unhealthy<", 1));
    world.scaler_calls.inject("DescribeAutoScalingGroups", unhealthy);
    world.stack.scale().await?;
    world.stack.publish().await
}

async fn assert_alarms_are_fed(world: &World) -> Result<()> {
    for (id, alarm) in world.stack.template.all("AWS::CloudWatch::Alarm") {
        assert_eq!((&alarm["Namespace"], &alarm["Unit"]), (&NAMESPACE.into(), &Value::Null), "{id}");
        let (name, statistic) = (text_of(&alarm["MetricName"]), text_of(&alarm["Statistic"]));
        assert!(!world.series(&name, &alarm["Dimensions"], &statistic).await?.is_empty(), "{id} gets no {name}");
    }
    Ok(())
}

#[tokio::test]
async fn every_alarm_of_one_pool_watches_a_series_that_is_published() -> Result<()> {
    let mut world = World::deployed(3, &[("Max", "3"), ("Release", "when-idle")]).await?.with_clock().await?;
    have_trouble(&mut world).await?;
    assert_alarms_are_fed(&world).await
}

#[tokio::test]
async fn every_alarm_of_a_file_and_every_line_of_the_dashboard_shows_what_is_published() -> Result<()> {
    let mut world = World::new(3).await?.with_clock().await?;
    let (target, closed) = (unique("target"), unique("closed"));
    let target_queue = world.account.create_queue(&target, &[]).await?;
    for (name, queue) in [(&target, &target_queue), (&closed, &world.account.create_queue(&closed, &[]).await?)] {
        world.account.send(queue, 0..20).await?;
        world.account.create_group(name, 2, 5).await?;
    }
    let file = [
        "interval = '1m'\n[profiles.never]\nperiods = []\n".to_owned(),
        pool_toml("plain", &world.name, "max = 3\nrelease = 'when-idle'\nhourly_price = 0.17"),
        pool_toml("target", &target, "max = 2\nrule = { kind = 'wait-target', wait = '30s', job_time = '1m' }"),
        pool_toml("closed", &closed, "min = 0\nworkers = 'interruptible'\nrelease = 'when-idle'")
            .replace("}]", ", profile = 'never' }]"),
    ];
    let location = world.write_file(&file.concat()).await?;
    world.stack.update(&[("ConfigFile", &location)]).await?;
    world.stack.scale().await?;
    // A wait is known once jobs have started.
    world.account.receive(&target_queue, 2).await?;
    world.wait_minutes(1);
    have_trouble(&mut world).await?;
    assert_alarms_are_fed(&world).await?;
    assert_eq!(world.metric_of(Some("closed"), "JobsHeld").await?, Some(20.0));
    assert_eq!(world.metric_of(Some("closed"), "WaitAge").await?, Some(0.0));

    let published = world.published().await?;
    let of_pools: BTreeSet<&str> = published.iter().filter(|it| it.1.is_some()).map(|it| &*it.0).collect();
    let search = format!(
        r#"^SEARCH\('\{{{NAMESPACE},Pool,Stack\}} Stack="{}" MetricName="(\w+)"', '(Maximum|Minimum|Sum)', (60|3600)\)$"#,
        world.name
    );
    let (search, log_line) = (Regex::new(&search)?, world.stack.decisions().pop().unwrap());
    for widget in widgets(&world.stack.template)? {
        for line in widget["properties"]["metrics"].as_array().into_iter().flatten() {
            let expression = text_of(&line[0]["expression"]);
            let name = &search.captures(&expression).unwrap_or_else(|| panic!("{expression}"))[1];
            assert!(of_pools.contains(name), "{name} is not among {of_pools:?}");
        }
        if let Some(query) = widget["properties"]["query"].as_str() {
            assert_says(query, &format!("SOURCE '{}'", world.stack.template.value_of("ScalerLogs")));
            let fields = query.split(" | ").find_map(|step| step.strip_prefix("fields @timestamp, ")).unwrap();
            assert!(fields.split(", ").all(|field| !log_line[field].is_null()), "{log_line} lacks one of {fields}");
        }
    }
    Ok(())
}

fn widgets(template: &Template) -> Result<Vec<Value>> {
    let mut body: Value = serde_json::from_str(&text_of(&template.properties("Overview").unwrap()["DashboardBody"]))?;
    Ok(serde_json::from_value(body["widgets"].take())?)
}

/// The rules of CloudWatch's "Dashboard Body Structure and Syntax" that bear on these widgets.
#[test]
fn the_dashboard_has_the_documented_structure() -> Result<()> {
    let mut template = Template::new("stack", &[])?;
    template.attributes.insert("Settings.AlarmWaitSeconds".into(), "900".into());
    let mut taken = BTreeSet::new();
    for widget in widgets(&template)? {
        let [x, y, width, height] = ["x", "y", "width", "height"].map(|key| widget[key].as_u64().unwrap());
        assert!(width > 0 && x + width <= 24 && (1..=1000).contains(&height), "{widget}");
        assert!((x..x + width).all(|x| (y..y + height).all(|y| taken.insert((x, y)))), "{widget} overlaps");

        let properties = widget["properties"].as_object().unwrap();
        let (required, optional): (&[&str], &[&str]) = match widget["type"].as_str().unwrap() {
            "metric" => (&["region", "metrics"], &["title", "view", "annotations"]),
            "log" => (&["region", "query"], &["title", "view"]),
            "alarm" => (&["alarms"], &["title"]),
            other => panic!("{other} is not checked"),
        };
        assert!(required.iter().all(|key| properties.contains_key(*key)), "{widget}");
        assert!(properties.keys().all(|key| required.contains(&&**key) || optional.contains(&&**key)), "{widget}");
        let lines = widget["properties"]["metrics"].as_array().cloned().unwrap_or_default();
        let ids: BTreeSet<String> = lines.iter().map(|line| text_of(&line[0]["id"])).collect();
        assert!(ids.len() == lines.len() && ids.iter().all(|id| id.starts_with(char::is_lowercase)), "{widget}");
        let marks = widget["properties"]["annotations"]["horizontal"].as_array();
        assert!(marks.into_iter().flatten().all(|mark| mark["value"].is_number()), "{widget}");
    }
    assert!(!taken.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_alarm_that_takes_no_data_for_a_fault_does_not_ring_on_a_new_stack() -> Result<()> {
    let world = World::deployed(1, &[]).await?;
    let alarms = world.stack.template.all("AWS::CloudWatch::Alarm");
    let wary: Vec<_> = alarms.iter().filter(|(_, alarm)| alarm["TreatMissingData"] == "breaching").collect();
    assert_eq!(wary.len(), 2);
    for (id, alarm) in wary {
        let warm_up = alarm["WarmUpConfiguration"]["WarmUpPeriodDurationInMinutes"].as_u64();
        assert!(warm_up >= alarm["EvaluationPeriods"].as_u64(), "{id}");
        let (name, statistic) = (text_of(&alarm["MetricName"]), text_of(&alarm["Statistic"]));
        let first = world.series(&name, &alarm["Dimensions"], &statistic).await?.pop_first();
        let this_minute = world.stack.now().as_second() / 60;
        assert!(first.is_some_and(|(minute, value)| minute < this_minute && value >= 1.0), "{id}: {first:?}");
    }
    Ok(())
}

#[test]
fn the_dashboards_link_goes_to_the_partitions_own_console() -> Result<()> {
    let mut template = Template::new("stack", &[])?;
    for (partition, host) in [
        ("aws", "console.aws.amazon.com"),
        ("aws-us-gov", "console.amazonaws-us-gov.com"),
        ("aws-cn", "console.amazonaws.cn"),
    ] {
        template.attributes.insert("AWS::Partition".into(), partition.into());
        assert_says(&template.output("DashboardUrl"), &format!("https://{host}/cloudwatch/"));
    }
    Ok(())
}
