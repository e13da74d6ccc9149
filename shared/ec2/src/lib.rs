//! Headcount's fleets of EC2 instances: Auto Scaling groups and Spot Fleets.
//!
//! They are apart from `headcount-aws` because `aws-sdk-ec2` takes minutes and gigabytes to compile. Whatever does not
//! steer such a fleet, above all the agent, must not depend on this crate.
#![cfg(any(feature = "asg", feature = "spot-fleet"))]

#[cfg(feature = "asg")]
pub mod asg;
mod cpu;
mod instances;
#[cfg(feature = "spot-fleet")]
pub mod spot_fleet;

use std::sync::{Arc, OnceLock};

use headcount_aws::Aws;

/// Makes the fleets. Clones share their client and read their groups together, so keep one for the process.
#[derive(Clone)]
pub struct Ec2 {
    aws: Aws,
    client: Arc<OnceLock<aws_sdk_ec2::Client>>,
    #[cfg(feature = "asg")]
    groups: Arc<asg::Groups>,
}

impl Ec2 {
    pub fn new(aws: &Aws) -> Self {
        Self {
            aws: aws.clone(),
            client: Arc::default(),
            #[cfg(feature = "asg")]
            groups: Arc::default(),
        }
    }

    pub fn client(&self) -> &aws_sdk_ec2::Client {
        self.client.get_or_init(|| aws_sdk_ec2::Client::new(self.aws.config()))
    }
}
