//! The template's policies allow every call that the functions make, and nothing that they don't.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use aws_sdk_autoscaling::types::Tag;
use headcount_aws::ecs;
use headcount_aws::sqs::sqs_queue_name;
use headcount_ec2::{asg, spot_fleet};
use headcount_runtime::Config;
use headcount_tests::aws::{Call, Fault, HeldInstance, Proxy, unique};
use headcount_tests::lambda::{Template, arn, text_of};
use regex::Regex;
use serde_json::Value;

use crate::world::{World, pool_toml, set};

/// A call as IAM sees it.
#[derive(Debug, Clone)]
struct Request {
    action: String,
    resource: String,
    context: BTreeMap<&'static str, String>,
}

impl Request {
    fn of(call: &Call, world: &World) -> Self {
        let (body, params) = (call.json(), call.params());
        let batch_table = body["RequestItems"].as_object().and_then(|tables| tables.keys().next().cloned());
        let group =
            params.get("AutoScalingGroupName").or(params.get("Tags.member.1.ResourceId")).unwrap_or(&world.name);
        let resource = match &*call.service {
            "sqs" => arn("sqs", sqs_queue_name(body["QueueUrl"].as_str().or(body["QueueName"].as_str()).unwrap())),
            "dynamodb" => arn("dynamodb", &format!("table/{}", batch_table.unwrap_or(text_of(&body["TableName"])))),
            "ssm" => arn("ssm", &format!("parameter{}", text_of(&body["Name"]))),
            "autoscaling" if !call.is_read() => {
                arn("autoscaling", &format!("autoScalingGroup:1:autoScalingGroupName/{group}"))
            }
            _ => "*".to_owned(),
        };
        // The body is CBOR, in which 0x69 begins a text of nine bytes.
        let ours = call.body.windows(20).any(|bytes| bytes == b"\x69Namespace\x69Headcount");
        let context = ours.then(|| ("cloudwatch:namespace", "Headcount".to_owned())).into_iter().collect();
        let service = call.service.replace("monitoring", "cloudwatch");
        Self { action: format!("{service}:{}", call.action.replace("MessageBatch", "Message")), resource, context }
    }

    fn tagged(mut self, key: &'static str, value: &str) -> Self {
        self.context.insert(key, value.to_owned());
        self
    }
}

const OWNER: &str = "aws:ResourceTag/headcount:owner";
const STACK: &str = "aws:ResourceTag/headcount:stack";

/// The statements of one role, but for those of its log, which Lambda itself uses.
struct Role(Vec<Value>);

impl Role {
    fn of(template: &Template, id: &str) -> Self {
        let policies = template.all("AWS::IAM::Policy").into_iter().map(|(_, policy)| policy);
        let attached = policies.filter(|policy| list(&policy["Roles"]).contains(&template.value_of(id)));
        Self(attached.flat_map(|policy| policy["PolicyDocument"]["Statement"].as_array().unwrap().clone()).collect())
    }

    fn actions(&self) -> BTreeSet<String> {
        self.0.iter().flat_map(|statement| list(&statement["Action"])).collect()
    }

    fn allows(&self, request: &Request) -> bool {
        let covers = |pattern: &String| {
            Regex::new(&format!("^{}$", regex::escape(pattern).replace(r"\*", ".*")))
                .unwrap()
                .is_match(&request.resource)
        };
        self.0.iter().any(|statement| {
            let mut conditions = statement["Condition"].as_object().into_iter().flatten().flat_map(|(test, keys)| {
                assert_eq!(test, "StringEquals");
                keys.as_object().unwrap()
            });
            statement["Effect"] == "Allow"
                && list(&statement["Action"]).contains(&request.action)
                && list(&statement["Resource"]).iter().any(covers)
                && conditions.all(|(key, value)| request.context.get(&**key) == Some(&text_of(value)))
        })
    }
}

fn list(value: &Value) -> Vec<String> {
    value.as_array().map_or_else(|| vec![text_of(value)], |items| items.iter().map(text_of).collect())
}

/// Checks the calls since the last check, and returns their actions. From its first tag on, a group has its owner's.
fn allowed_calls(world: &World, role: &str, proxy: &Proxy, tag: Option<&str>) -> BTreeSet<String> {
    let role = Role::of(&world.stack.template, role);
    let requests = proxy.take_calls().into_iter().map(|call| {
        let mut request = Request::of(&call, world);
        if call.service == "autoscaling" && call.action != "CreateOrUpdateTags" {
            request = request.tagged(OWNER, &world.stack.template.stack_id());
        }
        if let Some(tag) = tag.filter(|_| call.service == "sqs" || call.service == "autoscaling") {
            request = request.tagged(STACK, tag);
        }
        assert!(role.allows(&request), "{request:?} is not allowed");
        request.action
    });
    requests.collect()
}

/// From a burst to a release, with a launch that fails on the way.
async fn live(world: &mut World) -> Result<()> {
    world.send(12).await?;
    for _ in 0..3 {
        world.stack.scale().await?;
        world.stack.publish().await?;
        world.wait_minutes(1);
    }
    let desired = Regex::new(r"<DesiredCapacity>\d+")?;
    let short = Fault::edit(move |reply| desired.replace(&reply, "<DesiredCapacity>15").into_owned());
    for proxy in [&world.scaler_calls, &world.publisher_calls] {
        proxy.inject_once("DescribeAutoScalingGroups", short.clone());
    }
    world.stack.scale().await?;
    world.stack.publish().await?;
    world.account.aws.sqs_client().purge_queue().queue_url(&world.queue).send().await?;
    for _ in 0..4 {
        world.wait_minutes(6);
        world.stack.scale().await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_pools_roles_allow_exactly_the_calls_of_a_whole_life() -> Result<()> {
    let mut world = World::new(1).await?.with_clock().await?;
    let (name, audit, other) = (world.name.clone(), unique("audit"), unique("other"));
    world.account.create_queue(&audit, &[]).await?;
    world.account.create_group(&other, 2, 5).await?;
    let rule = [("Rule", "item-age"), ("MaxAge", "30s"), ("Sample", "true"), ("Release", "when-idle")];
    world.deploy(&[&rule[..], &[("Queue", &name), ("AuditQueue", &audit)]].concat()).await?;
    let granted = ["ScalerRole", "PublisherRole"].map(|id| Role::of(&world.stack.template, id).actions());
    live(&mut world).await?;
    let mut used = [
        allowed_calls(&world, "ScalerRole", &world.scaler_calls, None),
        allowed_calls(&world, "PublisherRole", &world.publisher_calls, None),
    ];

    // The roles name only the new group by the time that the old one is handed back.
    world.deploy(&[("Group", &other), ("Workers", "agent"), ("Min", "2")]).await?;
    world.stack.scale().await?;
    world.stack.publish().await?;
    used[0].extend(allowed_calls(&world, "ScalerRole", &world.scaler_calls, None));
    used[1].extend(allowed_calls(&world, "PublisherRole", &world.publisher_calls, None));
    // A worker that the hook holds is seen out by a role that has agents no more.
    let table = world.stack.template.value_of("StateTable");
    let held = HeldInstance::in_group(&world.account, &other, &table, &world.scaler_calls).await?;
    held.report_busy(world.stack.now()).await?;
    world.deploy(&[]).await?;
    held.finish_job(world.stack.now()).await?;
    world.stack.delete().await?;
    used[0].extend(allowed_calls(&world, "ScalerRole", &world.scaler_calls, None));

    assert_eq!((&granted[0] - &used[0], &granted[1] - &used[1]), (set([]), set([])), "granted, but never called");
    Ok(())
}

#[tokio::test]
async fn a_files_pools_are_covered_by_a_prefix_or_by_the_tag() -> Result<()> {
    for by_tag in [false, true] {
        let mut world = World::new(1).await?.with_clock().await?;
        let name = world.name.clone();
        let tag =
            Tag::builder().resource_id(&name).resource_type("auto-scaling-group").key("headcount:stack").value(&name);
        let client = world.account.aws.autoscaling_client();
        client.create_or_update_tags().tags(tag.propagate_at_launch(false).build()).send().await?;
        let location = world.write_file(&pool_toml("a", &name, "release = 'when-idle'")).await?;
        world.stack.update(&[("ConfigFile", &location), ("ResourcePrefix", if by_tag { "" } else { "jobs-" })]).await?;
        live(&mut world).await?;
        world.stack.delete().await?;
        let tag = by_tag.then_some(&*name);
        assert!(
            allowed_calls(&world, "ScalerRole", &world.scaler_calls, tag)
                .contains("autoscaling:TerminateInstanceInAutoScalingGroup")
        );
        assert!(allowed_calls(&world, "PublisherRole", &world.publisher_calls, tag).contains("sqs:GetQueueAttributes"));
    }
    Ok(())
}

fn template(parameters: &[(&str, &str)]) -> Template {
    let mut template = Template::new("stack", parameters).unwrap();
    for name in ["QueueArns", "AuditQueueArn", "ConfigFileArn"] {
        template.attributes.insert(format!("Settings.{name}"), arn("sqs", name));
    }
    template
}

/// No emulator holds an instance in a hook, so here the adapters' own lists of what they call stand in for a recording.
#[test]
fn each_option_grants_just_what_its_adapter_calls() -> Result<()> {
    let granted = |parameters: &[(&str, &str)]| Role::of(&template(parameters), "ScalerRole").actions();
    let calls = |list: fn(&_) -> Vec<&'static str>, workers: &str| {
        let config = Config::parse(&pool_toml("a", "a", &format!("workers = '{workers}'"))).unwrap();
        list(&config.pools["a"]).into_iter().map(str::to_owned).collect::<BTreeSet<_>>()
    };
    let always = set([
        "cloudwatch:GetMetricStatistics",
        "cloudwatch:PutMetricData",
        "dynamodb:BatchGetItem",
        "dynamodb:DeleteItem",
        "dynamodb:GetItem",
        "dynamodb:UpdateItem",
        "sqs:GetQueueAttributes",
        "sqs:GetQueueUrl",
        "autoscaling:DescribePolicies",
        "autoscaling:DescribeScheduledActions",
        // To undo what an earlier Workers setting did.
        "autoscaling:CompleteLifecycleAction",
        "autoscaling:RecordLifecycleActionHeartbeat",
        "autoscaling:DeleteLifecycleHook",
        "autoscaling:SetInstanceProtection",
        "autoscaling:UpdateAutoScalingGroup",
    ]);
    for workers in ["unknown", "agent", "self-protecting", "interruptible"] {
        assert_eq!(
            granted(&[("Group", "a"), ("Workers", workers)]),
            &always | &calls(asg::actions, workers),
            "{workers}"
        );
    }
    let file = granted(&[("ConfigFile", "ssm:a")]);
    let for_files = set(["s3:GetObject", "ssm:GetParameter", "sqs:ReceiveMessage", "sqs:SendMessage"]);
    assert_eq!(file, &(&always | &for_files) | &(&calls(asg::actions, "agent") | &calls(asg::actions, "unknown")));
    for (option, more) in [
        ("AllowEcs", calls(ecs::actions, "unknown")),
        ("AllowSpotFleet", calls(spot_fleet::actions, "unknown")),
        ("AllowSecrets", set(["secretsmanager:GetSecretValue"])),
    ] {
        assert_eq!(granted(&[("ConfigFile", "ssm:a"), (option, "true")]), &file | &more, "{option}");
    }
    Ok(())
}

#[test]
fn no_role_reaches_what_is_not_its_own() {
    let group = |name: &str| arn("autoscaling", &format!("autoScalingGroup:1:autoScalingGroupName/{name}"));
    let request =
        |action: &str, resource: &str| Request { action: action.into(), resource: resource.into(), context: [].into() };
    let one_pool = template(&[("Group", "ours"), ("Workers", "agent"), ("Sample", "true"), ("AuditQueue", "audit")]);
    let all_options = [("AllowEcs", "true"), ("AllowSpotFleet", "true"), ("AllowSecrets", "true")];
    let file = template(&[&[("ConfigFile", "ssm:a"), ("ResourcePrefix", "ours")], &all_options[..]].concat());
    for role in [&one_pool, &file].map(|template| Role::of(template, "ScalerRole")) {
        assert!(role.allows(&request("autoscaling:SetDesiredCapacity", &group("ours"))));
        let unscoped = ["autoscaling:Describe", "ec2:Describe", "cloudwatch:GetMetric", "ecs:ListTasks"];
        for action in role.actions().iter().filter(|action| !unscoped.iter().any(|start| action.starts_with(start))) {
            for resource in [group("theirs"), arn("sqs", "theirs"), arn("dynamodb", "table/theirs"), "*".into()] {
                let theirs = request(action, &resource).tagged(OWNER, "another").tagged(STACK, "another");
                assert!(!role.allows(&theirs), "{theirs:?}");
            }
        }
    }
    let watching =
        template(&[("ConfigFile", "ssm:a"), ("ResourcePrefix", "ours"), ("AllowEcs", "true"), ("DryRun", "true")]);
    let task = arn("ecs", "task/ours/1");
    assert!(Role::of(&watching, "ScalerRole").allows(&request("ecs:UpdateTaskProtection", &task)), "to hand it back");
    assert!(!Role::of(&watching, "ScalerRole").allows(&request("ecs:StopTask", &task)));
    let dry_run = Role::of(&template(&[("Group", "ours"), ("DryRun", "true")]), "ScalerRole");
    for role in [dry_run, Role::of(&one_pool, "PublisherRole")] {
        let mut changes =
            role.actions().into_iter().filter(|it| it.starts_with("autoscaling") && !it.contains("Describe"));
        assert!(!changes.any(|action| role.allows(&request(&action, &group("ours")))));
    }
}
