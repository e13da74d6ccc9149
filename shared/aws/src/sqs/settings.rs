//! An SQS queue's settings.

use headcount_config::QueueSettings;
use headcount_core::spec::{Problems, QueueAbilities};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{is_fifo, sqs_problem, sqs_queue_name};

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
            is_local: false,
        }
    }

    fn check(&self, problems: &mut Problems) {
        problems.0.extend(sqs_problem("url", &self.url));
    }
}
