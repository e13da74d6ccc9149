//! The account's queues and Auto Scaling groups.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName::{QueueArn, VisibilityTimeout};
use headcount_core::Failure;

use crate::sqs::sqs_queue_name;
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
