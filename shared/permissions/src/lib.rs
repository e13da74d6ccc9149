//! Asks IAM's policy simulator whether the calls that steer the pools would be allowed. None of them is made.

use aws_sdk_iam::types::{
    ContextEntry, ContextKeyTypeEnum, EvaluationResult, PolicyEvaluationDecisionType as Decision,
};
use futures::{StreamExt, TryStreamExt, stream};
use headcount_aws::account::Stack;
use headcount_aws::needs::{Need, Needs, Tags, in_use};
use headcount_aws::sqs::sqs_queue_name;
use headcount_aws::{Arn, Aws, call, dynamodb, sqs};
use headcount_config::StateLocation;
use headcount_core::Failure;
use headcount_runtime::Config;

/// IAM's rate limit is low.
const CALLS_AT_ONCE: usize = 4;
const LOOKUPS_AT_ONCE: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Simulation {
    pub principal: String,
    /// Pairs of an action and a resource.
    pub asked: usize,
    pub refusals: Vec<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub action: String,
    pub resource: String,
    /// False where something that the simulator was not shown may yet allow it, such as a condition or the queue's own
    /// policy, and where the pool can be steered without it.
    pub certain: bool,
}

/// For the stack's scaler, or without a stack for the caller. A queue or fleet that cannot be found is left out.
pub async fn simulate(aws: &Aws, config: &Config, stack: Option<&Stack>) -> Result<Simulation, Failure> {
    let iam = aws_sdk_iam::Client::new(aws.config());
    let principal = find_principal(aws, &iam, stack).await?;
    let needs = gather(aws, config, principal.clone()).await?;
    let simulate = async |(resource, need): (&String, &Need)| {
        let request = iam.simulate_principal_policy().policy_source_arn(&principal).resource_arns(resource);
        let request = need.actions.iter().fold(request, |request, action| request.action_names(*action));
        let request =
            tag_context(resource, need).into_iter().fold(request, |request, tag| request.context_entries(tag));
        let results = request.into_paginator().items().send().try_collect();
        let results = call("iam:SimulatePrincipalPolicy", &principal, results).await?;
        Ok::<Vec<_>, Failure>(results.iter().filter_map(|result| refusal(result, resource, &needs)).collect())
    };
    let refusals = stream::iter(&needs.resources).map(simulate).buffered(CALLS_AT_ONCE).try_concat().await?;
    Ok(Simulation { asked: needs.resources.values().map(|need| need.actions.len()).sum(), principal, refusals })
}

/// The calls that the configuration's state, queues and fleets need.
async fn gather(aws: &Aws, config: &Config, principal: String) -> Result<Needs, Failure> {
    let mut needs = Needs { principal, optional: [sqs::GET_METRIC].into(), ..Needs::default() };
    if let StateLocation::DynamoDb { table } = &config.state {
        let built = needs.arn_here(aws, "dynamodb", &format!("table/{table}"));
        let arn = if table.starts_with("arn:") { table } else { &built };
        needs.add(arn, &Tags::new(), dynamodb::ACTIONS.iter().copied());
    }
    let look_up = async |(address, actions)| (tagged_queue(aws, address).await, actions);
    let mut queues = stream::iter(queue_actions(config)).map(look_up).buffered(LOOKUPS_AT_ONCE);
    while let Some((queue, actions)) = queues.next().await {
        if let Ok((arn, tags)) = queue {
            needs.add(&arn, &tags, actions);
        }
    }
    for (name, pool) in &config.pools {
        if let Some(fleet) = config.backends[name].fleet.iam() {
            fleet.add_needs(aws, pool, &mut needs).await;
        }
    }
    let names: Vec<String> = needs.groups.keys().cloned().collect();
    for group in aws.group_facts(&names).await? {
        let actions = needs.groups.remove(&group.name).unwrap_or_default();
        needs.add(&group.arn, &group.tags, actions);
    }
    Ok(needs)
}

/// The address of each SQS queue, and the actions on it.
fn queue_actions(config: &Config) -> Vec<(&str, Vec<&'static str>)> {
    let mut all = Vec::new();
    for (name, pool) in &config.pools {
        let backends = &config.backends[name];
        for queue in backends.queues.iter().filter_map(|queue| queue.as_sqs()) {
            all.push((queue.url.as_str(), in_use(pool, sqs::actions(pool, queue))));
        }
        if let Some(address) = &backends.audit_queue {
            all.push((address, in_use(pool, sqs::audit::actions(address))));
        }
    }
    all
}

/// Its ARN, and its tags if the caller may read them.
async fn tagged_queue(aws: &Aws, address: &str) -> Result<(String, Tags), Failure> {
    let queue = aws.queue_facts(address).await?;
    let request = aws.for_queue(address).sqs_client().list_queue_tags().queue_url(&queue.url);
    let reply = call("sqs:ListQueueTags", sqs_queue_name(address), request.send()).await;
    Ok((queue.arn, reply.ok().and_then(|reply| reply.tags).into_iter().flatten().collect()))
}

async fn find_principal(aws: &Aws, iam: &aws_sdk_iam::Client, stack: Option<&Stack>) -> Result<String, Failure> {
    let (arn, role) = match stack {
        Some(stack) => (stack.id.clone(), aws.scaler_role(stack).await?),
        None => {
            let request = aws_sdk_sts::Client::new(aws.config()).get_caller_identity();
            let arn = call("sts:GetCallerIdentity", "the caller", request.send()).await?.arn.unwrap_or_default();
            // A session cannot be simulated, but its role can.
            let Some((_, session)) = arn.split_once(":assumed-role/") else { return Ok(arn) };
            (arn.clone(), session.split('/').next().unwrap_or_default().to_owned())
        }
    };
    // Only this call tells the role's path, which most roles do not have.
    let described = call("iam:GetRole", &role, iam.get_role().role_name(&role).send()).await;
    let with_path = described.ok().and_then(|reply| reply.role).map(|role| role.arn);
    let resource = &format!("role/{role}");
    let without_path = Arn { service: "iam", region: "", resource, ..Arn::parse(&arn).unwrap_or_default() };
    Ok(with_path.unwrap_or(without_path.to_string()))
}

/// The resource's tags, under both names by which a condition can ask for them.
fn tag_context(arn: &str, need: &Need) -> Vec<ContextEntry> {
    let service = Arn::parse(arn).unwrap_or_default().service;
    let entries = need.tags.iter().flat_map(|(key, value)| {
        ["aws", service].map(|prefix| {
            let entry = ContextEntry::builder().context_key_name(format!("{prefix}:ResourceTag/{key}"));
            entry.context_key_type(ContextKeyTypeEnum::String).context_key_values(value).build()
        })
    });
    entries.collect()
}

fn refusal(result: &EvaluationResult, resource: &str, needs: &Needs) -> Option<Refusal> {
    let action = result.eval_action_name();
    let conditional = !result.missing_context_values().is_empty()
        || result.resource_specific_results().iter().any(|each| !each.missing_context_values().is_empty());
    let allowed_elsewhere = action.starts_with("sqs:");
    let certain = match result.eval_decision() {
        Decision::Allowed => return None,
        Decision::ExplicitDeny => !conditional,
        _ => !conditional && !allowed_elsewhere,
    };
    Some(Refusal {
        action: action.to_owned(),
        resource: resource.to_owned(),
        certain: certain && !needs.optional.contains(action),
    })
}
