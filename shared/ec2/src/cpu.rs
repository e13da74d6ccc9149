//! Instances' CPU use, from CloudWatch, which bills each instance of each reading.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use aws_sdk_cloudwatch::types::{Metric, MetricDataQuery, MetricStat, StatusCode};
use headcount_aws::cloudwatch::dimension;
use headcount_aws::time::{from_sdk, to_sdk};
use headcount_aws::{Aws, call, lock};
use headcount_core::time::{MINUTE, apart, since};
use headcount_core::{Failure, WorkerId};
use jiff::Timestamp;

pub(crate) const GET_CPU: &str = "cloudwatch:GetMetricData";

const QUERIES_PER_CALL: usize = 500;
/// No instance has more than one point a minute. This is a little less, so that ticks a minute apart each read anew.
const CACHE_TTL: Duration = Duration::from_secs(55);
/// Basic monitoring gives one point for five minutes, some minutes late.
const CPU_WINDOW: Duration = Duration::from_secs(900);
/// Points this close to an instance's newest count as recent.
const CPU_RECENT: Duration = Duration::from_secs(180);

/// One fleet's readings of the last minute.
#[derive(Default)]
pub(crate) struct Cpu(Mutex<HashMap<WorkerId, Reading>>);

struct Reading {
    at: Timestamp,
    percent: Option<f64>,
}

impl Cpu {
    pub async fn of(&self, aws: &Aws, ids: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
        let now = aws.now();
        let lacking: Vec<WorkerId> = {
            let mut readings = lock(&self.0);
            readings.retain(|_, reading| apart(reading.at, now) < CACHE_TTL);
            ids.iter().filter(|id| !readings.contains_key(*id)).cloned().collect()
        };
        let fresh = read(aws, &lacking).await?;
        let mut readings = lock(&self.0);
        for id in lacking {
            let percent = fresh.get(&id).copied();
            readings.insert(id, Reading { at: now, percent });
        }
        Ok(ids.iter().filter_map(|id| Some((id.clone(), readings.get(id)?.percent?))).collect())
    }
}

async fn read(aws: &Aws, ids: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
    let mut highest = BTreeMap::new();
    for ids in ids.chunks(QUERIES_PER_CALL) {
        let now = aws.now();
        let request = (aws.cloudwatch_client().get_metric_data())
            .start_time(to_sdk(now - CPU_WINDOW))
            .end_time(to_sdk(now + MINUTE))
            .set_metric_data_queries(Some(ids.iter().enumerate().map(cpu_query).collect()));
        let pages = call(GET_CPU, "the fleet's instances", request.into_paginator().send().try_collect()).await?;
        let mut series = vec![BTreeMap::new(); ids.len()];
        for result in pages.iter().flat_map(|page| page.metric_data_results()) {
            if let Some(status @ (StatusCode::InternalError | StatusCode::Forbidden)) = result.status_code() {
                return Err(Failure::uncertain(format!("{GET_CPU} on the fleet's instances gave {status}")));
            }
            let index = result.id().and_then(|id| id.strip_prefix('i')?.parse::<usize>().ok());
            if let Some(points) = index.and_then(|index| series.get_mut(index)) {
                let times = result.timestamps().iter().map(|time| from_sdk(Some(time)));
                points.extend(times.zip(result.values()).filter_map(|(time, &value)| Some((time?, value))));
            }
        }
        highest.extend(ids.iter().zip(&series).filter_map(|(id, points)| Some((id.clone(), recent_peak(points)?))));
    }
    Ok(highest)
}

fn cpu_query((index, id): (usize, &WorkerId)) -> MetricDataQuery {
    let metric =
        Metric::builder().namespace("AWS/EC2").metric_name("CPUUtilization").dimensions(dimension("InstanceId", id));
    let stat = MetricStat::builder().metric(metric.build()).period(60).stat("Maximum");
    MetricDataQuery::builder().id(format!("i{index}")).metric_stat(stat.build()).build()
}

fn recent_peak(points: &BTreeMap<Timestamp, f64>) -> Option<f64> {
    let (&newest, _) = points.last_key_value()?;
    points.iter().filter(|&(&at, _)| since(at, newest) <= CPU_RECENT).map(|(_, &value)| value).reduce(f64::max)
}
