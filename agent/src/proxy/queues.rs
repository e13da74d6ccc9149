//! The pool's queues, and the defaults that their receive calls fall back on.

use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName::{DelaySeconds, ReceiveMessageWaitTimeSeconds, VisibilityTimeout};
use backon::Retryable;
use headcount_agent_loop::jittered;
use headcount_aws::sqs::{SqsAddress, sqs_queue_name};
use headcount_aws::{Aws, call};
use headcount_core::{Failure, FailureKind};

const MAX_BACKOFF: Duration = Duration::from_secs(20);

pub(super) struct Queue {
    pub url: String,
    pub region: String,
    pub visibility: Duration,
    pub wait: Duration,
    pub delay: Duration,
}

impl Queue {
    /// Waits out an outage, but fails on a queue that is missing or forbidden.
    pub async fn find(aws: &Aws, address: &str) -> Result<Self, Failure> {
        let aws = aws.for_queue(address);
        let no_region = || Failure::refused(format!("--queue {address:?} does not name a region; set AWS_REGION"));
        let region = aws.config().region().ok_or_else(no_region)?;
        (|| Self::describe(&aws, address, region.as_ref()))
            .retry(jittered(MAX_BACKOFF))
            .when(|failure| !matches!(failure.kind, FailureKind::Missing | FailureKind::Denied))
            .notify(|failure, _| tracing::warn!(%failure, "the queue could not be read; trying again"))
            .await
    }

    async fn describe(aws: &Aws, address: &str, region: &str) -> Result<Self, Failure> {
        let url = aws.sqs_url(address).await?;
        let request = aws.sqs_client().get_queue_attributes().queue_url(&url).attribute_names(DelaySeconds);
        let request = request.attribute_names(VisibilityTimeout).attribute_names(ReceiveMessageWaitTimeSeconds);
        let attributes = call("sqs:GetQueueAttributes", sqs_queue_name(&url), request.send()).await?.attributes;
        let span = |name| attributes.as_ref()?.get(&name)?.parse().ok().map(Duration::from_secs);
        Ok(Self {
            visibility: span(VisibilityTimeout)
                .ok_or_else(|| Failure::uncertain("the queue states no VisibilityTimeout"))?,
            wait: span(ReceiveMessageWaitTimeSeconds).unwrap_or_default(),
            delay: span(DelaySeconds).unwrap_or_default(),
            region: region.to_owned(),
            url,
        })
    }

    /// A queue has many URLs, as SQS has many host names. What one leaves out does not tell it from another.
    pub fn is_at(&self, url: &str) -> bool {
        let (Some(ours), Some(theirs)) = (SqsAddress::parse(&self.url), SqsAddress::parse(url)) else { return false };
        ours.name == theirs.name
            && theirs.account.is_none_or(|account| Some(account) == ours.account)
            && theirs.region.is_none_or(|region| region == self.region)
    }
}
