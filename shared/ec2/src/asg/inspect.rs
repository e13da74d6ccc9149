//! What in a group's settings will work against a pool.

use aws_sdk_autoscaling::types::{AutoScalingGroup, ScalingPolicy, ScheduledUpdateGroupAction};
use futures::future::join4;
use headcount_aws::call;
use headcount_core::spec::{Pool, WorkerMode};
use headcount_core::{Failure, FleetReading};
use headcount_engine::{Advice, Fleet, FleetExtras};

use super::reading::is_suspended;
use super::{Asg, DESCRIBE_POLICIES, DESCRIBE_SCHEDULE, Group, batch};
use crate::instances;

pub(super) async fn advise(asg: &Asg, pool: &Pool) -> Vec<Advice> {
    let group = &*asg.group;
    let name = asg.group.name.as_str();
    let policies = asg.client().describe_policies().auto_scaling_group_name(name).into_paginator().items().send();
    let schedule =
        asg.client().describe_scheduled_actions().auto_scaling_group_name(name).into_paginator().items().send();
    let (fleet, description, policies, schedule) = join4(
        asg.observe(FleetExtras::default()),
        batch::describe_all(&asg.ec2, &[name]),
        call(DESCRIBE_POLICIES, group, policies.try_collect()),
        call(DESCRIBE_SCHEDULE, group, schedule.try_collect()),
    )
    .await;
    // A group that cannot be read is reported by its reading.
    let Ok(fleet) = fleet else { return Vec::new() };

    let mut advice = limits(group, pool, &fleet);
    advice.extend(instances::minute_55_advice(pool, &fleet.workers));
    advice.extend(checked(description, |descriptions| {
        descriptions.iter().flat_map(|each| processes(group, pool, each)).collect()
    }));
    advice.extend(checked(policies, |policies| {
        policies.iter().filter_map(|policy| competing_policy(group, &fleet, policy)).collect()
    }));
    advice.extend(checked(schedule, |actions| {
        actions.iter().filter_map(|action| competing_action(group, action)).collect()
    }));
    advice
}

fn checked<T>(reading: Result<T, Failure>, advise: impl FnOnce(T) -> Vec<Advice>) -> Vec<Advice> {
    let unchecked =
        |failure| vec![Advice::warning(format!("a check was left out: {failure}"), "mend that, and check again")];
    reading.map_or_else(unchecked, advise)
}

fn limits(group: &Group, pool: &Pool, fleet: &FleetReading) -> Vec<Advice> {
    let min = fleet.min;
    let max = fleet.max.unwrap_or(u32::MAX);
    let ours = format!("the pool's min is {} and its max {}", pool.min.0, pool.max.0);
    let mut advice = Vec::new();
    if max < pool.max.0 {
        let severity = if max < pool.min.0.max(1) { Advice::error } else { Advice::warning };
        advice.push(severity(
            format!("{ours}, but {group} has MaxSize {max}, which binds"),
            format!("raise MaxSize to {}, or lower the pool's limits", pool.max.0),
        ));
    }
    if min > pool.min.0 {
        let severity = if min > pool.max.0 { Advice::error } else { Advice::warning };
        advice.push(severity(
            format!("{ours}, but {group} has MinSize {min}, which binds"),
            format!("lower MinSize to {}, or raise the pool's limits", pool.min.0),
        ));
    }
    advice
}

fn processes(group: &Group, pool: &Pool, description: &AutoScalingGroup) -> Vec<Advice> {
    let resume = |process| {
        format!("run: aws autoscaling resume-processes --auto-scaling-group-name NAME --scaling-processes {process}")
    };
    let mut advice = Vec::new();
    for (process, effect) in [("Launch", "grow"), ("Terminate", "shrink")] {
        if is_suspended(description, process) {
            advice.push(Advice::error(
                format!("{group} cannot {effect}, as its {process} process is suspended"),
                resume(process),
            ));
        }
    }
    // Otherwise the first tick suspends it.
    if pool.dry_run && description.availability_zones().len() > 1 && !is_suspended(description, super::REBALANCING) {
        advice.push(Advice::warning(
            format!("AZRebalance may terminate a busy instance of {group}, and a dry run does not suspend it"),
            "suspend AZRebalance, or end the dry run",
        ));
    }
    if pool.workers == WorkerMode::SelfProtecting && description.new_instances_protected_from_scale_in == Some(true) {
        advice.push(Advice::warning(
            format!("{group} protects instances from launch, so one that never takes a job is never released"),
            "have each worker drop its protection when it starts, or turn off NewInstancesProtectedFromScaleIn",
        ));
    }
    advice
}

fn competing_policy(group: &Group, fleet: &FleetReading, policy: &ScalingPolicy) -> Option<Advice> {
    let name = policy.policy_name()?;
    // CloudFormation starts a policy's name with its stack's, and a stack's id is `arn:...:stack/NAME/UUID`.
    let owner = fleet.owner.name();
    let stack = owner.map(|owner| owner.split('/').nth(1).unwrap_or(owner));
    let is_ours = stack.is_some_and(|stack| name.starts_with(&format!("{stack}-")));
    if policy.enabled == Some(false) || is_ours {
        return None;
    }
    let problem = format!("the scaling policy {name} also resizes {group}, and the two will undo each other's changes");
    Some(Advice { culprit: Some(name.to_owned()), ..Advice::warning(problem, "delete or disable that policy") })
}

fn competing_action(group: &Group, action: &ScheduledUpdateGroupAction) -> Option<Advice> {
    let name = action.scheduled_action_name()?;
    let size = action.desired_capacity?;
    Some(Advice::warning(
        format!(
            "the scheduled action {name} sets the desired capacity of {group} to {size}, which the next tick will undo"
        ),
        "delete it and give the pool a schedule, or let it set only MinSize and MaxSize",
    ))
}
