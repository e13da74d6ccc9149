//! Headcount's queues, fleets, state and secrets on AWS.
//!
//! [`Aws`] makes each of them. SQS and DynamoDB are always built; every other service is behind a feature. Beside each
//! adapter stand the IAM actions that it calls, such as [`sqs::actions`].

#[cfg(feature = "account")]
pub mod account;
#[cfg(feature = "asg")]
pub mod asg;
mod call;
mod clients;
#[cfg(feature = "cloudwatch")]
mod cloudwatch;
#[cfg(all(feature = "s3", feature = "ssm"))]
mod config_file;
#[cfg(any(feature = "asg", feature = "spot-fleet"))]
mod cpu;
pub mod dynamodb;
#[cfg(any(feature = "asg", feature = "spot-fleet"))]
mod ec2;
#[cfg(feature = "ecs")]
pub mod ecs;
#[cfg(feature = "cloudwatch")]
mod metrics;
#[cfg(any(feature = "asg", feature = "ecs", feature = "spot-fleet"))]
mod owner_tag;
#[cfg(any(feature = "asg", feature = "ecs", feature = "spot-fleet"))]
mod refusal;
pub mod secrets;
#[cfg(feature = "spot-fleet")]
pub mod spot_fleet;
pub mod sqs;
#[cfg(any(feature = "cloudwatch", feature = "ecs", feature = "secrets"))]
mod time;

pub use aws_config::SdkConfig;
pub use call::call;
pub use clients::Aws;
#[cfg(feature = "cloudwatch")]
pub use metrics::Metric;
