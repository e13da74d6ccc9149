//! Asks IAM's policy simulator whether the calls that steer the pools would be allowed. None of them is made.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_iam::types::{EvaluationResult, PolicyEvaluationDecisionType as Decision};
use futures::{StreamExt, TryStreamExt, stream};
use headcount_core::Failure;
use headcount_core::config::{Config, FleetConfig, Pool, QueueSource, StateLocation};

use super::Stack;
use crate::{Aws, asg, call, dynamodb, sqs};

const EVERYTHING: &str = "*";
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
    /// False where something that the simulator was not shown may yet allow it: a condition, the queue's own policy,
    /// or a statement for particular tasks or instances.
    pub certain: bool,
}

/// The actions needed on each resource.
#[derive(Default)]
struct Needs(BTreeMap<String, BTreeSet<&'static str>>);

impl Needs {
    fn add(&mut self, resource: &str, actions: impl IntoIterator<Item = &'static str>) {
        for action in actions {
            let resource = if is_unscoped(action) { EVERYTHING } else { resource };
            self.0.entry(resource.to_owned()).or_default().insert(action);
        }
    }
}

/// Whether IAM has no way to limit the action to a resource.
fn is_unscoped(action: &str) -> bool {
    ["autoscaling:Describe", "ec2:Describe", "cloudwatch:"].iter().any(|start| action.starts_with(start))
}

impl Aws {
    /// For the stack's scaler, or without a stack for the caller. A queue or group that cannot be found is left out.
    pub async fn simulate_permissions(&self, config: &Config, stack: Option<&Stack>) -> Result<Simulation, Failure> {
        let iam = aws_sdk_iam::Client::new(self.config());
        let principal = self.principal(&iam, stack).await?;
        let needs = self.needs(config, &principal).await?;
        let simulate = async |(resource, actions): (&String, &BTreeSet<&str>)| {
            let request = iam.simulate_principal_policy().policy_source_arn(&principal).resource_arns(resource);
            let request = actions.iter().fold(request, |request, action| request.action_names(*action));
            let results = request.into_paginator().items().send().try_collect();
            let results = call("iam:SimulatePrincipalPolicy", &principal, results).await?;
            Ok::<Vec<_>, Failure>(results.iter().filter_map(|result| refusal(result, resource)).collect())
        };
        let refusals = stream::iter(&needs.0).map(simulate).buffered(CALLS_AT_ONCE).try_concat().await?;
        Ok(Simulation { asked: needs.0.values().map(BTreeSet::len).sum(), principal, refusals })
    }

    async fn principal(&self, iam: &aws_sdk_iam::Client, stack: Option<&Stack>) -> Result<String, Failure> {
        let (arn, role) = match stack {
            Some(stack) => (stack.id.clone(), self.scaler_role(stack).await?),
            None => {
                let request = aws_sdk_sts::Client::new(self.config()).get_caller_identity();
                let arn = call("sts:GetCallerIdentity", "the caller", request.send()).await?.arn.unwrap_or_default();
                // A session cannot be simulated, but its role can.
                let Some((_, session)) = arn.split_once(":assumed-role/") else { return Ok(arn) };
                (arn.clone(), session.split('/').next().unwrap_or_default().to_owned())
            }
        };
        // Only this call tells the role's path, which most roles do not have.
        let described = call("iam:GetRole", &role, iam.get_role().role_name(&role).send()).await;
        let with_path = described.ok().and_then(|reply| reply.role).map(|role| role.arn);
        Ok(with_path.unwrap_or_else(|| beside(&arn, "iam", "", &format!("role/{role}"))))
    }

    async fn needs(&self, config: &Config, principal: &str) -> Result<Needs, Failure> {
        let mut needs = Needs::default();
        if let StateLocation::DynamoDb { table } = &config.state {
            let region = self.config().region().map_or("", AsRef::as_ref);
            let built = beside(principal, "dynamodb", region, &format!("table/{table}"));
            needs.add(if table.starts_with("arn:") { table } else { &built }, dynamodb::ACTIONS.iter().copied());
        }
        let queues = stream::iter(config.pools.values().flat_map(queue_actions));
        let mut queues =
            queues.map(async |(queue, actions)| (self.queue_facts(queue).await, actions)).buffered(LOOKUPS_AT_ONCE);
        while let Some((queue, actions)) = queues.next().await {
            queue.into_iter().for_each(|queue| needs.add(&queue.arn, actions.iter().copied()));
        }
        let mut groups = BTreeMap::new();
        for pool in config.pools.values() {
            match &pool.fleet {
                FleetConfig::Asg(fleet) => drop(groups.insert(fleet.name.trim().to_owned(), pool)),
                #[cfg(feature = "ecs")]
                FleetConfig::Ecs(_) => needs.add(EVERYTHING, in_use(pool, crate::ecs::actions(pool))),
                #[cfg(feature = "spot-fleet")]
                FleetConfig::SpotFleet(_) => needs.add(EVERYTHING, in_use(pool, crate::spot_fleet::actions(pool))),
                _ => {}
            }
        }
        for group in self.group_facts(&groups.keys().cloned().collect::<Vec<_>>()).await? {
            groups
                .get(&group.name)
                .into_iter()
                .for_each(|pool| needs.add(&group.arn, in_use(pool, asg::actions(pool))));
        }
        Ok(needs)
    }
}

fn queue_actions(pool: &Pool) -> Vec<(&str, Vec<&'static str>)> {
    let jobs = pool.queues.iter().filter_map(|queue| match &queue.source {
        QueueSource::Sqs(queue) => Some((queue.url.as_str(), sqs::actions(pool, queue))),
        _ => None,
    });
    let audit = pool.audit_queue.iter().map(|queue| (queue.as_str(), sqs::audit::actions(queue)));
    jobs.chain(audit).map(|(queue, actions)| (queue, in_use(pool, actions))).collect()
}

/// A dry run only reads.
fn in_use(pool: &Pool, mut actions: Vec<&'static str>) -> Vec<&'static str> {
    actions.retain(|action| !pool.dry_run || [":Describe", ":Get", ":List"].iter().any(|verb| action.contains(verb)));
    actions
}

/// An ARN in the partition and account of another.
fn beside(arn: &str, service: &str, region: &str, resource: &str) -> String {
    let part = |index| arn.split(':').nth(index).unwrap_or_default();
    format!("arn:{}:{service}:{region}:{}:{resource}", part(1), part(4))
}

fn refusal(result: &EvaluationResult, resource: &str) -> Option<Refusal> {
    let action = result.eval_action_name();
    let conditional = !result.missing_context_values().is_empty()
        || result.resource_specific_results().iter().any(|each| !each.missing_context_values().is_empty());
    let allowed_elsewhere = action.starts_with("sqs:") || (resource == EVERYTHING && !is_unscoped(action));
    let certain = match result.eval_decision() {
        Decision::Allowed => return None,
        Decision::ExplicitDeny => !conditional,
        _ => !conditional && !allowed_elsewhere,
    };
    Some(Refusal { action: action.to_owned(), resource: resource.to_owned(), certain })
}
