//! The settings of each kind of queue.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Secret, table_by_kind};

/// A queue that a pool serves.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
pub struct QueueConfig {
    #[serde(flatten)]
    pub source: QueueSource,
    /// The profile that says when and where it may be processed.
    pub profile: Option<String>,
    /// Its share of the pool's slots beside the other queues. A queue with a profile takes the profile's weight.
    pub weight: Option<u32>,
}

impl<'de> Deserialize<'de> for QueueConfig {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde::de::Error;

        #[derive(Deserialize)]
        struct Shared {
            profile: Option<String>,
            weight: Option<u32>,
        }

        let (shared, own): (toml::Table, toml::Table) =
            toml::Table::deserialize(from)?.into_iter().partition(|(key, _)| key == "profile" || key == "weight");
        let Shared { profile, weight } = shared.try_into().map_err(D::Error::custom)?;
        Ok(Self { source: table_by_kind(own).map_err(D::Error::custom)?, profile, weight })
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(tag = "kind")]
pub enum QueueSource {
    /// Amazon SQS.
    Sqs(SqsQueue),
    /// A RabbitMQ queue, read through the management API.
    Rabbitmq(RabbitQueue),
    /// A queue that the embedding program supplies.
    Custom(Custom),
}

impl QueueSource {
    /// The queue's short name, as it stands in reasons and as agents know it.
    pub fn name(&self) -> &str {
        match self {
            Self::Sqs(queue) => sqs_queue_name(&queue.url),
            Self::Rabbitmq(queue) => &queue.name,
            Self::Custom(queue) => &queue.name,
        }
    }

    /// What is wrong with the settings, each with its fix.
    pub(super) fn problems(&self) -> Vec<String> {
        match self {
            Self::Sqs(queue) => sqs_problem("url", &queue.url).into_iter().collect(),
            Self::Rabbitmq(_) | Self::Custom(_) => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqsQueue {
    /// The queue's URL, ARN or name.
    #[serde(alias = "arn", alias = "name")]
    pub url: String,
}

/// The name at the end of an SQS queue's URL or ARN.
pub fn sqs_queue_name(address: &str) -> &str {
    address.trim().trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default()
}

pub(super) fn sqs_problem(setting: &str, address: &str) -> Option<String> {
    let (address, name) = (address.trim(), sqs_queue_name(address));
    let stem = name.strip_suffix(".fifo").unwrap_or(name);
    let good_name =
        !stem.is_empty() && name.len() <= 80 && stem.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let good_form = match address.split_once("://") {
        Some((scheme, rest)) => matches!(scheme, "http" | "https") && rest.trim_end_matches('/').contains('/'),
        None => address == name || matches!(address.split(':').collect::<Vec<_>>()[..], ["arn", _, "sqs", _, _, _]),
    };
    (!(good_name && good_form)).then(|| format!("{setting} ({address:?}) is no SQS queue; give its URL, ARN or name"))
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RabbitQueue {
    /// The management API's address.
    pub url: String,
    pub vhost: String,
    pub name: String,
    pub username: String,
    pub password: Secret,
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    /// The name under which the program registered it.
    pub name: String,
}
