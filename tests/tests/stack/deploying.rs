//! Adopting a live group, and leaving it as it was found.

use std::time::{Duration, Instant};

use anyhow::Result;
use aws_sdk_autoscaling::types::Tag;
use headcount_engine::StoredConfig;
use headcount_runtime::Config;
use headcount_tests::aws::{Fault, unique};
use headcount_tests::lambda::Template;
use serde_json::json;

use crate::world::{World, assert_says, set};

#[tokio::test]
async fn a_deploy_that_would_be_unsafe_or_useless_fails_and_changes_nothing() -> Result<()> {
    let mut world = World::new(3).await?;
    assert_says(&world.refusal(&[("Min", "8"), ("Max", "4")]).await, "Min, Max: min (8) exceeds max (4)");
    assert_says(&world.refusal(&[("Max", "2")]).await, "already has 3 workers, more than Max (2)");
    assert_says(&world.refusal(&[("Queue", "no-such-queue")]).await, "queue no-such-queue cannot be read");
    assert_says(&world.refusal(&[("Group", "no-such-group")]).await, "asg no-such-group cannot be read");
    let many_queues: Vec<String> = (0..50).map(|index| format!("queue-with-a-rather-long-name-{index}")).collect();
    assert_says(&world.refusal(&[("Queue", &many_queues.join(","))]).await, "put the pool in a ConfigFile");

    assert!(world.stack.scale().await?.is_empty());
    world.stack.delete().await?;
    assert!(world.scaler_calls.calls().iter().all(|call| call.is_read()));
    Ok(())
}

#[tokio::test]
async fn a_second_stack_can_only_watch_a_group_that_has_an_owner() -> Result<()> {
    let first = World::deployed(2, &[]).await?;
    first.tick().await?;
    let marks = first.marks(&first.name).await?;

    let mut second = World::new(0).await?;
    assert_says(&second.refusal(&[("Group", &first.name)]).await, &first.stack.template.stack_id());
    second.deploy(&[("Group", &first.name), ("DryRun", "true")]).await?;
    second.send(50).await?;
    assert_says(second.stack.scale().await?[0]["action"].as_str().unwrap(), "would resize from 2 to 5");
    assert_says(&second.refusal(&[("Group", &first.name)]).await, "already steered by");
    second.stack.delete().await?;
    assert_eq!((first.desired().await?, first.marks(&first.name).await?), (2, marks));
    Ok(())
}

#[tokio::test]
async fn deleting_undoes_what_the_stack_set_and_keeps_the_users_own_through_a_throttle() -> Result<()> {
    let mut world = World::new(3).await?;
    let (client, name) = (world.account.aws.autoscaling_client().clone(), world.name.clone());
    let tag = Tag::builder().resource_id(&name).resource_type("auto-scaling-group").key("team").value("media");
    client.create_or_update_tags().tags(tag.propagate_at_launch(false).build()).send().await?;
    let pinned = world.account.instance_ids(&name).await?.remove(0);
    let protect = client.set_instance_protection().auto_scaling_group_name(&name).instance_ids(pinned);
    protect.protected_from_scale_in(true).send().await?;

    world.deploy(&[("Workers", "agent"), ("Min", "3")]).await?;
    world.tick().await?;
    let ours = ["headcount:owner", "headcount:drain-hook", "headcount-drain", "AZRebalance", "protects new"];
    assert_eq!(world.marks(&name).await?, &set(ours) | &set(["team", "3 protected"]));

    // More than the SDK's own three attempts.
    (0..4).for_each(|_| world.scaler_calls.inject_once("ResumeProcesses", Fault::Throttle));
    world.stack.delete().await?;
    assert!(world.stack.scale().await?.is_empty(), "a late run of the schedule must not take the group back");
    assert_eq!((world.marks(&name).await?, world.desired().await?), (set(["team", "1 protected"]), 3));
    Ok(())
}

#[tokio::test]
async fn a_delete_stops_a_looping_scaler_before_it_hands_back() -> Result<()> {
    let world = World::deployed(1, &[("Interval", "500ms")]).await?;
    let delete = async {
        while world.stack.decisions().is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        world.stack.delete().await
    };
    tokio::try_join!(world.stack.scale(), delete)?;
    assert_eq!(world.marks(&world.name).await?, set([]));
    Ok(())
}

#[tokio::test]
async fn another_group_or_a_dry_run_hands_the_old_one_back_and_a_failed_update_keeps_it() -> Result<()> {
    let mut world = World::deployed(2, &[]).await?;
    let other = unique("other");
    world.account.create_group(&other, 3, 10).await?;
    world.tick().await?;
    let marks = world.marks(&world.name).await?;

    world.refusal(&[("Group", &other), ("Max", "2")]).await;
    world.tick().await?;
    assert_eq!((world.marks(&world.name).await?, world.marks(&other).await?), (marks, set([])));

    world.deploy(&[("Group", &other)]).await?;
    world.tick().await?;
    assert_eq!(world.marks(&world.name).await?, set([]));
    assert!(world.marks(&other).await?.contains("3 protected"));

    world.deploy(&[("Group", &other), ("DryRun", "true")]).await?;
    assert_eq!(world.marks(&other).await?, set([]));
    Ok(())
}

#[tokio::test]
async fn a_redeploy_leaves_the_size_and_stores_the_configuration_for_the_command_line() -> Result<()> {
    let mut world = World::deployed(18, &[("Min", "0")]).await?;
    world.deploy(&[("Min", "0"), ("Max", "30")]).await?;
    assert_eq!(world.desired().await?, 18);
    let stored = StoredConfig(world.account.aws.store(&format!("{}-state", world.name))).read().await?;
    assert_eq!(Config::parse(&stored.unwrap())?.pools[&world.name].max.0, 30);
    Ok(())
}

#[tokio::test]
async fn the_deploy_says_when_a_regexp_will_have_no_effect() -> Result<()> {
    let mut world = World::new(1).await?;
    let dead_letters = headcount_tests::lambda::arn("sqs", &world.name);
    let redrive = json!({ "deadLetterTargetArn": dead_letters, "maxReceiveCount": 3 }).to_string();
    let queue = world.account.create_queue(&unique("redriven"), &[("RedrivePolicy", &redrive)]).await?;
    world.deploy(&[("Queue", &queue), ("Rule", "item-age"), ("MaxAge", "30s"), ("Regexp", "at=(.*)")]).await?;
    assert_says(&world.stack.template.value_of("Adoption.Warnings"), "it has a redrive policy");
    Ok(())
}

#[tokio::test]
async fn the_warnings_are_what_check_finds() -> Result<()> {
    let mut world = World::deployed(0, &[]).await?;
    assert_eq!(world.stack.template.value_of("Adoption.Warnings"), "none");
    for policy in ["on-cpu".to_owned(), format!("{}-GrowPolicy-X1", world.name)] {
        let request = world.account.aws.autoscaling_client().put_scaling_policy().auto_scaling_group_name(&world.name);
        request.policy_name(policy).adjustment_type("ChangeInCapacity").scaling_adjustment(1).send().await?;
    }
    for dry_run in ["false", "true"] {
        world.deploy(&[("DryRun", dry_run)]).await?;
        let warnings = world.stack.template.value_of("Adoption.Warnings");
        assert!(warnings.contains("the scaling policy on-cpu") && !warnings.contains("GrowPolicy"), "{warnings}");
    }
    Ok(())
}

#[tokio::test]
async fn the_warnings_include_what_no_back_end_can_see() -> Result<()> {
    let world = World::deployed(0, &[("TargetWait", "30s")]).await?;
    assert_says(&world.stack.template.value_of("Adoption.Warnings"), "wait (30s) is shorter than a boot");
    Ok(())
}

#[tokio::test]
async fn a_new_permission_is_given_most_of_the_functions_time_to_spread() -> Result<()> {
    let mut world = World::new(1).await?;
    // A quarter of the time stands for over a minute of the real function's.
    world.stack.setup_timeout = Duration::from_secs(40);
    let spread = Instant::now() + Duration::from_secs(10);
    world.scaler_calls.intercept(move |call| {
        let hidden = Fault::Refuse("QueueDoesNotExist", "It does not exist or you do not have access".to_owned());
        (call.action == "GetQueueUrl" && Instant::now() < spread).then_some(hidden)
    });
    world.scaler_calls.inject_once("CreateOrUpdateTags", Fault::Deny);
    world.deploy(&[("Queue", &world.name.clone())]).await
}

#[test]
fn a_change_that_could_kill_the_functions_has_one_of_them_called_and_soon_rolls_back() -> Result<()> {
    let settings = |given: &[(&str, &str)]| anyhow::Ok(Template::new("stack", given)?.properties("Settings").unwrap());
    let before = settings(&[])?;
    for change in [("Architecture", "arm64"), ("Subnets", "subnet-1"), ("SecurityGroups", "sg-1")] {
        assert_ne!(settings(&[change])?, before, "{change:?}");
    }
    assert!(before["ServiceTimeout"].as_u64().is_some_and(|seconds| seconds <= 120));
    Ok(())
}

#[tokio::test]
async fn subnets_from_which_a_queue_is_out_of_reach_fail_the_update_and_not_its_rollback() -> Result<()> {
    let mut world = World::deployed(1, &[]).await?;
    let subnets = [("Subnets", "subnet-1"), ("SecurityGroups", "sg-1")];
    world.scaler_calls.inject("GetQueueAttributes", Fault::Refuse("NoRoute", "Out of reach".to_owned()));
    assert_says(&world.refusal(&subnets).await, "with these Subnets and SecurityGroups");
    world.deploy(&[]).await?;

    world.scaler_calls.heal();
    world.deploy(&subnets).await?;
    world.scaler_calls.inject("GetQueueAttributes", Fault::Refuse("NoRoute", "Out of reach".to_owned()));
    world.deploy(&[&subnets[..], &[("Max", "30")]].concat()).await
}

#[tokio::test]
async fn cloudformation_is_answered_when_the_request_is_malformed_or_aws_hangs() -> Result<()> {
    let mut world = World::new(1).await?;
    for kind in ["Custom::HeadcountSettings", "Custom::HeadcountAdoption"] {
        let event = json!({ "RequestType": "Create", "ResourceType": kind, "ResourceProperties": {} });
        assert_eq!(world.stack.setup.request(event, Duration::from_secs(60)).await?["Status"], "FAILED");
    }
    world.scaler_calls.inject("GetItem", Fault::TimeOut);
    world.stack.setup_timeout = Duration::from_secs(4);
    assert_says(&world.deploy(&[]).await.unwrap_err().to_string(), "did not answer in time");
    Ok(())
}
