//! The engine when AWS, another run or an operator gets in its way.

use std::time::Duration;

use headcount_core::{FailureKind, Obstacle, Reason, Workers};
use headcount_engine::Effect;
use headcount_tests::aws::Fault;

use crate::rig::{EAGER, Rig, assert_reason, invalid, result};

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

#[tokio::test]
async fn two_runs_at_once_make_one_change() {
    let mut rig = Rig::with_group(1).await;
    rig.send(1).await;
    let one = rig.engine("rule = { kind = 'steps' }");
    rig.restart();
    let other = rig.engine("rule = { kind = 'steps' }");
    rig.proxy.inject("SetDesiredCapacity", Fault::Delay(Duration::from_millis(300)));
    let (first, second) = tokio::join!(one.tick(), other.tick());
    assert!(!first[0].failed() && !second[0].failed());
    assert_eq!((rig.proxy.count("SetDesiredCapacity"), rig.desired().await), (1, 2));
}

#[tokio::test]
async fn a_call_that_goes_wrong_never_shrinks_a_fleet() {
    let mut rig = Rig::with_group(2).await;
    let settings = "min = 0\nrelease = 'when-idle'\nidle_time = '0s'";
    for action in
        ["GetMetricData", "GetQueueAttributes", "DescribeAutoScalingGroups", "UpdateItem", "SetInstanceProtection"]
    {
        for fault in [Fault::Throttle, Fault::Fail, Fault::Deny] {
            rig.restart();
            let engine = rig.engine(settings);
            rig.proxy.inject(action, fault);
            let unprotect = rig.autoscaling().set_instance_protection().auto_scaling_group_name(&rig.name);
            unprotect
                .set_instance_ids(Some(rig.instances().await))
                .protected_from_scale_in(false)
                .send()
                .await
                .unwrap();
            let mut failed = false;
            for _ in 0..3 {
                failed |= engine.tick().await[0].failed();
                rig.advance(60);
            }
            assert!(failed, "{action} was not reported");
            assert_eq!(rig.desired().await, 2, "{action}");
            rig.proxy.heal();
        }
    }
    assert_eq!(rig.sizes(&rig.engine(settings), 3).await[2], 0, "without a fault it does shrink");
}

#[tokio::test]
async fn a_queue_that_never_answers_holds_the_fleet() {
    let rig = Rig::with_group(2).await;
    rig.proxy.inject("GetQueueAttributes", Fault::TimeOut);
    let decision = rig.tick(&rig.engine(EAGER)).await;
    assert_reason(
        &decision,
        |it| matches!(it, Reason::QueueUnreadable { failure, .. } if failure.kind == FailureKind::Uncertain),
    );
    assert_eq!((decision.summary.waiting, rig.desired().await), (None, 2));
}

#[tokio::test]
async fn a_terminate_call_that_took_effect_unseen_is_not_repeated() {
    let rig = Rig::with_group(3).await;
    let engine = rig.engine(&EAGER.replace("min = 0", "min = 2"));
    rig.proxy.inject(TERMINATE, Fault::FailAfterEffect);
    let last = rig.tick(&engine).await.outcomes.pop().unwrap();
    assert!(matches!(last.result, Effect::Failed { failure } if failure.may_have_taken_effect()));
    assert_eq!(rig.sizes(&engine, 4).await, [2; 4]);
    assert_eq!(rig.proxy.count(TERMINATE), 1);
}

#[tokio::test]
async fn a_refused_release_is_tried_again() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine(EAGER);
    rig.proxy.inject_once(
        TERMINATE,
        invalid("Terminating instance without replacement will violate group's min size constraint."),
    );
    assert_eq!(rig.sizes(&engine, 2).await, [1, 0]);
}

#[tokio::test]
async fn a_lease_whose_reply_was_lost_is_still_ours() {
    let rig = Rig::with_group(0).await;
    rig.proxy.inject_once("UpdateItem", Fault::FailAfterEffect);
    assert_eq!(rig.sizes(&rig.engine(""), 1).await, [1]);
}

#[tokio::test]
async fn the_lease_of_a_run_that_died_expires_without_the_tables_help() {
    let rig = Rig::with_group(0).await;
    let engine = rig.engine("");
    rig.proxy.inject("GetQueueAttributes", Fault::TimeOut);
    let asked = async {
        while rig.proxy.count("GetQueueAttributes") == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! { _ = engine.tick() => panic!("the tick ended"), () = asked => rig.proxy.heal() }
    assert_eq!(engine.tick().await[0].decision, None);
    rig.advance(60);
    assert_eq!(rig.sizes(&engine, 1).await, [1]);
}

#[tokio::test]
async fn scale_out_needs_neither_ec2_nor_the_groups_history() {
    let rig = Rig::with_group(1).await;
    rig.pretend_states(&["Terminating"]);
    for action in ["DescribeInstances", "DescribeScalingActivities", "DescribeInstanceRefreshes"] {
        rig.proxy.inject(action, Fault::Throttle);
    }
    let engine = rig.engine("");
    for (waiting, size) in [(30, 3), (50, 5)] {
        rig.pretend_counts(waiting, 0, 0);
        assert!(!rig.tick(&engine).await.failed());
        assert_eq!(rig.desired().await, size);
    }
    assert_eq!(rig.proxy.count("DescribeScalingActivities"), 2);
}

#[tokio::test]
async fn with_no_launch_time_there_is_no_minute_55() {
    let mut rig = Rig::with_group(2).await;
    rig.go_to_minute(&rig.engine(""), 52).await;
    rig.restart();
    rig.proxy.inject("DescribeInstances", Fault::Deny);
    let decision = rig.ticks(&rig.engine(""), 5).await;
    assert_reason(&decision, |it| *it == Reason::Kept { surplus: Workers(1), because: Obstacle::NoLaunchTime });
}

#[tokio::test]
async fn a_failed_launch_is_explained_from_one_page_of_history() {
    let rig = Rig::with_group(2).await;
    rig.pretend_states(&["Terminated"]);
    let activity = |description: &str, status: &str, message: &str, age| {
        let start = rig.now() - Duration::from_secs(age);
        format!(
            "<member><Description>{description}</Description><StatusCode>{status}</StatusCode>\
             <StatusMessage>{message}</StatusMessage><StartTime>{start}</StartTime></member>"
        )
    };
    let activities = [
        activity("Launching a new EC2 instance into warm pool: i-1", "InProgress", "", 1),
        activity("Launching a new EC2 instance into warm pool: i-2", "Successful", "", 2),
        activity(
            "Launching a new EC2 instance.  Status Reason: none left",
            "Failed",
            "InsufficientInstanceCapacity",
            30,
        ),
        activity("Launching a new EC2 instance: i-3", "Successful", "", 90),
    ];
    let page = format!("<Activities>{}</Activities><NextToken>six-more-weeks</NextToken>", activities.concat());
    rig.proxy.inject("DescribeScalingActivities", result("DescribeScalingActivities", &page));
    rig.send(30).await;

    let failed = Reason::LaunchFailed { missing: Workers(1), cause: "InsufficientInstanceCapacity".to_owned() };
    assert_reason(&rig.tick(&rig.engine("")).await, |it| *it == failed);
    assert_eq!((rig.proxy.count("DescribeScalingActivities"), rig.desired().await), (1, 3));
}

#[tokio::test]
async fn one_tick_mends_a_reset_from_outside_and_reports_it() {
    let rig = Rig::with_group(0).await;
    let engine = rig.engine("min = 0");
    rig.send(40).await;
    rig.ticks(&engine, 2).await;
    rig.account.set_desired(&rig.name, 0).await.unwrap();
    assert_reason(&rig.tick(&engine).await, |it| *it == Reason::ChangedOutside { from: Workers(4), to: Workers(0) });
    assert_eq!(rig.desired().await, 4);
}

#[tokio::test]
async fn a_dry_run_writes_and_receives_nothing() {
    let rig = Rig::with_group(0).await;
    rig.send(5).await;
    let decision = rig.tick(&rig.engine("rule = { kind = 'item-age', max_age = '1s', sample = true }").dry_run()).await;
    assert!(decision.what().contains("would resize"), "{decision}");
    assert!(rig.proxy.calls().iter().all(|call| call.is_read()));
}
