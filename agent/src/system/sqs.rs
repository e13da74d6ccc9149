//! An SQS queue, as a worker uses it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::{
    self, BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry as HideEntry,
    DeleteMessageBatchRequestEntry as DeleteEntry, MessageSystemAttributeName as Fact, QueueAttributeName,
};
use backon::Retryable;
use base64::prelude::{BASE64_STANDARD, Engine};
use headcount_agent_loop::jittered;
use headcount_agent_loop::jobs::{JobQueue, Message, Outcomes};
use headcount_aws::sqs::sqs_queue_name;
use headcount_aws::{Aws, call};
use headcount_core::{Failure, FailureKind};
use jiff::Timestamp;
use tokio::sync::Semaphore;

/// A shorter lease would be lost to one slow call.
const MIN_LEASE: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BACKOFF: Duration = Duration::from_secs(20);
/// Renewals and deletes in flight, each of which takes an open file.
pub(super) const MAX_CONCURRENT_CALLS: usize = 64;
/// Enough of a receipt to know it by.
const RECEIPT_START: usize = 16;

static CALLS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_CALLS);

pub struct SqsJobs {
    client: Client,
    url: String,
    visibility: Duration,
    delay: Duration,
    /// The dead-letter limit.
    max_receive_count: Option<u32>,
}

impl SqsJobs {
    /// Waits out an outage, but fails on a queue that is missing or forbidden.
    pub async fn connect(aws: &Aws, address: &str) -> Result<Self, Failure> {
        let aws = aws.for_queue(address);
        if aws.config().region().is_none() {
            return Err(Failure::refused(format!("--queue {address:?} does not name a region; set AWS_REGION")));
        }
        (|| Self::describe(&aws, address))
            .retry(jittered(MAX_BACKOFF))
            .when(|failure| !matches!(failure.kind, FailureKind::Missing | FailureKind::Denied))
            .notify(|failure, _| tracing::warn!(%failure, "the queue could not be read; trying again"))
            .await
    }

    async fn describe(aws: &Aws, address: &str) -> Result<Self, Failure> {
        let url = aws.sqs_url(address).await?;
        let request = (aws.sqs_client().get_queue_attributes().queue_url(&url))
            .attribute_names(QueueAttributeName::VisibilityTimeout)
            .attribute_names(QueueAttributeName::DelaySeconds)
            .attribute_names(QueueAttributeName::RedrivePolicy);
        let attributes = call("sqs:GetQueueAttributes", sqs_queue_name(&url), request.send()).await?.attributes;
        let attribute = |name| attributes.as_ref()?.get(&name);
        let visibility = attribute(QueueAttributeName::VisibilityTimeout).and_then(|text| text.parse().ok());
        let visibility = visibility.ok_or_else(|| Failure::uncertain("the queue states no VisibilityTimeout"))?;
        let delay = attribute(QueueAttributeName::DelaySeconds).and_then(|text| text.parse().ok());
        // The worker sets its own time limits and retries, and the usual ones would cut a long poll short.
        let config = (aws_sdk_sqs::config::Builder::from(aws.config()))
            .timeout_config(TimeoutConfig::disabled().into_builder().connect_timeout(CONNECT_TIMEOUT).build())
            .retry_config(RetryConfig::disabled());
        Ok(Self {
            client: Client::from_conf(config.build()),
            visibility: Duration::from_secs(visibility),
            delay: Duration::from_secs(delay.unwrap_or(0)),
            max_receive_count: attribute(QueueAttributeName::RedrivePolicy)
                .and_then(|policy| max_receive_count(policy)),
            url,
        })
    }

    /// As [`call`], but a request that never got to SQS has not been refused by it, and is worth another try.
    async fn send<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        action: &str,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, Failure> {
        let mut answered = false;
        let request = async { request.await.inspect_err(|error| answered = error.raw_response().is_some()) };
        let result = call(action, self.name(), request).await;
        result.map_err(|failure| if answered { failure } else { Failure::uncertain(failure) })
    }

    fn message(&self, message: types::Message) -> Option<Message> {
        let mut facts = message.attributes.unwrap_or_default();
        let receives = facts.get(&Fact::ApproximateReceiveCount).and_then(|text| text.parse().ok()).unwrap_or(1);
        let attributes = message.message_attributes.unwrap_or_default().into_iter().filter_map(|(name, value)| {
            Some((name, value.string_value.or_else(|| Some(BASE64_STANDARD.encode(value.binary_value?)))?))
        });
        Some(Message {
            id: message.message_id?,
            receipt: message.receipt_handle?,
            body: message.body.unwrap_or_default(),
            sent: facts.get(&Fact::SentTimestamp).and_then(|text| Timestamp::from_millisecond(text.parse().ok()?).ok()),
            receives,
            last_chance: self.max_receive_count.is_some_and(|most| receives >= most),
            group: facts.remove(&Fact::MessageGroupId),
            attributes: attributes.collect(),
        })
    }
}

/// The count is a number or a string, as its author wrote it.
fn max_receive_count(policy: &str) -> Option<u32> {
    serde_json::from_str::<serde_json::Value>(policy).ok()?["maxReceiveCount"]
        .to_string()
        .trim_matches('"')
        .parse()
        .ok()
}

/// SQS quotes a receipt that it refuses. The quote may have been cut short.
fn without_receipt(mut failure: Failure, receipt: &str) -> Failure {
    if let Some(start) = receipt.get(..RECEIPT_START).and_then(|start| failure.message.find(start)) {
        let same = failure.message[start..].chars().zip(receipt.chars()).take_while(|(said, ours)| said == ours);
        let length: usize = same.map(|(said, _)| said.len_utf8()).sum();
        failure.message.replace_range(start..start + length, "RECEIPT");
    }
    failure
}

/// The entries of a batch have their places in it as their ids.
fn outcomes(messages: &[&Message], failed: Result<Vec<BatchResultErrorEntry>, Failure>) -> Outcomes {
    let outcome = |place: usize| {
        let failed = failed.as_ref().map_err(Failure::clone)?;
        let Some(entry) = failed.iter().find(|entry| entry.id == place.to_string()) else { return Ok(()) };
        let kind = if entry.sender_fault { FailureKind::Refused } else { FailureKind::Uncertain };
        let why = entry.message().unwrap_or_default();
        Err(Failure::new(kind, format!("SQS turned this message of a batch down: {} ({why:.400})", entry.code)))
    };
    let without_receipts = |failure| messages.iter().fold(failure, |failure, it| without_receipt(failure, &it.receipt));
    (0..messages.len()).map(|place| outcome(place).map_err(without_receipts)).collect()
}

fn seconds(span: Duration) -> i32 {
    span.as_secs().try_into().unwrap_or(i32::MAX)
}

#[async_trait]
impl JobQueue for SqsJobs {
    fn name(&self) -> &str {
        sqs_queue_name(&self.url)
    }

    fn lease(&self) -> Duration {
        self.visibility.max(MIN_LEASE)
    }

    fn retry_delay(&self) -> Option<Duration> {
        (self.visibility < MIN_LEASE).then_some(self.visibility)
    }

    fn is_fifo(&self) -> bool {
        headcount_aws::sqs::is_fifo(&self.url)
    }

    fn counts_receives(&self) -> bool {
        self.max_receive_count.is_some()
    }

    fn delay(&self) -> Duration {
        self.delay
    }

    async fn receive(&self, most: u32, wait: Duration) -> Result<Vec<Message>, Failure> {
        let request = (self.client.receive_message().queue_url(&self.url))
            .max_number_of_messages(most.cast_signed())
            .wait_time_seconds(seconds(wait))
            .visibility_timeout(seconds(self.lease()))
            .message_system_attribute_names(Fact::All)
            .message_attribute_names("All");
        let messages = self.send("sqs:ReceiveMessage", request.send()).await?.messages.unwrap_or_default();
        Ok(messages.into_iter().filter_map(|message| self.message(message)).collect())
    }

    async fn hide(&self, message: &Message, span: Duration) -> Result<(), Failure> {
        let request = self.client.change_message_visibility().queue_url(&self.url).receipt_handle(&message.receipt);
        let _turn = CALLS.acquire().await;
        let sent = self.send("sqs:ChangeMessageVisibility", request.visibility_timeout(seconds(span)).send()).await;
        sent.map(drop).map_err(|failure| without_receipt(failure, &message.receipt))
    }

    async fn delete(&self, message: &Message) -> Result<(), Failure> {
        let request = self.client.delete_message().queue_url(&self.url).receipt_handle(&message.receipt);
        let _turn = CALLS.acquire().await;
        let sent = self.send("sqs:DeleteMessage", request.send()).await;
        sent.map(drop).map_err(|failure| without_receipt(failure, &message.receipt))
    }

    async fn hide_all(&self, entries: &[(Arc<Message>, Duration)]) -> Result<Outcomes, Failure> {
        if let [(message, span)] = entries {
            return Ok(vec![self.hide(message, *span).await]);
        }
        let mut request = self.client.change_message_visibility_batch().queue_url(&self.url);
        for (place, (message, span)) in entries.iter().enumerate() {
            let entry = HideEntry::builder().id(place.to_string()).receipt_handle(&message.receipt);
            request = request.entries(entry.visibility_timeout(seconds(*span)).build().map_err(Failure::refused)?);
        }
        let _turn = CALLS.acquire().await;
        let failed = self.send("sqs:ChangeMessageVisibility", request.send()).await.map(|reply| reply.failed);
        Ok(outcomes(&Vec::from_iter(entries.iter().map(|(message, _)| &**message)), failed))
    }

    async fn delete_all(&self, messages: &[Arc<Message>]) -> Result<Outcomes, Failure> {
        if let [message] = messages {
            return Ok(vec![self.delete(message).await]);
        }
        let mut request = self.client.delete_message_batch().queue_url(&self.url);
        for (place, message) in messages.iter().enumerate() {
            let entry = DeleteEntry::builder().id(place.to_string()).receipt_handle(&message.receipt);
            request = request.entries(entry.build().map_err(Failure::refused)?);
        }
        let _turn = CALLS.acquire().await;
        let failed = self.send("sqs:DeleteMessage", request.send()).await.map(|reply| reply.failed);
        Ok(outcomes(&Vec::from_iter(messages.iter().map(Arc::as_ref)), failed))
    }
}
