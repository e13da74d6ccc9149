//! An RQ queue.

use headcount_core::config::RedisQueue;
use headcount_core::{Failure, QueueReading, Timestamp};
use redis::pipe;

use super::{DUE_SOON_S, Session};

pub async fn read(session: &mut Session, settings: &RedisQueue) -> Result<QueueReading, Failure> {
    let (name, now) = (&settings.name, Timestamp::now().as_second());
    let scheduled = session.key(&format!("scheduled:{name}"));
    let mut commands = pipe();
    commands
        // Only a worker moves a job that is due to the queue, so such a job must start one.
        .zcount(&scheduled, "-inf", now)
        .zcount(&scheduled, format!("({now}"), now + DUE_SOON_S)
        .llen(session.key(&format!("queue:{name}")))
        .llen(session.key(&format!("queue:{name}:intermediate")))
        // A started job's score is when it counts as abandoned. A job with no time limit may have -1.
        .zcount(session.key(&format!("wip:{name}")), now, "+inf")
        .zcount(session.key(&format!("wip:{name}")), "-inf", -1)
        .exists(session.key("suspended"));
    let (due, delayed, queued, taken, started, unlimited, paused): (u64, u64, u64, u64, u64, u64, bool) =
        session.ask(&commands).await?;
    Ok(QueueReading { delayed, paused, ..QueueReading::counts(due + queued, taken + started + unlimited) })
}
