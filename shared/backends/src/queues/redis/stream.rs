//! A stream's consumer group. The stream's length is no backlog, as it counts entries that are done.

use std::collections::HashMap;

use headcount_core::config::RedisQueue;
use headcount_core::{Failure, OldestAge, QueueReading, Timestamp};
use headcount_engine::QueueExtras;
use redis::{FromRedisValue, Value, pipe};

use super::{MOST_ENTRIES, Session, too_many};
use crate::queues::age_of;

type Group = HashMap<String, Value>;

fn field<T: FromRedisValue>(group: &Group, name: &str) -> Option<T> {
    T::from_redis_value_ref(group.get(name)?).ok()
}

pub async fn read(session: &mut Session, settings: &RedisQueue, extras: QueueExtras) -> Result<QueueReading, Failure> {
    let key = session.key(&settings.name);
    let (groups,): (Vec<Group>,) = session.ask(pipe().cmd("XINFO").arg("GROUPS").arg(&key)).await?;
    let Some(group) = groups.iter().find(|group| field(group, "name") == settings.group) else {
        let group = settings.group.as_deref().unwrap_or_default();
        return Err(Failure::missing(format!(
            "the stream {key:?} has no group {group:?}; create it, or correct the name"
        )));
    };
    let (Some(pending), Some(delivered)) = (field(group, "pending"), field::<String>(group, "last-delivered-id"))
    else {
        return Err(Failure::uncertain(format!("Redis gave no counts for the stream {key:?}")));
    };
    // The lag is null once unread entries have been deleted, and absent before Redis 7. Then they are counted.
    let lag: Option<u64> = field(group, "lag");
    let mut unread: Vec<Vec<Value>> = Vec::new();
    if lag.is_none() || extras.age {
        let most = if lag.is_none() { MOST_ENTRIES } else { 1 };
        let mut range = pipe();
        range.cmd("XRANGE").arg(&key).arg(format!("({delivered}")).arg("+").arg("COUNT").arg(most);
        (unread,) = session.ask(&range).await?;
    }
    Ok(QueueReading {
        partial: (unread.len() == MOST_ENTRIES).then(|| too_many("the unread entries")),
        age: unread.first().and_then(|entry| added_at(entry.first()?)).map(|sent| OldestAge::Exact(age_of(sent))),
        ..QueueReading::counts(lag.unwrap_or(unread.len() as u64), pending)
    })
}

/// An id that Redis chose begins with the time in milliseconds. One that the publisher chose may be a mere counter.
fn added_at(id: &Value) -> Option<Timestamp> {
    let milliseconds: i64 = String::from_redis_value_ref(id).ok()?.split_once('-')?.0.parse().ok()?;
    Timestamp::from_millisecond(milliseconds).ok().filter(|_| milliseconds > 1_000_000_000_000)
}
