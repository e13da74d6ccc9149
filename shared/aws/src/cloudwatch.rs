//! Reads metrics from CloudWatch, and sends the stack's own.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use aws_sdk_cloudwatch::types::{self, Dimension, MetricDataQuery, MetricDatum, MetricStat, StatusCode};
use futures::future::join_all;
use headcount_core::Failure;
use jiff::Timestamp;

use crate::time::{from_sdk, to_sdk};
use crate::{Aws, call};

pub const GET_DATA: &str = "cloudwatch:GetMetricData";
const METRICS_PER_CALL: usize = 1000;

#[derive(Debug, Clone, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    /// `None` for a figure of the whole stack.
    pub pool: Option<String>,
    pub value: f64,
    pub at: Timestamp,
}

/// Asks for one statistic of one metric, for each period.
pub struct Query<'a> {
    /// Names its series in the answer.
    pub id: String,
    pub namespace: &'a str,
    pub metric: &'a str,
    pub dimension: Dimension,
    pub statistic: &'a str,
    pub period: Duration,
}

pub type Series = BTreeMap<Timestamp, f64>;

pub fn dimension(name: &str, value: &str) -> Dimension {
    Dimension::builder().name(name).value(value).build()
}

impl Aws {
    /// Each query's series, by its id. An answer that CloudWatch could give only in part is a failure.
    pub async fn metric_data(
        &self,
        subject: &str,
        queries: Vec<Query<'_>>,
        during: Range<Timestamp>,
    ) -> Result<HashMap<String, Series>, Failure> {
        let mut request =
            self.cloudwatch_client().get_metric_data().start_time(to_sdk(during.start)).end_time(to_sdk(during.end));
        for Query { id, namespace, metric, dimension, statistic, period } in queries {
            let metric = types::Metric::builder().namespace(namespace).metric_name(metric).dimensions(dimension);
            let stat = MetricStat::builder().metric(metric.build()).period(period.as_secs() as i32).stat(statistic);
            request = request.metric_data_queries(MetricDataQuery::builder().id(id).metric_stat(stat.build()).build());
        }
        let pages = call(GET_DATA, subject, request.into_paginator().send().try_collect()).await?;
        let mut all = HashMap::<String, Series>::new();
        for result in pages.iter().flat_map(|page| page.metric_data_results()) {
            if let Some(status @ (StatusCode::Forbidden | StatusCode::InternalError)) = result.status_code() {
                let problem = format!("{GET_DATA} on {subject} gave only part of the history ({status})");
                return Err(Failure::uncertain(problem));
            }
            let points = result.timestamps().iter().zip(result.values());
            let series = all.entry(result.id.clone().unwrap_or_default()).or_default();
            series.extend(points.filter_map(|(at, &value)| Some((from_sdk(Some(at))?, value))));
        }
        Ok(all)
    }

    /// Sends them with the dimensions `Stack` and `Pool`, and no unit. A value that is not finite is left out, as it
    /// would fail the whole call.
    pub async fn put_metrics(&self, namespace: &str, stack: &str, metrics: &[Metric]) -> Result<(), Failure> {
        let datum = |metric: &Metric| {
            let pool = metric.pool.iter().map(|pool| dimension("Pool", pool));
            let dimensions = [dimension("Stack", stack)].into_iter().chain(pool).collect();
            let datum = MetricDatum::builder().metric_name(metric.name).set_dimensions(Some(dimensions));
            datum.value(metric.value).timestamp(to_sdk(metric.at)).build()
        };
        let finite: Vec<&Metric> = metrics.iter().filter(|metric| metric.value.is_finite()).collect();
        let calls = finite.chunks(METRICS_PER_CALL).map(|chunk| {
            let request = self.cloudwatch_client().put_metric_data().namespace(namespace);
            let request = request.set_metric_data(Some(chunk.iter().copied().map(datum).collect()));
            call("cloudwatch:PutMetricData", format!("namespace {namespace}"), request.send())
        });
        join_all(calls).await.into_iter().try_for_each(|reply| reply.map(drop))
    }
}
