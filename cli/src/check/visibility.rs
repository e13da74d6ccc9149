//! Whether an SQS queue's jobs outlast its visibility timeout.

use std::time::Duration;

use headcount_aws::Aws;
use headcount_aws::sqs::sqs_queue_name;
use headcount_core::spec::Pool;
use headcount_core::time::Friendly;
use headcount_engine::{Advice, PoolState};
use jiff::Timestamp;

use super::report::Section;
use crate::record::Totals;

/// A day, in periods that are short because one in which a queue woke is averaged as if it had been awake throughout.
const PERIOD: Duration = Duration::from_secs(300);
const PERIODS: u32 = 288;
/// Jobs vary around their mean, so a mean of this share of the visibility timeout puts many past it.
const CLOSE_TO_TIMEOUT: f64 = 0.75;
/// Up to this many receives for each delete, jobs are not being delivered again.
const FEW_REPEATS: f64 = 1.02;

/// Measures the last day's jobs from CloudWatch, or failing that takes what the wait-target rule has learned.
pub async fn check(aws: &Aws, queue: &str, pool: &Pool, state: &PoolState, section: &mut Section) {
    let name = sqs_queue_name(queue);
    let start = Timestamp::now() - PERIOD * PERIODS;
    let (facts, day) = tokio::join!(aws.queue_facts(queue), aws.traffic(queue, start, PERIOD, PERIODS));
    let Ok(timeout) = facts.map(|facts| facts.visibility_timeout) else { return };
    let totals = Totals::of(day.as_deref().unwrap_or_default(), PERIOD);
    let learned = || state.last.as_ref()?.summary.service.as_ref()?.job_time_s.filter(|_| !pool.has_agents());
    let Some(job) = totals.job_seconds().or_else(learned).and_then(|mean| Duration::try_from_secs_f64(mean).ok())
    else {
        let unchecked = |failure| format!("the visibility timeout of queue {name} is unchecked: {failure}");
        return section.notes.extend(day.err().map(unchecked));
    };
    // Workers that renew the timeout outlast it with no repeats.
    let no_repeats = totals.received > 0.0 && totals.received <= FEW_REPEATS * totals.deleted;
    let compared = format!(
        "jobs of queue {name} take about {}, and its visibility timeout is {}",
        Friendly(job),
        Friendly(timeout)
    );
    if job < timeout.mul_f64(CLOSE_TO_TIMEOUT) {
        section.passed.push(compared);
    } else if no_repeats {
        section.passed.push(format!("{compared}, but hardly any is delivered twice"));
    } else {
        section.add([Advice::warning(
            format!("{compared}, so running jobs are delivered again"),
            "raise the queue's VisibilityTimeout above the longest job, or run jobs with headcount-agent, which renews it",
        )]);
    }
}
