//! Signs that a queue's workers delete a message before they run it, as stock Celery does.
//!
//! A message's body would tell, but receiving one counts toward the dead-letter limit.

use std::time::Duration;

use headcount_core::spec::{Pool, WorkerMode};
use headcount_engine::Advice;

use super::Located;

/// What kombu, Celery's messaging library, gives a queue that it creates. SQS's own default is 30 seconds.
const KOMBU_VISIBILITY: Duration = Duration::from_secs(1800);
/// SQS counts the messages in flight once a minute, so a few short jobs can pass unseen by chance.
#[cfg(feature = "cloudwatch")]
const ENOUGH_DELETED: f64 = 10.0;

pub(super) async fn advice(queue: &Located, pool: &Pool, visibility: Option<Duration>) -> Option<Advice> {
    let harm = match pool.workers {
        WorkerMode::Unknown => "it then looks quiet while a job runs, and a release loses that job",
        WorkerMode::Interruptible => "a job that is cut off is then lost, not delivered again",
        WorkerMode::Graceful => "its jobs cannot be seen, and one that outlasts the grace period is lost",
        _ => return None,
    };
    let mut signs = Vec::new();
    if queue.name().to_lowercase().contains("celery") {
        signs.push("it is named after Celery, which does so by default".to_owned());
    }
    if visibility == Some(KOMBU_VISIBILITY) {
        signs.push("its visibility timeout is the 30m that Celery gives a queue".to_owned());
    }
    #[cfg(feature = "cloudwatch")]
    if let Some(deleted) = super::metrics::deleted_unseen(queue).await.filter(|&deleted| deleted >= ENOUGH_DELETED) {
        signs.push(format!("{deleted} messages were deleted in the last day, and none was ever seen in flight"));
    }
    (!signs.is_empty()).then(|| {
        Advice::warning(
            format!(
                "the workers of {queue} may acknowledge (delete) a message before they run it, as {}; {harm}",
                signs.join(", and ")
            ),
            "have them acknowledge a message only when its job is done (in Celery, task_acks_late = True), or run them \
             under `headcount-agent guard` with workers = \"agent\"",
        )
    })
}
