//! `headcount record`. moto publishes no metrics for SQS, so the tests put them there.

use anyhow::Result;
use aws_sdk_cloudwatch::primitives::DateTime;
use aws_sdk_cloudwatch::types::{Dimension, MetricDatum};
use headcount_simulator::Trace;
use headcount_tests::aws::{Account, shared_moto, unique};
use jiff::Timestamp;

use crate::site::{Site, says};

/// The same sent, received, deleted and in-flight figures for some minutes that end two minutes ago. Returns the first.
pub async fn publish_history(account: &Account, queue: &str, minutes: i64, figures: [f64; 4]) -> Result<Timestamp> {
    let metrics = [
        "NumberOfMessagesSent",
        "NumberOfMessagesReceived",
        "NumberOfMessagesDeleted",
        "ApproximateNumberOfMessagesNotVisible",
    ];
    let first = (Timestamp::now().as_second() / 60 - minutes - 2) * 60;
    let mut request = account.aws.cloudwatch_client().put_metric_data().namespace("AWS/SQS");
    for minute in 0..minutes {
        for (metric, value) in metrics.into_iter().zip(figures) {
            let datum = MetricDatum::builder()
                .metric_name(metric)
                .value(value)
                .timestamp(DateTime::from_secs(first + 60 * minute));
            request = request
                .metric_data(datum.dimensions(Dimension::builder().name("QueueName").value(queue).build()).build());
        }
    }
    request.send().await?;
    Ok(Timestamp::from_second(first)?)
}

#[tokio::test]
async fn the_trace_has_each_minutes_jobs_at_their_clock_time() -> Result<()> {
    let (queue, site) = (unique("jobs"), Site::on(shared_moto(), "")?);
    let first = publish_history(&Account::at(shared_moto())?, &queue, 30, [10.0, 10.0, 10.0, 7.0]).await?;
    says(&site.out(&format!("record --queue {queue} --last 1h --out trace.csv"))?, &["300 jobs, of 42s", "Estimated"]);

    let text = site.read("trace.csv");
    let trace = Trace::read(text.as_bytes())?;
    assert_eq!((trace.start(), trace.jobs().len()), (first, 300));
    for (index, job) in trace.jobs().iter().enumerate() {
        assert_eq!(((job.arrival_s / 60.0) as usize, job.duration_s), (index / 10, 42.0));
    }
    assert_eq!(site.out(&format!("record --queue {queue} --last 1h"))?, text);
    let newer = Trace::read(text.replace("format 1", "format 2").as_bytes()).unwrap_err();
    says(&newer.to_string(), &["upgrade Headcount"]);
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_estimated_is_not_made_up() -> Result<()> {
    let (queue, site) = (unique("jobs"), Site::on(shared_moto(), "")?);
    let record = |more: &str| site.run(&format!("record --queue {queue} --last 1h --out trace.csv {more}"));
    record("")?.expect(1, &["shows no message sent"]);
    publish_history(&Account::at(shared_moto())?, &queue, 5, [10.0, 10.0, 10.0, 0.0]).await?;
    record("")?.expect(1, &["give --job-time"]);
    assert_eq!(site.files()?, Vec::<String>::new());
    record("--job-time 3s")?.expect(0, &["50 jobs, of 3s"]);
    Ok(())
}
