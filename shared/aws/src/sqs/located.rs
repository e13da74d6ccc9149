//! Finds a queue from its URL, ARN or name.

use headcount_core::Failure;
use tokio::sync::OnceCell;

use super::{SqsAddress, is_fifo, sqs_problem, sqs_queue_name};
use crate::{Aws, call};

const GET_URL: &str = "sqs:GetQueueUrl";

impl Aws {
    /// The queue's URL. Only an ARN or a name costs a call.
    pub async fn sqs_url(&self, address: &str) -> Result<String, Failure> {
        Located::new(self, address).url().await.map(str::to_owned)
    }

    /// The same account in the queue's region, whose clients can reach it.
    pub fn for_queue(&self, address: &str) -> Self {
        let region = SqsAddress::parse(address).and_then(|address| address.region);
        region.map_or_else(|| self.clone(), |region| self.in_region(region))
    }
}

/// The IAM action that finding this queue takes, if any.
pub(super) fn action(address: &str) -> Option<&'static str> {
    SqsAddress::parse(address)?.url.is_none().then_some(GET_URL)
}

pub(super) struct Located {
    /// In the queue's region.
    pub aws: Aws,
    address: String,
    url: OnceCell<String>,
}

impl Located {
    pub fn new(aws: &Aws, address: &str) -> Self {
        Self { aws: aws.for_queue(address), address: address.to_owned(), url: OnceCell::new() }
    }

    pub fn name(&self) -> &str {
        sqs_queue_name(&self.address)
    }

    pub fn is_fifo(&self) -> bool {
        is_fifo(&self.address)
    }

    pub async fn url(&self) -> Result<&str, Failure> {
        let look_up = || async {
            let invalid =
                || Failure::refused(sqs_problem("the address", &self.address).unwrap_or_default().to_string());
            let address = SqsAddress::parse(&self.address).ok_or_else(invalid)?;
            if let Some(url) = address.url {
                return Ok(url.to_owned());
            }
            let request = self.aws.sqs_client().get_queue_url().queue_name(address.name);
            let request = request.set_queue_owner_aws_account_id(address.account.map(str::to_owned));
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
