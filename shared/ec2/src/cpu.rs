//! Instances' CPU use, from CloudWatch, which bills each instance of each reading.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use headcount_aws::cloudwatch::{Query, Series, dimension};
use headcount_aws::{Aws, lock};
use headcount_core::time::{MINUTE, apart, since};
use headcount_core::{Failure, WorkerId};
use jiff::Timestamp;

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
    let query = |(index, id): (usize, &WorkerId)| Query {
        id: format!("i{index}"),
        namespace: "AWS/EC2",
        metric: "CPUUtilization",
        dimension: dimension("InstanceId", id),
        statistic: "Maximum",
        period: MINUTE,
    };
    let mut highest = BTreeMap::new();
    for ids in ids.chunks(QUERIES_PER_CALL) {
        let now = aws.now();
        let queries = ids.iter().enumerate().map(query).collect();
        let series = aws.metric_data("the fleet's instances", queries, now - CPU_WINDOW..now + MINUTE).await?;
        let peak = |index: usize| recent_peak(series.get(&format!("i{index}"))?);
        highest.extend(ids.iter().enumerate().filter_map(|(index, id)| Some((id.clone(), peak(index)?))));
    }
    Ok(highest)
}

fn recent_peak(points: &Series) -> Option<f64> {
    let (&newest, _) = points.last_key_value()?;
    points.iter().filter(|&(&at, _)| since(at, newest) <= CPU_RECENT).map(|(_, &value)| value).reduce(f64::max)
}
