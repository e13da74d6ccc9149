//! The calls that steer the pools, by the resource that IAM judges each on.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use headcount_aws::{Aws, call, dynamodb, ecs, sqs};
use headcount_core::Failure;
use headcount_core::config::{Config, FleetConfig, Pool, QueueSource, StateLocation, sqs_queue_name};
use headcount_ec2::{Ec2, asg, spot_fleet};

const EVERYTHING: &str = "*";
const LOOKUPS_AT_ONCE: usize = 32;

type Tags = BTreeMap<String, String>;

/// By the resource's ARN.
#[derive(Default)]
pub(super) struct Needs(pub BTreeMap<String, Need>);

#[derive(Default)]
pub(super) struct Need {
    pub actions: BTreeSet<&'static str>,
    /// A policy may depend on them, as the stack's does, and the simulator does not look them up.
    pub tags: Tags,
}

impl Needs {
    fn add(&mut self, arn: &str, tags: &Tags, actions: impl IntoIterator<Item = &'static str>) {
        for action in actions {
            let arn = if is_unscoped(action) { EVERYTHING } else { arn };
            let need = self.0.entry(arn.to_owned()).or_default();
            need.actions.insert(action);
            if arn != EVERYTHING {
                need.tags.clone_from(tags);
            }
        }
    }
}

/// Whether IAM has no way to limit the action to the resource.
fn is_unscoped(action: &str) -> bool {
    ["autoscaling:Describe", "ec2:Describe", "ecs:ListTasks", "cloudwatch:"]
        .iter()
        .any(|start| action.starts_with(start))
}

/// Whether the pool is steered without it, though less well.
pub(super) fn is_optional(action: &str) -> bool {
    let lists: &[&[&str]] = &[&[sqs::GET_METRIC], ecs::OPTIONAL_ACTIONS, spot_fleet::OPTIONAL_ACTIONS];
    lists.iter().any(|list| list.contains(&action))
}

/// A queue or fleet that cannot be found is left out.
pub(super) async fn needs(aws: &Aws, config: &Config, principal: &str) -> Result<Needs, Failure> {
    let mut needs = Needs::default();
    if let StateLocation::DynamoDb { table } = &config.state {
        let built = arn_here(aws, principal, "dynamodb", &format!("table/{table}"));
        let arn = if table.starts_with("arn:") { table } else { &built };
        needs.add(arn, &Tags::new(), dynamodb::ACTIONS.iter().copied());
    }
    let queues = stream::iter(config.pools.values().flat_map(queue_actions));
    let mut queues =
        queues.map(async |(queue, actions)| (tagged_queue(aws, queue).await, actions)).buffered(LOOKUPS_AT_ONCE);
    while let Some((queue, actions)) = queues.next().await {
        if let Ok((arn, tags)) = queue {
            needs.add(&arn, &tags, actions);
        }
    }
    let mut groups = BTreeMap::new();
    for pool in config.pools.values() {
        match &pool.fleet {
            FleetConfig::Asg(fleet) => drop(groups.insert(fleet.name.trim().to_owned(), pool)),
            FleetConfig::Ecs(fleet) => add_service(aws, pool, fleet, &mut needs).await,
            FleetConfig::SpotFleet(fleet) => add_spot_fleet(aws, pool, fleet, principal, &mut needs).await,
            _ => {}
        }
    }
    for group in aws.group_facts(&groups.keys().cloned().collect::<Vec<_>>()).await? {
        if let Some(pool) = groups.get(&group.name) {
            needs.add(&group.arn, &group.tags, in_use(pool, asg::actions(pool)));
        }
    }
    Ok(needs)
}

/// Its ARN, and its tags if the caller may read them.
async fn tagged_queue(aws: &Aws, address: &str) -> Result<(String, Tags), Failure> {
    let queue = aws.queue_facts(address).await?;
    let request = aws.for_queue(address).sqs_client().list_queue_tags().queue_url(&queue.url);
    let reply = call("sqs:ListQueueTags", sqs_queue_name(address), request.send()).await;
    Ok((queue.arn, reply.ok().and_then(|reply| reply.tags).into_iter().flatten().collect()))
}

async fn add_service(aws: &Aws, pool: &Pool, fleet: &headcount_core::config::EcsFleet, needs: &mut Needs) {
    let Ok(service) = aws.ecs_service(fleet).await else { return };
    let (Some(arn), Some(cluster)) = (service.service_arn(), service.cluster_arn()) else { return };
    let tags = service.tags().iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone()?))).collect();
    let actions = in_use(pool, ecs::actions(pool)).into_iter();
    let (on_tasks, on_service): (Vec<_>, Vec<_>) = actions.partition(|it| ecs::TASK_ACTIONS.contains(it));
    needs.add(arn, &tags, on_service);
    let (task, tags) = any_worker(&*aws.ecs(fleet), tags).await;
    needs.add(&format!("{}/{task}", cluster.replacen(":cluster/", ":task/", 1)), &tags, on_tasks);
}

async fn add_spot_fleet(
    aws: &Aws,
    pool: &Pool,
    fleet: &headcount_core::config::SpotFleet,
    principal: &str,
    needs: &mut Needs,
) {
    let Ok(tags) = Ec2::new(aws).spot_fleet_tags(fleet).await else { return };
    let actions = in_use(pool, spot_fleet::actions(pool)).into_iter();
    let (on_instances, on_fleet): (Vec<_>, Vec<_>) = actions.partition(|it| *it == spot_fleet::TERMINATE);
    needs.add(&arn_here(aws, principal, "ec2", &format!("spot-fleet-request/{}", fleet.id.trim())), &tags, on_fleet);
    let (instance, tags) = any_worker(&*Ec2::new(aws).spot_fleet(fleet), tags).await;
    needs.add(&arn_here(aws, principal, "ec2", &format!("instance/{instance}")), &tags, on_instances);
}

/// An ARN in this region, and in the principal's account.
fn arn_here(aws: &Aws, principal: &str, service: &str, resource: &str) -> String {
    beside(principal, service, aws.config().region().map_or("", AsRef::as_ref), resource)
}

/// The id and the tags of one worker, which stands for all. While there is none, it is taken to get the fleet's tags.
async fn any_worker(fleet: &dyn headcount_engine::Fleet, fleet_tags: Tags) -> (String, Tags) {
    let reading = fleet.observe(headcount_engine::FleetExtras { labels: true }).await.unwrap_or_default();
    let found = reading.workers.into_iter().find_map(|worker| Some((worker.id.to_string(), worker.labels?.tags)));
    found.unwrap_or_else(|| ("any".to_owned(), fleet_tags))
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
pub(super) fn beside(arn: &str, service: &str, region: &str, resource: &str) -> String {
    let part = |index| arn.split(':').nth(index).unwrap_or_default();
    format!("arn:{}:{service}:{region}:{}:{resource}", part(1), part(4))
}
