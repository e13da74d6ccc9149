//! Reading an SQS queue.

use std::sync::Arc;
use std::time::Duration;

use headcount_aws::sqs::SqsQueue;
use headcount_core::{FailureKind, OldestAge, QueueReading, Sampling};
use headcount_engine::{Queue, QueueExtras};
use headcount_testbed::Moto;
use headcount_tests::aws::{Fault, unique};

use crate::rig::{Rig, assert_says};

const COUNTS: QueueExtras = QueueExtras { age: false, running_age: false, rates: false, sample: false };
const AGE: QueueExtras = QueueExtras { age: true, ..COUNTS };
const AGE_METRIC: &str = "ApproximateAgeOfOldestMessage";

fn queue(rig: &Rig, address: &str) -> Arc<dyn Queue> {
    rig.aws.sqs_queue(&SqsQueue { url: address.to_owned() })
}

#[tokio::test]
async fn a_url_an_arn_and_a_name_are_one_queue() {
    let rig = Rig::bare().await;
    rig.send(5).await;
    rig.account.receive(&rig.url, 2).await.unwrap();
    let arn = format!("arn:aws:sqs:us-east-1:{}:{}", Moto::ACCOUNT, rig.name);
    for address in [&rig.url, &format!(" {}/ ", rig.url), &arn, &rig.name] {
        let queue = queue(&rig, address);
        for _ in 0..2 {
            assert_eq!(queue.read(COUNTS).await, Ok(QueueReading::counts(3, 2)), "{address}");
        }
    }
    assert_eq!((rig.proxy.count("GetQueueUrl"), rig.proxy.calls().len()), (2, 10));
}

#[tokio::test]
async fn a_queue_in_another_region_is_asked_there() {
    let rig = Rig::bare().await;
    let (name, account) = (unique("abroad"), Moto::ACCOUNT);
    let arn = format!("arn:aws:sqs:eu-west-1:{account}:{name}");
    rig.account.aws.for_queue(&arn).sqs_client().create_queue().queue_name(&name).send().await.unwrap();
    for address in [arn, format!("https://sqs.eu-west-1.amazonaws.com/{account}/{name}")] {
        assert_eq!(queue(&rig, &address).read(COUNTS).await, Ok(QueueReading::counts(0, 0)));
    }
    assert_eq!(queue(&rig, &name).read(COUNTS).await.unwrap_err().kind, FailureKind::Missing);
}

#[tokio::test]
async fn an_address_with_credentials_is_neither_sent_nor_quoted() {
    let rig = Rig::bare().await;
    let address = "sqs://AKIAKEY:hunter2@";
    let history = rig.aws.traffic(address, rig.now(), Duration::from_secs(60), 1).await;
    for failure in [rig.aws.queue_facts(address).await.unwrap_err(), history.unwrap_err()] {
        assert!(failure.message.contains("is no SQS queue") && !failure.message.contains("hunter2"), "{failure}");
    }
    assert!(rig.proxy.calls().is_empty());
}

#[tokio::test]
async fn an_absent_count_is_no_zero() {
    let rig = Rig::bare().await;
    rig.proxy.inject("GetQueueAttributes", Fault::edit(|json| json.replace("NotVisible", "Other")));
    assert_says(queue(&rig, &rig.url).read(COUNTS).await.unwrap_err(), &["ApproximateNumberOfMessagesNotVisible"]);
}

#[tokio::test]
async fn the_age_is_read_only_while_jobs_wait_and_once_a_minute() {
    let rig = Rig::bare().await;
    let queue = queue(&rig, &rig.url);
    assert_eq!(queue.read(AGE).await.unwrap().age, None);
    rig.send(1).await;
    queue.read(COUNTS).await.unwrap();
    assert_eq!(rig.proxy.count("GetMetricStatistics"), 0);

    rig.put_metric("AWS/SQS", AGE_METRIC, ("QueueName", &rig.name), 60, 0.0).await;
    assert_eq!(queue.read(AGE).await.unwrap().age, None, "that point is from before these jobs");
    rig.advance(180);
    rig.put_metric("AWS/SQS", AGE_METRIC, ("QueueName", &rig.name), 60, 42.0).await;
    for _ in 0..5 {
        assert_eq!(queue.read(AGE).await.unwrap().age, Some(OldestAge::AtMost(Duration::from_secs(42))));
        rig.advance(10);
    }
    assert_eq!(rig.proxy.count("GetMetricStatistics"), 2);

    rig.advance(10);
    rig.proxy.inject("GetMetricStatistics", Fault::Deny);
    assert_eq!(queue.read(AGE).await, Ok(QueueReading::counts(1, 0)));
}

#[tokio::test]
async fn the_age_of_a_running_job_is_read_where_long_jobs_matter() {
    let rig = Rig::bare().await;
    let queue = queue(&rig, &rig.url);
    rig.send(1).await;
    rig.account.receive(&rig.url, 1).await.unwrap();
    rig.put_metric("AWS/SQS", AGE_METRIC, ("QueueName", &rig.name), 60, 400.0).await;
    assert_eq!(queue.read(AGE).await.unwrap().age, None);
    let reading = queue.read(QueueExtras { running_age: true, ..AGE }).await.unwrap();
    assert_eq!(reading.age, Some(OldestAge::AtMost(Duration::from_secs(400))));
}

#[tokio::test]
async fn rates_are_whole_minutes_and_expire() {
    let rig = Rig::bare().await;
    let (queue, extras) = (queue(&rig, &rig.url), QueueExtras { rates: true, ..COUNTS });
    for (ago, sent) in [(300, 30.0), (240, 20.0), (0, 1.0)] {
        rig.put_metric("AWS/SQS", "NumberOfMessagesSent", ("QueueName", &rig.name), ago, sent).await;
        rig.put_metric("AWS/SQS", "NumberOfMessagesDeleted", ("QueueName", &rig.name), ago, sent / 2.0).await;
    }
    for _ in 0..2 {
        let rates = queue.read(extras).await.unwrap().rates;
        assert_eq!(Vec::from_iter(rates.iter().map(|rate| (rate.sent, rate.deleted))), [(30.0, 15.0), (20.0, 10.0)]);
    }
    assert_eq!(rig.proxy.count("GetMetricStatistics"), 2);
    rig.advance(1200);
    assert_eq!(queue.read(extras).await.unwrap().rates, []);
}

#[tokio::test]
async fn a_queue_that_a_receive_would_harm_is_never_sampled() {
    let rig = Rig::bare().await;
    let policy = format!(
        r#"{{"deadLetterTargetArn":"arn:aws:sqs:us-east-1:{}:{}","maxReceiveCount":1}}"#,
        Moto::ACCOUNT,
        rig.name
    );
    for (name, attributes, why) in [
        (format!("{}.fifo", unique("jobs")), &[][..], "it is a FIFO queue"),
        (unique("jobs"), &[("RedrivePolicy", policy.as_str())][..], "it has a redrive policy"),
    ] {
        let url = rig.account.create_queue(&name, attributes).await.unwrap();
        rig.account.send(&url, ["job"]).await.unwrap();
        let reading = queue(&rig, &url).read(QueueExtras { sample: true, ..COUNTS }).await.unwrap();
        assert_eq!(reading.sampling, Sampling::Skipped(why.to_owned()));
        let config = rig.config("rule = { kind = 'item-age', max_age = '1m', sample = true }");
        assert_says(&queue(&rig, &url).inspect(&config.pools["jobs"]).await[0].problem, &["no effect", why]);
    }
    assert_eq!(rig.proxy.count("ReceiveMessage"), 0);
}
