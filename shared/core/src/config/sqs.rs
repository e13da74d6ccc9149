//! An SQS queue's settings and its address.

use schemars::JsonSchema;
use serde::Deserialize;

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

pub fn sqs_problem(setting: &str, address: &str) -> Option<String> {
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
