//! Headcount's protection must not hang a replacement that somebody else began.

use std::time::Duration;

use headcount_core::{Cause, Obstacle, Reason, Workers};
use headcount_protocol::{Drain, Phase, Report, Swap};
use headcount_store::AgentBook;
use headcount_testbed::Moto;
use jiff::Timestamp;

use crate::rig::{Rig, assert_reason, invalid, observe, result};

fn pretend_refresh(rig: &Rig, start: Timestamp, elements: &str) {
    let refresh =
        format!("<InstanceRefreshes><member><StartTime>{start}</StartTime>{elements}</member></InstanceRefreshes>");
    rig.proxy.inject("DescribeInstanceRefreshes", result("DescribeInstanceRefreshes", &refresh));
}

#[tokio::test]
async fn an_instance_refresh_gets_its_instance_once_the_queue_is_quiet_even_at_min() {
    let rig = Rig::with_group(1).await;
    let (engine, old) = (rig.engine(""), rig.instances().await);
    rig.tick(&engine).await;
    // Launch times are in whole seconds, and the replacement's must not be before the refresh.
    let start = observe(&*rig.asg()).await.workers[0].launched.unwrap() + Duration::from_secs(1);
    tokio::time::sleep(Duration::from_secs(1)).await;
    pretend_refresh(&rig, start, "<Status>InProgress</Status>");
    rig.advance(60);

    rig.pretend_counts(0, 1, 0);
    assert_reason(&rig.ticks(&engine, 2).await, |it| {
        *it == Reason::RolloutWaits { outdated: Workers(1), because: Obstacle::QueueNotQuiet }
    });
    assert_eq!(rig.instances().await, old);

    rig.pretend_counts(0, 0, 0);
    assert_reason(&rig.ticks(&engine, 3).await, |it| matches!(it, Reason::Released { cause: Cause::Outdated, .. }));
    let new = rig.instances().await;
    assert!(new.len() == 1 && new != old);
    rig.ticks(&engine, 4).await;
    assert_eq!(rig.instances().await, new, "the replacement stays");
}

#[tokio::test]
async fn an_instance_that_a_refresh_skipped_for_its_protection_is_replaced_and_only_once() {
    let rig = Rig::with_group(1).await;
    let (engine, old) = (rig.engine(""), rig.instances().await);
    rig.tick(&engine).await;
    let start = observe(&*rig.asg()).await.workers[0].launched.unwrap() + Duration::from_secs(1);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let preferences = "<Preferences><ScaleInProtectedInstances>Ignore</ScaleInProtectedInstances></Preferences>";
    pretend_refresh(&rig, start, &format!("<Status>Successful</Status>{preferences}"));
    rig.pretend_counts(0, 1, 0);
    rig.ticks(&engine, 2).await;
    assert!(observe(&*rig.asg()).await.workers[0].outdated);
    assert!(observe(&*rig.asg()).await.workers[0].outdated, "it is remembered between looks");
    assert_eq!(rig.instances().await, old);

    rig.pretend_counts(0, 0, 0);
    rig.ticks(&engine, 8).await;
    assert_ne!(rig.instances().await, old);
    assert_eq!(rig.proxy.count("TerminateInstanceInAutoScalingGroup"), 1);
}

#[tokio::test]
async fn only_what_a_refresh_is_waiting_for_or_has_skipped_is_outdated() {
    let rig = Rig::with_group(1).await;
    rig.tick(&rig.engine("")).await;
    let (fleet, later) = (rig.asg(), rig.now());
    let earlier = later - Duration::from_secs(3600);
    let running = "<Status>InProgress</Status>";
    let checkpoints = "<CheckpointPercentages><member>20</member><member>100</member></CheckpointPercentages>";
    let phased = format!("{running}<Preferences>{checkpoints}</Preferences>");
    let skipping = format!("{running}<Preferences><SkipMatching>true</SkipMatching></Preferences>");
    let template = "<LaunchTemplate><LaunchTemplateId>lt-new</LaunchTemplateId><Version>2</Version></LaunchTemplate>";
    let rollback = format!(
        "<Status>RollbackInProgress</Status><RollbackDetails><RollbackStartTime>{later}</RollbackStartTime></RollbackDetails>"
    );
    let ignore = "<ScaleInProtectedInstances>Ignore</ScaleInProtectedInstances>";
    let ended =
        |status: &str, more: &str| format!("<Status>{status}</Status><Preferences>{ignore}{more}</Preferences>");
    let rolled_back = rollback.replace("<Status>RollbackInProgress</Status>", &ended("RollbackSuccessful", ""));
    let skipped_matching = ended("Successful", "<SkipMatching>true</SkipMatching>");
    for (start, elements, outdated) in [
        (later, ended("Successful", ""), true),
        (earlier, ended("Successful", ""), false),
        (later, ended("Cancelled", ""), false),
        (later, ended("Successful", checkpoints), true),
        (later, ended("Successful", "<CheckpointPercentages><member>20</member></CheckpointPercentages>"), false),
        (later, skipped_matching.clone(), false),
        (later, format!("{skipped_matching}<DesiredConfiguration>{template}</DesiredConfiguration>"), true),
        (earlier, rolled_back, true),
        (later, running.to_owned(), true),
        (earlier, running.to_owned(), false),
        (later, "<Status>Successful</Status>".to_owned(), false),
        (later, "<Status>Cancelling</Status>".to_owned(), false),
        (later, phased.clone(), false),
        (later, format!("{phased}<StatusReason>An instance is protected from scale in</StatusReason>"), true),
        (later, skipping.clone(), false),
        (later, format!("{skipping}<DesiredConfiguration>{template}</DesiredConfiguration>"), true),
        (earlier, rollback, true),
    ] {
        pretend_refresh(&rig, start, &elements);
        rig.advance(60);
        assert_eq!(observe(&*fleet).await.workers[0].outdated, outdated, "{elements}");
    }
}

#[tokio::test]
async fn an_instance_near_its_maximum_lifetime_or_in_a_group_being_deleted_is_outdated() {
    let rig = Rig::with_group(1).await;
    let fleet = rig.asg();
    rig.pretend_group_has("<Status>Delete in progress</Status>");
    assert!(observe(&*fleet).await.workers[0].outdated);

    rig.pretend_group_has("<MaxInstanceLifetime>86400</MaxInstanceLifetime>");
    rig.advance(23 * 3600);
    assert!(!observe(&*fleet).await.workers[0].outdated);
    rig.advance(50 * 60);
    assert!(observe(&*fleet).await.workers[0].outdated);
}

#[tokio::test]
async fn the_drain_hook_holds_a_termination_until_the_agent_confirms() {
    let rig = Rig::with_group(1).await;
    let (engine, id) = (rig.engine("workers = 'agent'"), rig.instances().await.remove(0));
    rig.tick(&engine).await;
    let (agents, key) =
        (AgentBook(rig.aws.store(&rig.name)), format!("arn:aws:ec2:us-east-1:{}:instance/{id}", Moto::ACCOUNT));
    let report = |busy| Report { at: rig.now(), slots: 1, busy: Some(busy), ..Report::default() };
    agents.report(&key, &report(1)).await.unwrap();
    rig.pretend_states(&["Terminating:Wait"]);
    for action in ["RecordLifecycleActionHeartbeat", "CompleteLifecycleAction"] {
        rig.proxy.inject(action, result(action, ""));
    }

    assert_reason(&rig.tick(&engine).await, |it| *it == Reason::Leaving { workers: Workers(1) });
    assert_eq!((rig.proxy.count("RecordLifecycleActionHeartbeat"), rig.proxy.count("CompleteLifecycleAction")), (1, 0));

    let asked = agents.report(&key, &report(0)).await.unwrap().drain;
    let confirmed = asked.map(|drain| Drain { phase: Phase::Confirmed, ..drain });
    assert!(agents.swap(&key, Swap { from: asked, to: confirmed }).await.unwrap().0);
    rig.tick(&engine).await;
    let completed = rig.proxy.calls_of("CompleteLifecycleAction").remove(0).params();
    assert_eq!(
        [&completed["InstanceId"], &completed["LifecycleHookName"], &completed["LifecycleActionResult"]],
        [&id, "headcount-drain", "CONTINUE"]
    );

    // A hook of the user's may go on holding it.
    rig.proxy.inject("CompleteLifecycleAction", invalid("No active Lifecycle Action found with instance ID"));
    assert!(!rig.tick(&engine).await.failed());
}
