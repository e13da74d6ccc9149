//! Finds a queue from its URL, ARN or name.

use headcount_core::Failure;
use headcount_core::config::sqs_queue_name;
use tokio::sync::OnceCell;

use crate::{Aws, call};

const GET_URL: &str = "sqs:GetQueueUrl";

impl Aws {
    /// The queue's URL. Only an ARN or a name costs a call.
    pub async fn sqs_url(&self, address: &str) -> Result<String, Failure> {
        Located::new(self, address).url().await.map(str::to_owned)
    }

    /// The same account in the queue's region, whose clients can reach it.
    pub fn for_queue(&self, address: &str) -> Self {
        region(address.trim()).map_or_else(|| self.clone(), |region| self.in_region(region))
    }
}

/// The IAM action that finding this queue takes, if any.
pub(super) fn action(address: &str) -> Option<&'static str> {
    (!is_url(address)).then_some(GET_URL)
}

pub(super) struct Located {
    /// In the queue's region.
    pub aws: Aws,
    address: String,
    url: OnceCell<String>,
}

impl Located {
    pub fn new(aws: &Aws, address: &str) -> Self {
        let address = address.trim().trim_end_matches('/').to_owned();
        Self {
            aws: aws.for_queue(&address),
            url: OnceCell::new_with(is_url(&address).then(|| address.clone())),
            address,
        }
    }

    pub fn name(&self) -> &str {
        sqs_queue_name(&self.address)
    }

    pub fn is_fifo(&self) -> bool {
        self.name().ends_with(".fifo")
    }

    pub async fn url(&self) -> Result<&str, Failure> {
        let look_up = || async {
            let request = self.aws.sqs_client().get_queue_url().queue_name(self.name());
            let request = request.set_queue_owner_aws_account_id(self.address.split(':').nth(4).map(str::to_owned));
            let url = call(GET_URL, self, request.send()).await?.queue_url;
            url.ok_or_else(|| Failure::uncertain(format!("{GET_URL} on {self} gave no URL")))
        };
        self.url.get_or_try_init(look_up).await.map(String::as_str)
    }
}

impl std::fmt::Display for Located {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "queue {}", self.name())
    }
}

fn is_url(address: &str) -> bool {
    address.contains("://")
}

fn region(address: &str) -> Option<&str> {
    let Some((_, rest)) = address.split_once("://") else {
        return address.split(':').nth(3).filter(|region| !region.is_empty());
    };
    let labels: Vec<&str> = rest.split(['/', ':']).next()?.split('.').collect();
    match labels[..] {
        ["queue", "amazonaws", "com"] => Some("us-east-1"),
        ["sqs" | "sqs-fips", region, "amazonaws" | "api", ..]
        | [_, "sqs", region, "vpce", "amazonaws", ..]
        | [region, "queue", "amazonaws", ..] => Some(region),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_region_comes_from_the_address() {
        for (address, region) in [
            ("https://sqs.eu-west-1.amazonaws.com/111122223333/jobs", Some("eu-west-1")),
            ("https://sqs.cn-north-1.amazonaws.com.cn/111122223333/jobs", Some("cn-north-1")),
            ("https://sqs.eu-west-2.api.aws/111122223333/jobs", Some("eu-west-2")),
            ("https://vpce-1a2b.sqs.us-east-2.vpce.amazonaws.com/111122223333/jobs", Some("us-east-2")),
            ("https://ap-south-1.queue.amazonaws.com/111122223333/jobs", Some("ap-south-1")),
            ("https://queue.amazonaws.com/111122223333/jobs", Some("us-east-1")),
            ("arn:aws:sqs:sa-east-1:111122223333:jobs", Some("sa-east-1")),
            ("http://127.0.0.1:4566/111122223333/jobs", None),
            ("jobs", None),
        ] {
            assert_eq!(super::region(address), region, "{address}");
        }
    }
}
