//! Sends the stack's custom metrics to CloudWatch.

use aws_sdk_cloudwatch::types::MetricDatum;
use futures::future::join_all;
use headcount_core::Failure;
use jiff::Timestamp;

use crate::cloudwatch::dimension;
use crate::time::to_sdk;
use crate::{Aws, call};

const METRICS_PER_CALL: usize = 1000;

#[derive(Debug, Clone, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    /// `None` for a figure of the whole stack.
    pub pool: Option<String>,
    pub value: f64,
    pub at: Timestamp,
}

impl Aws {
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
