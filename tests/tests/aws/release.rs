//! When a surplus instance goes, and when it must not.

use headcount_core::{Cause, Obstacle, Reason, Workers};
use headcount_tests::aws::Fault;

use crate::rig::{EAGER, Rig, assert_reason};

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";
const WHEN_IDLE: &str = "min = 0\nrelease = 'when-idle'\nidle_time = '1m'";

#[tokio::test]
async fn idle_instances_go_at_minute_55_with_one_decrement_each_and_never_below_min() {
    let rig = Rig::with_group(3).await;
    let engine = rig.engine("");
    rig.go_to_minute(&engine, 48).await;
    assert_reason(&rig.ticks(&engine, 6).await, |it| {
        matches!(it, Reason::Kept { surplus: Workers(2), because: Obstacle::PaidHour(_) })
    });
    assert_eq!(rig.proxy.count(TERMINATE), 0);

    rig.go_to_minute(&engine, 55).await;
    assert_reason(&rig.tick(&engine).await, |it| {
        matches!(it, Reason::Released { cause: Cause::EndOfPaidHour { .. }, .. })
    });
    assert_eq!(rig.sizes(&engine, 3).await, [1, 1, 1]);
    assert_eq!(
        (rig.instances().await.len(), rig.proxy.count(TERMINATE), rig.proxy.count("SetDesiredCapacity")),
        (1, 2, 0)
    );
}

#[tokio::test]
async fn an_instance_that_misses_its_window_is_kept_for_the_next_hour_and_reported() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine("min = 0");
    rig.go_to_minute(&engine, 50).await;
    rig.ticks(&engine, 4).await;
    rig.go_to_minute(&engine, 60).await;
    assert_reason(&rig.tick(&engine).await, |it| matches!(it, Reason::MissedWindow { .. }));
    assert_eq!(rig.desired().await, 1);
    rig.go_to_minute(&engine, 118).await;
    assert_eq!(rig.sizes(&engine, 1).await, [0]);
}

#[tokio::test]
async fn auto_keeps_only_hourly_instances_for_their_paid_hour() {
    let rig = Rig::with_group(2).await;
    let suse = rig.instances().await.remove(0);
    let id = format!("<instanceId>{suse}</instanceId>");
    let edit = move |xml: String| xml.replace(&id, &format!("{id}<usageOperation>RunInstances:000g</usageOperation>"));
    rig.proxy.inject("DescribeInstances", Fault::edit(edit));
    let engine = rig.engine("min = 0\nrelease = 'auto'\nidle_time = '1m'");
    rig.ticks(&engine, 7).await;
    assert_eq!(rig.instances().await, [suse]);
    rig.go_to_minute(&engine, 56).await;
    assert_eq!(rig.sizes(&engine, 1).await, [0]);
}

#[tokio::test]
async fn a_running_job_keeps_the_fleet_and_its_end_must_be_seen_for_two_minutes() {
    let rig = Rig::with_group(2).await;
    let engine = rig.engine(WHEN_IDLE);
    rig.send(1).await;
    let job = rig.account.receive(&rig.url, 1).await.unwrap();
    assert_eq!(rig.sizes(&engine, 8).await, [2; 8]);
    rig.account.delete(&rig.url, &job).await.unwrap();
    assert_eq!(rig.sizes(&engine, 3).await, [2, 2, 0]);
}

#[tokio::test]
async fn a_delayed_job_is_no_backlog_and_no_quiet() {
    let rig = Rig::with_group(1).await;
    let send = rig.account.aws.sqs_client().send_message().queue_url(&rig.url).message_body("later");
    send.delay_seconds(900).send().await.unwrap();
    let decision = rig.ticks(&rig.engine(WHEN_IDLE), 5).await;
    assert_eq!((decision.summary.waiting, decision.summary.delayed, rig.desired().await), (Some(0), Some(1), 1));
}

#[tokio::test]
async fn a_job_that_arrives_after_the_decision_stops_the_release() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine(WHEN_IDLE);
    rig.ticks(&engine, 2).await;
    rig.send(1).await;
    rig.proxy.inject_once("GetQueueAttributes", Fault::edit(|json| json.replace("\"1\"", "\"0\"")));
    assert!(rig.tick(&engine).await.what().contains("a job arrived"));
    assert_eq!(rig.proxy.count(TERMINATE), 0);
}

#[tokio::test]
async fn cpu_use_vetoes_a_release() {
    let rig = Rig::with_group(3).await;
    let ids = rig.instances().await;
    let engine = rig.engine(WHEN_IDLE);
    rig.put_metric("AWS/EC2", "CPUUtilization", ("InstanceId", &ids[0]), 120, 80.0).await;
    rig.put_metric("AWS/EC2", "CPUUtilization", ("InstanceId", &ids[1]), 420, 80.0).await;
    rig.put_metric("AWS/EC2", "CPUUtilization", ("InstanceId", &ids[1]), 120, 1.0).await;
    rig.ticks(&engine, 2).await;
    assert_eq!(rig.proxy.count("GetMetricData"), 0, "it is billed, so it is read only before a release");
    rig.tick(&engine).await;
    assert_eq!(rig.instances().await, ids[..1]);
}

#[tokio::test]
async fn a_veto_that_lasts_is_billed_once_a_minute_at_any_interval() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine(WHEN_IDLE);
    rig.put_metric("AWS/EC2", "CPUUtilization", ("InstanceId", &rig.instances().await[0]), 60, 80.0).await;
    rig.ticks(&engine, 2).await;
    for _ in 0..12 {
        assert!(!engine.tick().await[0].failed());
        rig.advance(10);
    }
    assert_eq!((rig.proxy.count("GetMetricData"), rig.desired().await), (2, 1));
}

#[tokio::test]
async fn interruptible_workers_go_while_jobs_run_but_leave_enough_for_them() {
    let rig = Rig::with_group(4).await;
    rig.pretend_counts(0, 2, 0);
    assert_eq!(rig.sizes(&rig.engine(EAGER), 2).await, [2, 2]);
}

#[tokio::test]
async fn self_protecting_workers_see_only_a_lower_desired_capacity() {
    let rig = Rig::with_group(3).await;
    let busy = rig.instances().await.remove(0);
    let protect = rig.autoscaling().set_instance_protection().auto_scaling_group_name(&rig.name).instance_ids(&busy);
    protect.protected_from_scale_in(true).send().await.unwrap();
    rig.pretend_counts(0, 1, 0);
    rig.ticks(&rig.engine("min = 0\nworkers = 'self-protecting'\nidle_time = '1m'"), 3).await;
    assert_eq!(rig.instances().await, [busy]);
    assert_eq!(rig.writes(), ["CreateOrUpdateTags", "SuspendProcesses", "SetDesiredCapacity"]);
}

#[tokio::test]
async fn the_groups_own_min_is_never_crossed() {
    let rig = Rig::with_group(3).await;
    rig.autoscaling().update_auto_scaling_group().auto_scaling_group_name(&rig.name).min_size(2).send().await.unwrap();
    assert_eq!(rig.sizes(&rig.engine(EAGER), 4).await, [2; 4]);
    assert_eq!(rig.proxy.count(TERMINATE), 1);
}

#[tokio::test]
async fn a_group_above_its_desired_capacity_is_not_decremented_again() {
    let rig = Rig::with_group(3).await;
    let engine = rig.engine("min = 1\nworkers = 'interruptible'");
    rig.tick(&engine).await;
    rig.account.set_desired(&rig.name, 1).await.unwrap();
    assert_eq!(rig.instances().await.len(), 3, "protection holds them");
    rig.proxy.inject(TERMINATE, crate::rig::result(TERMINATE, ""));
    rig.tick(&engine).await;
    let decrements: Vec<_> = rig
        .proxy
        .calls_of(TERMINATE)
        .iter()
        .map(|call| call.params()["ShouldDecrementDesiredCapacity"].clone())
        .collect();
    assert_eq!(decrements, ["false", "false"]);
}
