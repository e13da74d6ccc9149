//! Taking charge of a live group, and handing it back as it was found.

use aws_sdk_autoscaling::types::Tag;
use headcount_core::Reason;
use headcount_engine::Engine;
use headcount_tests::aws::Fault;

use crate::rig::{EAGER, Rig, assert_reason, assert_says, invalid};

/// All that Headcount may set on a group.
#[derive(Debug, PartialEq)]
struct Marks {
    tags: Vec<String>,
    suspended: Vec<String>,
    hooks: Vec<String>,
    protects_new: bool,
    protected: Vec<bool>,
}

async fn marks(rig: &Rig) -> Marks {
    let group = rig.account.group(&rig.name).await.unwrap();
    let hooks = rig.autoscaling().describe_lifecycle_hooks().auto_scaling_group_name(&rig.name).send().await.unwrap();
    let sorted = |names: Vec<Option<&str>>| {
        Vec::from_iter(std::collections::BTreeSet::from_iter(names.into_iter().flatten().map(str::to_owned)))
    };
    Marks {
        tags: sorted(group.tags().iter().map(|tag| tag.key()).collect()),
        suspended: sorted(group.suspended_processes().iter().map(|process| process.process_name()).collect()),
        hooks: sorted(hooks.lifecycle_hooks().iter().map(|hook| hook.lifecycle_hook_name()).collect()),
        protects_new: group.new_instances_protected_from_scale_in == Some(true),
        protected: group.instances().iter().map(|instance| instance.protected_from_scale_in == Some(true)).collect(),
    }
}

async fn leave(engine: &Engine) -> Result<usize, headcount_core::Failure> {
    engine.leave(engine.pools().next().unwrap()).await.map(|outcomes| outcomes.len())
}

#[tokio::test]
async fn adoption_protects_tags_and_suspends_only_rebalancing_and_only_once() {
    let rig = Rig::with_group(2).await;
    let engine = rig.engine("");
    rig.tick(&engine).await;
    let adopted = Marks {
        tags: vec!["headcount:owner".to_owned()],
        suspended: vec!["AZRebalance".to_owned()],
        hooks: Vec::new(),
        protects_new: true,
        protected: vec![true, true],
    };
    assert_eq!(marks(&rig).await, adopted);
    assert_eq!(rig.account.group(&rig.name).await.unwrap().tags()[0].propagate_at_launch, Some(false));

    rig.proxy.take_calls();
    rig.tick(&engine).await;
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn leaving_undoes_ours_and_keeps_the_users_own() {
    for users_suspension in ["AZRebalance", "ScheduledActions"] {
        let mut rig = Rig::with_group(2).await;
        let (client, name) = (rig.autoscaling(), &rig.name);
        let tag = Tag::builder().resource_id(name).resource_type("auto-scaling-group").key("team").value("video");
        client.create_or_update_tags().tags(tag.propagate_at_launch(true).build()).send().await.unwrap();
        client
            .suspend_processes()
            .auto_scaling_group_name(name)
            .scaling_processes(users_suspension)
            .send()
            .await
            .unwrap();
        let hook = client.put_lifecycle_hook().auto_scaling_group_name(name).lifecycle_hook_name("save-logs");
        hook.lifecycle_transition("autoscaling:EC2_INSTANCE_TERMINATING").send().await.unwrap();
        let protect =
            client.set_instance_protection().auto_scaling_group_name(name).instance_ids(&rig.instances().await[0]);
        protect.protected_from_scale_in(true).send().await.unwrap();
        let mut found = marks(&rig).await;

        rig.send(30).await;
        rig.ticks(&rig.engine("workers = 'agent'"), 2).await;
        let adopted = marks(&rig).await;
        assert_eq!(adopted.hooks, ["headcount-drain", "save-logs"]);
        assert_eq!(adopted.protected, [true; 3]);

        rig.restart();
        let engine = rig.engine("workers = 'agent'");
        rig.proxy.inject_once("DeleteLifecycleHook", Fault::Deny);
        assert_says(leave(&engine).await.unwrap_err(), &["autoscaling:DeleteLifecycleHook"]);
        assert!(marks(&rig).await.tags.contains(&"headcount:owner".to_owned()), "it is ours until all is undone");
        leave(&engine).await.unwrap();
        found.protected.push(false);
        assert_eq!(marks(&rig).await, found);
        assert_eq!(leave(&engine).await, Ok(0));
    }
}

#[tokio::test]
async fn leaving_waits_for_a_protected_instance_that_is_still_starting() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine("");
    rig.tick(&engine).await;
    rig.pretend_states(&["Pending:Wait"]);
    rig.proxy
        .inject("SetInstanceProtection", invalid("The instance is not in InService or EnteringStandby or Standby."));
    assert_says(leave(&engine).await.unwrap_err(), &["keeps its protection"]);
    rig.proxy.heal();
    leave(&engine).await.unwrap();
    assert_eq!(marks(&rig).await.protected, [false]);
}

#[tokio::test]
async fn a_group_that_is_gone_can_be_left() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine("");
    rig.tick(&engine).await;
    rig.autoscaling()
        .delete_auto_scaling_group()
        .auto_scaling_group_name(&rig.name)
        .force_delete(true)
        .send()
        .await
        .unwrap();
    assert_eq!(leave(&engine).await, Ok(0));
}

#[tokio::test]
async fn another_owners_group_is_left_alone() {
    let rig = Rig::with_group(2).await;
    rig.tick(&rig.engine("").with_owner("first-stack")).await;
    rig.proxy.take_calls();
    let second = rig.engine(EAGER).with_owner("second-stack");
    assert_reason(&rig.tick(&second).await, |it| *it == Reason::OtherOwner { owner: "first-stack".to_owned() });
    leave(&second).await.unwrap();
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn a_drain_hook_that_was_deleted_is_put_back() {
    let rig = Rig::with_group(0).await;
    let engine = rig.engine("min = 0\nworkers = 'agent'");
    rig.ticks(&engine, 4).await;
    let hook = rig.proxy.calls_of("PutLifecycleHook").remove(0).params();
    assert_eq!((&*hook["DefaultResult"], &*hook["HeartbeatTimeout"]), ("CONTINUE", "1800"));
    assert_eq!(rig.proxy.count("DescribeLifecycleHooks"), 1);

    let delete = rig.autoscaling().delete_lifecycle_hook().auto_scaling_group_name(&rig.name);
    delete.lifecycle_hook_name("headcount-drain").send().await.unwrap();
    rig.advance(900);
    rig.ticks(&engine, 2).await;
    assert_eq!(marks(&rig).await.hooks, ["headcount-drain"]);
    assert_eq!(rig.proxy.count("PutLifecycleHook"), 2);
}

#[tokio::test]
async fn a_drain_hook_that_could_not_be_added_is_tried_again() {
    let rig = Rig::with_group(0).await;
    let engine = rig.engine("min = 0\nworkers = 'agent'");
    rig.proxy.inject_once("PutLifecycleHook", Fault::Deny);
    assert!(rig.tick(&engine).await.failed());
    rig.tick(&engine).await;
    assert_eq!(marks(&rig).await.hooks, ["headcount-drain"]);
}

#[tokio::test]
async fn the_listed_iam_actions_cover_every_call() {
    for workers in ["unknown", "interruptible", "self-protecting", "agent"] {
        let rig = Rig::with_group(0).await;
        let rule = "rule = { kind = 'item-age', max_age = '1s', sample = true, calm_time = '1m' }";
        let engine =
            rig.engine(&format!("min = 0\nrelease = 'when-idle'\nidle_time = '0s'\nworkers = '{workers}'\n{rule}"));
        rig.send(1).await;
        rig.tick(&engine).await;
        rig.work_off().await;
        rig.advance(1000);
        assert_eq!(rig.sizes(&engine, 4).await[3], 0, "{workers}");
        leave(&engine).await.unwrap();

        let pool = &engine.pools().next().unwrap().pool;
        let queue = headcount_aws::sqs::SqsQueue { url: rig.url.clone() };
        let listed = [
            headcount_ec2::asg::actions(pool),
            headcount_aws::sqs::actions(pool, &queue),
            headcount_aws::dynamodb::ACTIONS.into(),
        ]
        .concat();
        for call in rig.proxy.calls() {
            let action = format!("{}:{}", call.service.replace("monitoring", "cloudwatch"), call.action);
            assert!(listed.contains(&action.as_str()), "{workers}: {action}");
        }
    }
}
