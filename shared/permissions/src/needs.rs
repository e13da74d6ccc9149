//! Gathers the calls that a configuration's state, queues and fleets need.

use futures::{StreamExt, stream};
use headcount_aws::needs::{Needs, Tags, in_use};
use headcount_aws::sqs::sqs_queue_name;
use headcount_aws::{Aws, call, dynamodb, sqs};
use headcount_config::StateLocation;
use headcount_core::Failure;
use headcount_runtime::Config;

const LOOKUPS_AT_ONCE: usize = 32;

/// A queue or fleet that cannot be found is left out.
pub(super) async fn gather(aws: &Aws, config: &Config, principal: String) -> Result<Needs, Failure> {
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
