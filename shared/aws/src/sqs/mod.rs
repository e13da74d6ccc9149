//! Amazon SQS, as a queue to watch and as the place for audit entries.

mod address;
pub mod audit;
mod early_ack;
mod located;
#[cfg(feature = "cloudwatch")]
mod metrics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::types::{MessageSystemAttributeName, QueueAttributeName as Attribute};
use headcount_config::QueueSettings;
use headcount_core::spec::{Pool, Problems, QueueAbilities, Rule};
use headcount_core::time::Friendly;
use headcount_core::{Failure, QueueReading, Sample, Sampling};
use headcount_engine::{Advice, Queue, QueueExtras};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::{optional, optional_deadline};
use crate::{Aws, call};
pub use address::{SqsAddress, is_fifo, sqs_problem, sqs_queue_name, sqs_shown};
use located::Located;

const GET_ATTRIBUTES: &str = "sqs:GetQueueAttributes";
const RECEIVE: &str = "sqs:ReceiveMessage";
pub const GET_METRIC: &str = "cloudwatch:GetMetricStatistics";

const COUNTS: [Attribute; 3] = [
    Attribute::ApproximateNumberOfMessages,
    Attribute::ApproximateNumberOfMessagesNotVisible,
    Attribute::ApproximateNumberOfMessagesDelayed,
];

/// Amazon SQS.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqsQueue {
    /// The queue's URL, ARN or name.
    #[serde(alias = "arn", alias = "name")]
    pub url: String,
}

impl QueueSettings for SqsQueue {
    fn name(&self) -> &str {
        sqs_queue_name(&self.url)
    }

    fn server(&self) -> String {
        self.url.trim().to_owned()
    }

    fn abilities(&self) -> QueueAbilities {
        // Receiving from a FIFO queue would hold up its message group.
        QueueAbilities {
            can_be_sampled: !is_fifo(&self.url),
            hides_denial: true,
            has_billed_readings: true,
            ..QueueAbilities::default()
        }
    }

    fn check(&self, problems: &mut Problems) {
        problems.0.extend(sqs_problem("url", &self.url));
    }
}

/// The IAM actions that watching this queue for this pool calls. `status` and the publisher also read its age.
pub fn actions(pool: &Pool, queue: &SqsQueue) -> Vec<&'static str> {
    let extras = QueueExtras::for_pool(pool);
    let heeds_age = matches!(&pool.rule, Rule::QueueSize(rule) if rule.max_wait.0.is_some());
    let some = [
        located::action(&queue.url),
        (extras.age || extras.rates || heeds_age).then_some(GET_METRIC),
        extras.sample.then_some(RECEIVE),
    ];
    [GET_ATTRIBUTES].into_iter().chain(some.into_iter().flatten()).collect()
}

impl Aws {
    /// Without the `cloudwatch` feature its readings have no age and no rates.
    pub fn sqs_queue(&self, queue: &SqsQueue) -> Arc<dyn Queue> {
        Arc::new(Sqs {
            queue: Located::new(self, &queue.url),
            #[cfg(feature = "cloudwatch")]
            metrics: Default::default(),
        })
    }
}

struct Sqs {
    queue: Located,
    #[cfg(feature = "cloudwatch")]
    metrics: metrics::Metrics,
}

#[async_trait]
impl Queue for Sqs {
    async fn read(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        let deadline = optional_deadline();
        let names = COUNTS.into_iter().chain(extras.sample.then_some(Attribute::RedrivePolicy));
        let attributes = self.attributes(names.collect()).await?;
        let [waiting, running, delayed] = COUNTS.map(|name| {
            let count = attributes.get(&name).and_then(|text| text.parse::<u64>().ok());
            count.ok_or_else(|| Failure::uncertain(format!("{GET_ATTRIBUTES} on {} gave no {name}", self.queue)))
        });
        let mut reading = QueueReading { delayed: delayed?, ..QueueReading::counts(waiting?, running?) };
        if extras.sample {
            reading.sampling = match self.harm_of_receiving(&attributes) {
                Some(harm) => Sampling::Skipped(harm.to_owned()),
                None if reading.waiting == 0 => Sampling::Messages(Vec::new()),
                None => (optional(deadline, self.sample()).await)
                    .map_or_else(|failure| Sampling::Skipped(failure.message), Sampling::Messages),
            };
        }
        #[cfg(feature = "cloudwatch")]
        self.metrics.add_to(&mut reading, &self.queue, extras, deadline).await;
        Ok(reading)
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        // A queue that cannot be read is reported by its reading.
        let Ok(attributes) = self.attributes(vec![Attribute::RedrivePolicy, Attribute::VisibilityTimeout]).await else {
            return Vec::new();
        };
        let mut advice = Vec::new();
        if let Some(harm) = self.harm_of_receiving(&attributes).filter(|_| QueueExtras::for_pool(pool).sample) {
            advice.push(Advice::warning(
                format!("sample, regexp and algorithm have no effect on {}, as {harm}", self.queue),
                "remove them; the age is then how long jobs have been waiting without a break",
            ));
        }
        let visibility = attributes.get(&Attribute::VisibilityTimeout).and_then(|text| text.parse().ok());
        let visibility = visibility.map(Duration::from_secs);
        advice.extend(early_ack::advice(&self.queue, pool, visibility).await);
        // The agent renews visibility while a job runs.
        if let (Rule::WaitTarget(rule), Some(visibility), false) = (&pool.rule, visibility, pool.has_agents())
            && let Some(job_time) = rule.job_time.filter(|job_time| job_time.0 >= visibility)
        {
            advice.push(Advice::warning(
                format!(
                    "the visibility timeout of {} is {} and job_time is {job_time}, so running jobs will be delivered again",
                    self.queue,
                    Friendly(visibility)
                ),
                "raise the queue's VisibilityTimeout above the longest job, or run jobs with headcount-agent",
            ));
        }
        advice
    }
}

impl Sqs {
    async fn attributes(&self, names: Vec<Attribute>) -> Result<HashMap<Attribute, String>, Failure> {
        let request = self.queue.aws.sqs_client().get_queue_attributes().queue_url(self.queue.url().await?);
        let reply = call(GET_ATTRIBUTES, &self.queue, request.set_attribute_names(Some(names)).send()).await?;
        Ok(reply.attributes.unwrap_or_default())
    }

    /// A receive holds up a FIFO group, and counts toward the dead-letter limit.
    fn harm_of_receiving(&self, attributes: &HashMap<Attribute, String>) -> Option<&'static str> {
        let redrives = attributes.get(&Attribute::RedrivePolicy).is_some_and(|policy| !policy.is_empty());
        self.queue.is_fifo().then_some("it is a FIFO queue").or(redrives.then_some("it has a redrive policy"))
    }

    async fn sample(&self) -> Result<Vec<Sample>, Failure> {
        let sent = MessageSystemAttributeName::SentTimestamp;
        let request = (self.queue.aws.sqs_client_once().receive_message().queue_url(self.queue.url().await?))
            .max_number_of_messages(10)
            .visibility_timeout(0)
            // A short poll asks only some of the servers, and may find nothing.
            .wait_time_seconds(1)
            .message_system_attribute_names(sent.clone());
        let messages = call(RECEIVE, &self.queue, request.send()).await?.messages.unwrap_or_default();
        // A message that stays visible can come twice in one reply.
        let distinct: BTreeMap<_, _> =
            messages.into_iter().map(|message| (message.message_id.clone(), message)).collect();
        let samples = distinct.into_values().filter_map(|message| {
            let sent = Timestamp::from_millisecond(message.attributes?.get(&sent)?.parse().ok()?).ok()?;
            Some(Sample { sent, body: message.body? })
        });
        Ok(samples.collect())
    }
}
