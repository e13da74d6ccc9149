//! Reading and protecting one Auto Scaling group.

use std::sync::Arc;

use headcount_core::{Billing, Control, FailureKind, WorkerId, WorkerState};
use headcount_engine::FleetExtras;
use headcount_tests::aws::Fault;

use crate::rig::{Rig, assert_says, invalid, observe, result};

#[tokio::test]
async fn lifecycle_states_old_and_new() {
    use WorkerState::*;
    let rig = Rig::with_group(7).await;
    let fleet = rig.asg();
    rig.pretend_states(&[
        "Pending:Wait",
        "Warmed:Running",
        "Standby",
        "Hovering",
        "Terminating:Retained",
        "Terminating:Wait",
    ]);
    let states = async || Vec::from_iter(observe(&*fleet).await.workers.iter().map(|worker| worker.state));
    assert_eq!(states().await, [Booting, Out, Out, Out, Out, InService]);
    fleet.configure(&Control::DrainHook(true)).await.unwrap();
    assert_eq!(states().await, [Booting, Out, Out, Out, Leaving, InService]);
}

#[tokio::test]
async fn a_weighted_group_is_refused() {
    let rig = Rig::with_group(1).await;
    for elements in [
        "<DesiredCapacityType>vcpu</DesiredCapacityType>",
        "<MixedInstancesPolicy><LaunchTemplate><Overrides><member><WeightedCapacity>3</WeightedCapacity></member>\
         </Overrides></LaunchTemplate></MixedInstancesPolicy>",
    ] {
        rig.pretend_group_has(elements);
        let decision = rig.tick(&rig.engine("min = 5")).await;
        assert!(decision.failed());
        assert_says(decision.why(), &["weighted units", "remove the weights"]);
    }
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn launch_times_are_read_once_unless_the_instance_left_service() {
    let rig = Rig::with_group(2).await;
    let fleet = rig.asg();
    let first = observe(&*fleet).await;
    assert!(first.workers.iter().all(|worker| worker.launched.is_some() && worker.billing == Billing::PerSecond));
    assert_eq!(observe(&*fleet).await, first);
    assert_eq!(rig.proxy.count("DescribeInstances"), 1);

    rig.pretend_states(&["Warmed:Stopped"]);
    observe(&*fleet).await;
    rig.proxy.heal();
    observe(&*fleet).await;
    assert_eq!(rig.proxy.calls_of("DescribeInstances")[1].list("Filter.1.Value"), [&*first.workers[0].id]);
}

#[tokio::test]
async fn a_marketplace_image_is_taken_as_hourly() {
    let rig = Rig::with_group(1).await;
    let codes = "<productCodes><item><type>marketplace</type></item></productCodes></item></instancesSet>";
    rig.proxy.inject("DescribeInstances", Fault::edit(move |xml| xml.replace("</item></instancesSet>", codes)));
    assert_eq!(observe(&*rig.asg()).await.workers[0].billing, Billing::Hourly);
}

#[tokio::test]
async fn labels_are_fresh_or_absent() {
    let rig = Rig::with_group(1).await;
    let fleet = rig.asg();
    let worker =
        async || fleet.observe(FleetExtras { labels: true, ..FleetExtras::default() }).await.unwrap().workers.remove(0);
    let id = worker().await.id;
    let tag = aws_sdk_ec2::types::Tag::builder().key("Name").value("ui-1").build();
    rig.account.ec2.client().create_tags().resources(&*id).tags(tag).send().await.unwrap();
    let labels = worker().await.labels.unwrap();
    assert_eq!((labels.name.as_deref(), labels.instance_type.as_deref()), (Some("ui-1"), Some("t3.micro")));
    assert!(labels.zone.is_some() && labels.tags["Name"] == "ui-1");

    rig.proxy.inject("DescribeInstances", Fault::Throttle);
    let blind = worker().await;
    assert!(blind.labels.is_none() && blind.launched.is_some());
}

#[tokio::test]
async fn a_suspended_launch_process_explains_a_shortfall() {
    let rig = Rig::with_group(1).await;
    rig.autoscaling()
        .suspend_processes()
        .auto_scaling_group_name(&rig.name)
        .scaling_processes("Launch")
        .send()
        .await
        .unwrap();
    assert_eq!(observe(&*rig.asg()).await.launch_failure, None);
    rig.pretend_states(&["Terminating"]);
    assert_says(observe(&*rig.asg()).await.launch_failure.unwrap(), &["Launch process is suspended"]);
}

#[tokio::test]
async fn protection_goes_in_chunks_and_then_singly() {
    let rig = Rig::bare().await;
    let ids: Vec<WorkerId> = (0..103).map(|index| Arc::from(format!("i-{index}"))).collect();
    rig.proxy.intercept(|call| {
        let gone = call.list("InstanceIds").contains(&"i-101".to_owned());
        let refusal = invalid("The instance i-101 is not in InService or EnteringStandby or Standby.");
        Some(if gone { refusal } else { result("SetInstanceProtection", "") })
    });
    rig.asg().protect(&ids, true).await.unwrap();
    assert_eq!(
        Vec::from_iter(rig.proxy.calls().iter().map(|call| call.list("InstanceIds").len())),
        [50, 50, 3, 1, 1, 1]
    );

    rig.proxy.inject("SetInstanceProtection", Fault::Throttle);
    assert_eq!(rig.asg().protect(&ids, true).await.unwrap_err().kind, FailureKind::Throttled);
}

#[tokio::test]
async fn an_unhealthy_instance_is_in_trouble_and_the_healthy_one_stays_while_its_replacement_boots() {
    let rig = Rig::with_group(3).await;
    let engine = rig.engine("min = 2\nworkers = 'interruptible'");
    rig.tick(&engine).await;
    let ids = rig.instances().await;
    rig.account.set_desired(&rig.name, 2).await.unwrap();
    let replacing = |xml: String| {
        let (before, after) = xml.rsplit_once(">InService<").unwrap();
        let healthy = before.find(">Healthy<").unwrap() + 1;
        let rest = before[healthy..].replacen(">Healthy<", ">Unhealthy<", 1);
        format!("{}{rest}>Pending<{after}", &before[..healthy])
    };
    rig.proxy.inject("DescribeAutoScalingGroups", Fault::edit(replacing));
    let troubled = Vec::from_iter(observe(&*rig.asg()).await.workers.iter().map(|worker| worker.trouble.is_some()));
    assert_eq!(troubled, [false, true, false]);

    let terminate = "TerminateInstanceInAutoScalingGroup";
    rig.proxy.inject(terminate, result(terminate, ""));
    rig.ticks(&engine, 3).await;
    assert!(rig.proxy.calls_of(terminate).iter().all(|call| call.params()["InstanceId"] == ids[1]));
}
