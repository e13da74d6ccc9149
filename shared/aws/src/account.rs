//! What only the command line asks of an account. None of it changes anything.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName::{QueueArn, VisibilityTimeout};
use headcount_core::Failure;
use jiff::Timestamp;

use crate::cloudwatch::{Query, dimension};
use crate::sqs::{sqs_problem, sqs_queue_name};
use crate::{Aws, call};

const NAMES_PER_CALL: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueFacts {
    pub url: String,
    pub arn: String,
    pub visibility_timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupFacts {
    pub name: String,
    pub arn: String,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub tags: BTreeMap<String, String>,
}

impl Aws {
    /// The URL of every queue in the region, in order.
    pub async fn list_queues(&self) -> Result<Vec<String>, Failure> {
        // Without a page size the list ends silently at 1,000.
        let pages = self.sqs_client().list_queues().max_results(1000).into_paginator().items().send();
        let mut urls = call("sqs:ListQueues", "the account", pages.try_collect()).await?;
        urls.sort();
        Ok(urls)
    }

    pub async fn queue_facts(&self, address: &str) -> Result<QueueFacts, Failure> {
        let url = self.sqs_url(address).await?;
        let subject = format!("queue {}", sqs_queue_name(address));
        let request = self.for_queue(address).sqs_client().get_queue_attributes().queue_url(&url);
        let request = request.attribute_names(QueueArn).attribute_names(VisibilityTimeout);
        let mut found = call("sqs:GetQueueAttributes", &subject, request.send()).await?.attributes.unwrap_or_default();
        let seconds = found.get(&VisibilityTimeout).and_then(|text| text.parse().ok());
        let (arn, seconds) = (found.remove(&QueueArn).zip(seconds))
            .ok_or_else(|| Failure::uncertain(format!("{subject} gave no ARN or no visibility timeout")))?;
        Ok(QueueFacts { url, arn, visibility_timeout: Duration::from_secs(seconds) })
    }

    /// Every group in the region, in order of name.
    pub async fn list_groups(&self) -> Result<Vec<GroupFacts>, Failure> {
        self.describe_groups(None).await
    }

    /// Those of the named groups that exist.
    pub async fn group_facts(&self, names: &[String]) -> Result<Vec<GroupFacts>, Failure> {
        let mut groups = Vec::new();
        for names in names.chunks(NAMES_PER_CALL) {
            groups.extend(self.describe_groups(Some(names.to_vec())).await?);
        }
        Ok(groups)
    }

    async fn describe_groups(&self, names: Option<Vec<String>>) -> Result<Vec<GroupFacts>, Failure> {
        let request = self.autoscaling_client().describe_auto_scaling_groups().set_auto_scaling_group_names(names);
        let pages = request.include_instances(false).max_records(100).into_paginator().items().send();
        let groups = call("autoscaling:DescribeAutoScalingGroups", "the account", pages.try_collect()).await?;
        let facts = groups.into_iter().filter_map(|group| {
            let tags = group.tags().iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone()?))).collect();
            Some(GroupFacts {
                tags,
                name: group.auto_scaling_group_name?,
                arn: group.auto_scaling_group_arn?,
                min: group.min_size?.unsigned_abs(),
                max: group.max_size?.unsigned_abs(),
                desired: group.desired_capacity?.unsigned_abs(),
            })
        });
        let mut groups: Vec<GroupFacts> = facts.collect();
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stack {
    /// Its ARN, which is also what the owner tag of its fleets says.
    pub id: String,
    pub state_table: String,
    pub parameters: BTreeMap<String, String>,
}

impl Aws {
    /// A stack that does not exist, or is not Headcount's, is `Missing`.
    pub async fn stack(&self, name: &str) -> Result<Stack, Failure> {
        let request = aws_sdk_cloudformation::Client::new(self.config()).describe_stacks().stack_name(name);
        let stacks = call("cloudformation:DescribeStacks", format!("stack {name}"), request.send()).await?.stacks;
        let found = stacks.unwrap_or_default().pop().and_then(|stack| {
            let table = stack.outputs().iter().find(|output| output.output_key() == Some("StateTable"))?;
            let pairs =
                stack.parameters().iter().filter_map(|set| set.parameter_key.clone().zip(set.parameter_value.clone()));
            let parameters = pairs.collect();
            Some(Stack { id: stack.stack_id.clone()?, state_table: table.output_value.clone()?, parameters })
        });
        found.ok_or_else(|| {
            Failure::missing(format!(
                "stack {name} has no StateTable output; name a Headcount stack whose deploy has ended"
            ))
        })
    }

    /// The name of the role that the stack's scaler runs as.
    pub async fn scaler_role(&self, stack: &Stack) -> Result<String, Failure> {
        let request = aws_sdk_cloudformation::Client::new(self.config()).describe_stack_resource();
        let request = request.stack_name(&stack.id).logical_resource_id("ScalerRole");
        let role =
            call("cloudformation:DescribeStackResource", "ScalerRole", request.send()).await?.stack_resource_detail;
        role.and_then(|role| role.physical_resource_id).ok_or_else(|| Failure::missing("the stack has no ScalerRole"))
    }
}

/// What happened in one period. SQS publishes nothing for a queue that has long been idle, which reads as no traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    pub sent: f64,
    pub received: f64,
    pub deleted: f64,
    /// The mean number of messages in flight.
    pub in_flight: f64,
}

type Figure = (&'static str, &'static str, &'static str, fn(&mut Traffic) -> &mut f64);

/// Each one's query id, metric, statistic and place.
const FIGURES: [Figure; 4] = [
    ("sent", "NumberOfMessagesSent", "Sum", |traffic| &mut traffic.sent),
    ("received", "NumberOfMessagesReceived", "Sum", |traffic| &mut traffic.received),
    ("deleted", "NumberOfMessagesDeleted", "Sum", |traffic| &mut traffic.deleted),
    ("in_flight", "ApproximateNumberOfMessagesNotVisible", "Average", |traffic| &mut traffic.in_flight),
];

impl Aws {
    /// One entry for each of `periods` from `start`, oldest first. `period` is whole minutes, as `start` should be.
    pub async fn traffic(
        &self,
        queue: &str,
        start: Timestamp,
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Traffic>, Failure> {
        // CloudWatch would answer for any name, with no traffic.
        if let Some(problem) = sqs_problem("the address", queue) {
            return Err(Failure::refused(problem));
        }
        let name = sqs_queue_name(queue);
        let query = |(id, metric, statistic, _): Figure| {
            let dimension = dimension("QueueName", name);
            Query { id: id.to_owned(), namespace: "AWS/SQS", metric, dimension, statistic, period }
        };
        let aws = self.for_queue(queue);
        let during = start..start + period * periods;
        let mut series = aws.metric_data(&format!("queue {name}"), FIGURES.map(query).into(), during).await?;

        let mut traffic = vec![Traffic::default(); periods as usize];
        for (id, .., place) in FIGURES {
            for (at, value) in series.remove(id).unwrap_or_default() {
                let index = usize::try_from((at.as_second() - start.as_second()).div_euclid(period.as_secs() as i64));
                if let Some(entry) = index.ok().and_then(|index| traffic.get_mut(index)) {
                    *place(entry) = value.max(0.0);
                }
            }
        }
        Ok(traffic)
    }
}
