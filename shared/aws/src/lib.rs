//! Headcount's queues, state, secrets and ECS services on AWS. The fleets of EC2 instances are in `headcount-ec2`.
//!
//! [`Aws`] makes each of them. SQS and DynamoDB are always built; every other service is behind a feature. Beside each
//! adapter stand the IAM actions that it calls, such as [`sqs::actions`].

#[cfg(feature = "account")]
pub mod account;
mod arn;
pub mod call;
mod clients;
#[cfg(feature = "cloudwatch")]
pub mod cloudwatch;
#[cfg(all(feature = "s3", feature = "ssm"))]
mod config_file;
pub mod dynamodb;
#[cfg(feature = "ecs")]
pub mod ecs;
pub mod needs;
pub mod owner_tag;
#[cfg(feature = "secrets")]
pub mod secrets;
pub mod sqs;
pub mod time;

pub use arn::Arn;
pub use aws_config::SdkConfig;
pub use call::call;
pub use clients::Aws;
#[cfg(feature = "cloudwatch")]
pub use cloudwatch::Metric;
pub use headcount_store::lock;
