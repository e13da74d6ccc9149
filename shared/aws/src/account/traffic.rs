//! A queue's past, from the metrics that SQS publishes.

use std::time::Duration;

use aws_sdk_cloudwatch::types::{Metric, MetricDataQuery, MetricStat, StatusCode};
use headcount_core::Failure;
use jiff::Timestamp;

use crate::cloudwatch::dimension;
use crate::sqs::{sqs_problem, sqs_queue_name};
use crate::time::to_sdk;
use crate::{Aws, call};

const ACTION: &str = "cloudwatch:GetMetricData";

/// What happened in one period. SQS publishes nothing for a queue that has long been idle, which reads as no traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    pub sent: f64,
    pub received: f64,
    pub deleted: f64,
    /// The mean number of messages in flight.
    pub in_flight: f64,
}

type Series = (&'static str, &'static str, &'static str, fn(&mut Traffic) -> &mut f64);

/// Each one's query id, metric, statistic and place.
const SERIES: [Series; 4] = [
    ("sent", "NumberOfMessagesSent", "Sum", |traffic| &mut traffic.sent),
    ("received", "NumberOfMessagesReceived", "Sum", |traffic| &mut traffic.received),
    ("deleted", "NumberOfMessagesDeleted", "Sum", |traffic| &mut traffic.deleted),
    ("in_flight", "ApproximateNumberOfMessagesNotVisible", "Average", |traffic| &mut traffic.in_flight),
];

impl Aws {
    /// One entry for each of `periods` from `start`, oldest first. `period` is whole minutes, as `start` should be.
    pub async fn traffic(
        &self,
        queue: &str,
        start: Timestamp,
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Traffic>, Failure> {
        // CloudWatch would answer for any name, with no traffic.
        if let Some(problem) = sqs_problem("the address", queue) {
            return Err(Failure::refused(problem));
        }
        let name = sqs_queue_name(queue);
        let query = |(id, metric, statistic, _): Series| {
            let metric =
                Metric::builder().namespace("AWS/SQS").metric_name(metric).dimensions(dimension("QueueName", name));
            let stat = MetricStat::builder().metric(metric.build()).period(period.as_secs() as i32).stat(statistic);
            MetricDataQuery::builder().id(id).metric_stat(stat.build()).build()
        };
        let request = self.for_queue(queue).cloudwatch_client().get_metric_data();
        let request = request.set_metric_data_queries(Some(SERIES.map(query).into()));
        let pages =
            request.start_time(to_sdk(start)).end_time(to_sdk(start + period * periods)).into_paginator().send();
        let pages = call(ACTION, format!("queue {name}"), pages.try_collect()).await?;

        let mut traffic = vec![Traffic::default(); periods as usize];
        for result in pages.iter().flat_map(|page| page.metric_data_results()) {
            if let Some(status @ (StatusCode::Forbidden | StatusCode::InternalError)) = result.status_code() {
                return Err(Failure::uncertain(format!(
                    "{ACTION} on queue {name} gave only part of the history ({status})"
                )));
            }
            let Some((.., place)) = SERIES.iter().find(|(id, ..)| result.id() == Some(id)) else { continue };
            for (at, value) in result.timestamps().iter().zip(result.values()) {
                let index = usize::try_from((at.secs() - start.as_second()).div_euclid(period.as_secs() as i64));
                if let Some(entry) = index.ok().and_then(|index| traffic.get_mut(index)) {
                    *place(entry) = value.max(0.0);
                }
            }
        }
        Ok(traffic)
    }
}
