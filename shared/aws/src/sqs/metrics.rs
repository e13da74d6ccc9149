//! A queue's age and rates, from the metrics that SQS publishes each minute. Reading them is billed.

use std::sync::Mutex;
use std::time::Duration;

use aws_sdk_cloudwatch::types::Statistic;
use futures::future::try_join;
use headcount_core::time::{HOUR, MINUTE, apart, since};
use headcount_core::{Failure, MinuteRates, OldestAge, QueueReading};
use headcount_engine::QueueExtras;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{GET_METRIC, Located};
use crate::call::optional;
use crate::cloudwatch::{Series, dimension};
use crate::time::{from_sdk, to_sdk};
use crate::{call, lock};

/// A little under a minute, so that ticks a minute apart each get a new reading.
const CACHE_TTL: Duration = Duration::from_secs(55);
/// A point is dated by the start of its minute, and arrives a minute or two after its end.
const FRESH: Duration = Duration::from_secs(240);
const RATES_WINDOW: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(super) struct Metrics {
    age: Cached<Option<(Timestamp, f64)>>,
    rates: Cached<Vec<MinuteRates>>,
    last_empty: Mutex<Option<Timestamp>>,
}

impl Metrics {
    pub async fn add_to(&self, reading: &mut QueueReading, queue: &Located, extras: QueueExtras, deadline: Instant) {
        let now = queue.aws.now();
        if reading.waiting == 0 {
            *lock(&self.last_empty) = Some(now);
        }
        let only_run = reading.waiting == 0 && reading.running > Some(0);
        if (extras.age && reading.waiting > 0) || (extras.running_age && only_run) {
            let newest = async {
                Ok(series(queue, "ApproximateAgeOfOldestMessage", Statistic::Maximum, FRESH, MINUTE).await?.pop_last())
            };
            let point = self.age.get(now, deadline, newest).await;
            // A point from before the present backlog says nothing of it.
            let last_empty = lock(&self.last_empty).filter(|_| !only_run);
            let point = point.filter(|&(at, _)| since(at, now) <= FRESH && last_empty.is_none_or(|empty| at >= empty));
            reading.age =
                point.and_then(|(_, seconds)| Duration::try_from_secs_f64(seconds).ok()).map(OldestAge::AtMost);
        }
        if extras.rates {
            reading.rates = self.rates.get(now, deadline, rates(queue, now)).await;
        }
    }
}

/// How many messages were deleted in the last day, if in all that time none was seen in flight.
pub(super) async fn deleted_unseen(queue: &Located) -> Option<f64> {
    let deleted = series(queue, "NumberOfMessagesDeleted", Statistic::Sum, 24 * HOUR, HOUR);
    let in_flight = series(queue, "ApproximateNumberOfMessagesNotVisible", Statistic::Maximum, 24 * HOUR, HOUR);
    let (deleted, in_flight) = try_join(deleted, in_flight).await.ok()?;
    let never_in_flight = !in_flight.is_empty() && in_flight.values().all(|&most| most == 0.0);
    never_in_flight.then(|| deleted.values().sum())
}

async fn rates(queue: &Located, now: Timestamp) -> Result<Vec<MinuteRates>, Failure> {
    let sums = |metric| series(queue, metric, Statistic::Sum, RATES_WINDOW, MINUTE);
    let (sent, deleted) = try_join(sums("NumberOfMessagesSent"), sums("NumberOfMessagesDeleted")).await?;
    // The newest minutes are still being added to.
    let whole = sent.into_iter().filter(|&(start, _)| since(start, now) >= 2 * MINUTE);
    Ok(whole.filter_map(|(start, sent)| Some(MinuteRates { start, sent, deleted: *deleted.get(&start)? })).collect())
}

/// One value for each `period` of the `window` up to now that has one.
async fn series(
    queue: &Located,
    metric: &str,
    statistic: Statistic,
    window: Duration,
    period: Duration,
) -> Result<Series, Failure> {
    let now = queue.aws.now();
    let start = now - window - Duration::from_secs(now.as_second().rem_euclid(60).unsigned_abs());
    let request = (queue.aws.cloudwatch_client().get_metric_statistics().namespace("AWS/SQS").metric_name(metric))
        .dimensions(dimension("QueueName", queue.name()))
        .start_time(to_sdk(start))
        .end_time(to_sdk(now + MINUTE))
        .period(period.as_secs() as i32)
        .statistics(statistic);
    let points = call(GET_METRIC, queue, request.send()).await?.datapoints.unwrap_or_default();
    Ok(points.iter().filter_map(|point| Some((from_sdk(point.timestamp())?, point.maximum.or(point.sum)?))).collect())
}

/// A reading that is taken at most once a minute. A failure is kept too, as no reading.
#[derive(Default)]
struct Cached<T>(Mutex<Option<(Timestamp, T)>>);

impl<T: Clone + Default> Cached<T> {
    async fn get(&self, now: Timestamp, deadline: Instant, read: impl Future<Output = Result<T, Failure>>) -> T {
        if let Some((_, value)) = lock(&self.0).as_ref().filter(|(at, _)| apart(*at, now) < CACHE_TTL) {
            return value.clone();
        }
        let value = optional(deadline, read).await.unwrap_or_default();
        *lock(&self.0) = Some((now, value.clone()));
        value
    }
}
