//! Each rule's worked examples, from real messages to the group's desired capacity.

use std::time::Duration;

use headcount_core::spec::Algorithm;
use headcount_core::{AgeSource, Jobs, Limit, Reason, Workers};

use crate::rig::{EAGER, Rig, assert_reason, result};

#[tokio::test]
async fn queue_size_runs_a_worker_for_every_ten_jobs() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine("");
    rig.send(50).await;
    assert_eq!(rig.sizes(&engine, 2).await, [5, 5]);

    rig.account.set_desired(&rig.name, 8).await.unwrap();
    rig.send(50).await;
    assert_reason(&rig.tick(&engine).await, |it| {
        *it == Reason::Backlog { waiting: Jobs(100), per_worker: 10, need: Workers(10) }
    });
    assert_eq!(rig.instances().await.len(), 10);
}

#[tokio::test]
async fn ten_thousand_jobs_ask_for_a_thousand_workers_in_one_tick() {
    let rig = Rig::with_group(1).await;
    rig.pretend_counts(10_000, 0, 0);
    rig.proxy.inject("SetDesiredCapacity", result("SetDesiredCapacity", ""));
    rig.tick(&rig.engine("max = 1000")).await;
    let asked: Vec<_> =
        rig.proxy.calls_of("SetDesiredCapacity").iter().map(|call| call.params()["DesiredCapacity"].clone()).collect();
    assert_eq!(asked, ["1000"]);
}

#[tokio::test]
async fn booting_workers_count() {
    let rig = Rig::with_group(0).await;
    let engine = rig.engine("max = 100\nrule = { kind = 'queue-size', items_per_instance = 1 }");
    rig.pretend_counts(6, 3, 0);
    rig.pretend_states(&["Pending"; 20]);
    assert_eq!(rig.sizes(&engine, 3).await, [6, 6, 6]);
    assert_eq!(rig.tick(&engine).await.summary.booting, 6);
    assert_eq!(rig.proxy.count("SetInstanceProtection"), 0, "a pending instance cannot be protected");
}

#[tokio::test]
async fn the_pools_max_and_the_groups_both_bind() {
    let rig = Rig::with_group(0).await;
    rig.pretend_counts(500, 0, 0);
    assert_eq!(rig.sizes(&rig.engine("max = 2"), 1).await, [2]);

    rig.autoscaling().update_auto_scaling_group().auto_scaling_group_name(&rig.name).max_size(3).send().await.unwrap();
    assert_reason(&rig.tick(&rig.engine("")).await, |it| {
        matches!(it, Reason::Capped { to: Workers(3), by: Limit::Fleet, .. })
    });
    assert_eq!(rig.desired().await, 3);
}

#[tokio::test]
async fn under_every_rule_one_job_starts_a_worker() {
    for rule in [
        "kind = 'queue-size'",
        "kind = 'item-age', max_age = '10m'",
        "kind = 'steps', steps = { 100 = 5 }",
        "kind = 'ratios', ratios = { 50 = 2 }",
        "kind = 'add-remove', length = 50",
        "kind = 'wait-target', wait = '10m', job_time = '10m'",
    ] {
        let rig = Rig::with_group(0).await;
        rig.send(1).await;
        rig.tick(&rig.engine(&format!("min = 0\nrule = {{ {rule} }}"))).await;
        assert!(rig.desired().await >= 1, "{rule}");
    }
}

#[tokio::test]
async fn item_age_adds_and_then_holds_for_the_calm_time() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine(
        "rule = { kind = 'item-age', max_age = '30s', algorithm = 'max_10', resize_by = 2, calm_time = '10m' }",
    );
    rig.send(3).await;
    assert_eq!(rig.sizes(&engine, 12).await, [1, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 5]);
    assert_eq!(rig.proxy.count("ReceiveMessage"), 0, "nobody asked for sampling");
}

#[tokio::test]
async fn item_age_reads_the_jobs_own_timestamps() {
    let rig = Rig::with_group(5).await;
    let regexp = r"/created_at=(\d\d\d\d-\d\d-\d\d \d\d:\d\d:\d\d UTC)/";
    let engine = rig.engine(&format!("rule = {{ kind = 'item-age', max_age = '120s', regexp = '{regexp}' }}"));
    let job = |age| format!("created_at={}", (rig.now() - Duration::from_secs(age)).strftime("%F %T UTC"));
    rig.account.send(&rig.url, [job(100), job(300), "no time here".to_owned()]).await.unwrap();

    let sampled = AgeSource::Sampled { algorithm: Algorithm::Average, messages: 3, unmatched: 1 };
    assert_reason(
        &rig.tick(&engine).await,
        |it| matches!(it, Reason::Age { source, add: Workers(1), .. } if *source == sampled),
    );
    assert_eq!(rig.desired().await, 6);
    assert_eq!(rig.account.receive(&rig.url, 10).await.unwrap().len(), 3, "sampled jobs stay visible");
}

#[tokio::test]
async fn a_young_age_metric_caps_a_long_run_of_waiting() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine("rule = { kind = 'item-age', max_age = '30s' }");
    rig.send(3).await;
    rig.put_metric("AWS/SQS", "ApproximateAgeOfOldestMessage", ("QueueName", &rig.name), 0, 5.0).await;
    assert_reason(&rig.ticks(&engine, 3).await, |it| {
        matches!(it, Reason::Age { source: AgeSource::Service, add: Workers(0), .. })
    });
    assert_eq!(rig.desired().await, 1);

    rig.advance(300);
    assert_reason(&rig.tick(&engine).await, |it| {
        matches!(it, Reason::Age { source: AgeSource::Waiting, add: Workers(1), .. })
    });
}

#[tokio::test]
async fn one_long_job_is_no_backlog() {
    let rig = Rig::with_group(1).await;
    rig.pretend_counts(0, 1, 0);
    rig.put_metric("AWS/SQS", "ApproximateAgeOfOldestMessage", ("QueueName", &rig.name), 0, 1200.0).await;
    assert_eq!(rig.sizes(&rig.engine("rule = { kind = 'item-age', max_age = '30s' }"), 3).await, [1, 1, 1]);
}

#[tokio::test]
async fn steps_add_once_a_minute() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine("rule = { kind = 'steps' }");
    rig.send(9).await;
    engine.tick().await;
    assert_eq!(rig.sizes(&engine, 2).await, [2, 3]);
    rig.send(1).await;
    assert_eq!(rig.sizes(&engine, 1).await, [13]);
}

#[tokio::test]
async fn scale_out_can_be_rounded_to_the_zones() {
    let rig = Rig::with_group(0).await;
    rig.send(21).await;
    assert_eq!(rig.sizes(&rig.engine("round_to_zones = true"), 1).await, [4]);
}

#[tokio::test]
async fn ratios_count_waiting_and_running_jobs() {
    let rig = Rig::with_group(0).await;
    let engine = rig.engine("min = 0\nrule = { kind = 'ratios', ratios = { 1 = 1, 10 = 2, 30 = 5 } }");
    for (more, workers) in [(1, 1), (9, 2), (20, 5)] {
        rig.send(more).await;
        rig.account.receive(&rig.url, 1).await.unwrap();
        assert_eq!(rig.sizes(&engine, 1).await, [workers]);
    }
}

#[tokio::test]
async fn add_remove_moves_by_one_and_does_not_flap() {
    let rig = Rig::with_group(2).await;
    let engine = rig.engine(&format!("{EAGER}rule = {{ kind = 'add-remove', length = 20 }}"));
    rig.pretend_counts(21, 0, 0);
    assert_eq!(rig.sizes(&engine, 1).await, [3]);
    rig.pretend_counts(19, 0, 0);
    assert_eq!(rig.sizes(&engine, 4).await, [3; 4]);
    rig.pretend_counts(1, 0, 0);
    assert_eq!(rig.sizes(&engine, 1).await, [2]);
}
