//! The queues.

#[cfg(feature = "azure")]
pub mod azure;
#[cfg(any(feature = "rabbitmq", feature = "redis"))]
mod celery;
#[cfg(feature = "command")]
pub mod command;
#[cfg(any(feature = "nsq", feature = "rabbitmq"))]
mod counter;
#[cfg(feature = "nsq")]
pub mod nsq;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
#[cfg(feature = "redis")]
pub mod redis;

use std::time::Duration;

use headcount_config::{Custom, Kind};
use headcount_core::Timestamp;
use headcount_core::spec::{Pool, WorkerMode};
use headcount_core::time::since;
use headcount_engine::Advice;

use crate::QueueBackend;
use crate::kinds::kind;

/// A delayed job is due soon from this many seconds before its time.
const DUE_SOON_S: i64 = 120;

/// A new kind is its module, a line here, and a feature in Cargo.toml.
pub(crate) fn kinds() -> Vec<Kind<dyn QueueBackend>> {
    vec![
        kind!("sqs", feature = "aws", headcount_aws::sqs::SqsQueue),
        kind!("rabbitmq", feature = "rabbitmq", rabbitmq::RabbitQueue),
        kind!("nsq", feature = "nsq", nsq::NsqQueue),
        kind!("azure", feature = "azure", azure::AzureQueue),
        kind!("redis", feature = "redis", redis::RedisQueue),
        kind!("command", feature = "command", command::CommandQueue),
        Kind::of::<Custom>("custom"),
    ]
}

/// Whether the pool takes a job that has left its queue for one that is done, and may cut it off on that word.
fn trusts_counts(pool: &Pool) -> bool {
    match pool.workers {
        WorkerMode::Graceful => !pool.fleet.abilities.lets_jobs_finish,
        mode => mode == WorkerMode::Unknown,
    }
}

/// For a pool that [`trusts_counts`].
fn acknowledged_early(evidence: &str, fix: &str) -> Advice {
    Advice::warning(
        format!("{evidence}, so a running job cannot be seen, and its worker may be released"),
        format!("{fix}, or set workers = \"agent\""),
    )
}

fn age_of(sent: Timestamp) -> Duration {
    since(sent, Timestamp::now())
}

/// Publishers write the time since 1970 in seconds or in milliseconds, which no real date confuses.
fn from_epoch(time: f64) -> Option<Timestamp> {
    let milliseconds = if time < 1e11 { time * 1000.0 } else { time };
    Timestamp::from_millisecond(milliseconds as i64).ok().filter(|_| time > 1e9)
}
