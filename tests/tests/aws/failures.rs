//! What a failed call says, and whether it may have taken effect.

use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use headcount_aws::sqs::SqsQueue;
use headcount_aws::{Aws, SdkConfig};
use headcount_core::{Failure, FailureKind};
use headcount_engine::QueueExtras;
use headcount_testbed::NOWHERE;
use headcount_tests::aws::Fault;

use crate::rig::{Rig, assert_says, invalid, quick_config};

async fn read(config: SdkConfig) -> Failure {
    Aws::new(config).sqs_queue(&SqsQueue { url: "jobs".to_owned() }).read(QueueExtras::default()).await.unwrap_err()
}

#[tokio::test]
async fn each_kind_names_the_call_and_the_fix() {
    use FailureKind::*;
    let rig = Rig::bare().await;
    for (fault, kind, words) in [
        (Fault::Throttle, Throttled, "lengthen the interval"),
        (Fault::Deny, Denied, "allow autoscaling:SetDesiredCapacity"),
        (Fault::Refuse("ExpiredToken", "Too old".to_owned()), Denied, "renew the AWS credentials"),
        (invalid("AutoScalingGroup name not found"), Missing, "check the name"),
        (invalid("New SetDesiredCapacity value 9 is above max value 5"), Refused, "above max value 5"),
        (Fault::Refuse("ScalingActivityInProgress", "Busy".to_owned()), NotYet, "ScalingActivityInProgress"),
        (Fault::Fail, Uncertain, "InternalFailure"),
    ] {
        rig.proxy.inject("SetDesiredCapacity", fault);
        let failure = rig.asg().resize(9).await.unwrap_err();
        assert_eq!(failure.kind, kind, "{failure}");
        assert_says(failure, &["autoscaling:SetDesiredCapacity", &rig.name, words]);
    }
}

#[tokio::test]
async fn a_refusal_after_an_unanswered_attempt_is_uncertain() {
    let rig = Rig::with_group(0).await;
    rig.proxy.inject("SetDesiredCapacity", Fault::Throttle);
    rig.proxy.inject_once("SetDesiredCapacity", Fault::FailAfterEffect);
    assert_eq!(rig.asg().resize(1).await.unwrap_err().kind, FailureKind::Uncertain);
    assert_eq!(rig.desired().await, 1);
}

#[tokio::test]
async fn a_timeout_is_uncertain() {
    let rig = Rig::bare().await;
    rig.proxy.inject("GetQueueUrl", Fault::TimeOut);
    let limit = TimeoutConfig::builder().operation_timeout(Duration::from_secs(3)).build();
    let failure = read(quick_config(rig.proxy.url()).into_builder().timeout_config(limit).build()).await;
    assert_eq!(failure, Failure::uncertain("sqs:GetQueueUrl on queue jobs got no answer in time"));
}

#[tokio::test]
async fn a_call_that_never_left_says_why_and_had_no_effect() {
    let config = || quick_config(NOWHERE).into_builder();
    let (mut no_region, mut no_credentials) = (config(), config());
    no_region.set_region(None);
    no_credentials.set_credentials_provider(None);
    for (config, words) in
        [(config(), "could not reach AWS"), (no_region, "set AWS_REGION"), (no_credentials, "no AWS credentials")]
    {
        let failure = read(config.build()).await;
        assert_says(&failure, &[words]);
        assert_eq!(failure.kind, FailureKind::Refused, "{failure}");
    }
}
