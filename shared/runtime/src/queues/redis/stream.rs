//! A stream's consumer group. The stream's length is no backlog, as it counts entries that are done.

use std::collections::HashMap;
use std::time::Duration;

use headcount_core::{Failure, OldestAge, QueueReading, Timestamp};
use headcount_engine::QueueExtras;
use redis::{FromRedisValue, Value, pipe};

use super::bodies::{Pager, too_many};
use super::{RedisQueue, Session};
use crate::queues::age_of;

/// The longest job is looked for among this many of the oldest pending entries.
const PENDING_READ: usize = 1000;

/// What XINFO says of a group or of a consumer.
type Info = HashMap<String, Value>;

fn field<T: FromRedisValue>(info: &Info, name: &str) -> Option<T> {
    T::from_redis_value_ref(info.get(name)?).ok()
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct EntryId {
    milliseconds: u64,
    sequence: u64,
}

impl EntryId {
    fn parse(id: &Value) -> Option<Self> {
        let id = String::from_redis_value_ref(id).ok()?;
        let (milliseconds, sequence) = id.split_once('-')?;
        Some(Self { milliseconds: milliseconds.parse().ok()?, sequence: sequence.parse().ok()? })
    }

    /// The least id above this one. XRANGE can leave its first id out only from Redis 6.2.
    fn successor(self) -> String {
        match self.sequence.checked_add(1) {
            Some(sequence) => format!("{}-{sequence}", self.milliseconds),
            None => format!("{}-0", self.milliseconds.saturating_add(1)),
        }
    }

    /// An id that Redis chose begins with the time. One that the publisher chose may be a mere counter.
    fn added_at(self) -> Option<Timestamp> {
        let time = Timestamp::from_millisecond(self.milliseconds.try_into().ok()?).ok();
        time.filter(|_| self.milliseconds > 1_000_000_000_000)
    }
}

pub async fn read(session: &mut Session, settings: &RedisQueue, extras: QueueExtras) -> Result<QueueReading, Failure> {
    let key = session.key(&settings.name);
    let group = group(session, settings).await?;
    let (Some(pending), Some(delivered)) =
        (field(&group, "pending"), group.get("last-delivered-id").and_then(EntryId::parse))
    else {
        return Err(Failure::uncertain(format!("Redis gave no counts for the stream {key:?}")));
    };
    let length: u64 = session.one(pipe().cmd("XLEN").arg(&key)).await?;
    // A dead consumer's entries stay pending until a live one claims them.
    let mut reading = QueueReading { needs_worker: pending > 0, ..QueueReading::counts(0, pending) };
    // The count is absent before Redis 7, and null while the group's place in the stream is not known.
    reading.finished = field::<u64>(&group, "entries-read").and_then(|read| read.checked_sub(pending));
    if pending > 0 {
        reading.longest_running = longest_pending(session, settings).await;
    }

    // The lag is null once unread entries have been deleted, and absent before Redis 7. Then they are counted.
    let lag: Option<u64> = field(&group, "lag");
    let mut oldest = None;
    if extras.age || lag.is_none() {
        oldest = first_after(session, &key, delivered).await?;
    }
    reading.age = oldest.and_then(EntryId::added_at).map(|sent| OldestAge::Exact(age_of(sent)));
    match lag {
        // Valkey's lag still counts entries that have been trimmed away.
        Some(lag) => reading.waiting = lag.min(length),
        None if oldest.is_some() && oldest == first_after(session, &key, EntryId::default()).await? => {
            reading.waiting = length;
        }
        None => count_unread(session, &key, delivered, &mut reading).await?,
    }
    Ok(reading)
}

async fn group(session: &mut Session, settings: &RedisQueue) -> Result<Info, Failure> {
    let key = session.key(&settings.name);
    let groups: Vec<Info> = session.one(pipe().cmd("XINFO").arg("GROUPS").arg(&key)).await?;
    groups.into_iter().find(|group| field(group, "name") == settings.group).ok_or_else(|| {
        let group = settings.group.as_deref().unwrap_or_default();
        Failure::missing(format!("the stream {key:?} has no group {group:?}; create it, or correct the name"))
    })
}

/// The longest time since a pending entry was delivered. A dead consumer cannot be told from a busy one.
async fn longest_pending(session: &mut Session, settings: &RedisQueue) -> Option<Duration> {
    let mut list = pipe();
    list.cmd("XPENDING").arg(session.key(&settings.name)).arg(&settings.group).arg("-").arg("+").arg(PENDING_READ);
    let entries: Vec<(Value, Value, u64, Value)> = session.one(&list).await.ok()?;
    entries.into_iter().map(|(_id, _consumer, idle_ms, _deliveries)| Duration::from_millis(idle_ms)).max()
}

async fn page_after(
    session: &mut Session,
    pager: &mut Pager,
    key: &str,
    after: EntryId,
) -> Result<Option<Vec<EntryId>>, Failure> {
    let mut range = pipe();
    range.cmd("XRANGE").arg(key).arg(after.successor()).arg("+").arg("COUNT").arg(pager.size);
    let entries: Option<Vec<Vec<Value>>> = pager.next(session, &range).await?;
    Ok(entries.map(|entries| entries.iter().filter_map(|entry| EntryId::parse(entry.first()?)).collect()))
}

async fn first_after(session: &mut Session, key: &str, after: EntryId) -> Result<Option<EntryId>, Failure> {
    let page = page_after(session, &mut Pager::new(), key, after).await?;
    Ok(page.and_then(|ids| ids.first().copied()))
}

async fn count_unread(
    session: &mut Session,
    key: &str,
    mut after: EntryId,
    reading: &mut QueueReading,
) -> Result<(), Failure> {
    let mut pager = Pager::new();
    while let Some(ids) = page_after(session, &mut pager, key, after).await? {
        let Some(&last) = ids.last() else { return Ok(()) };
        reading.waiting += ids.len() as u64;
        after = last;
    }
    // With none counted, it was the first that was too large.
    reading.waiting = reading.waiting.max(1);
    reading.partial = Some(too_many("the unread entries"));
    Ok(())
}

/// Whether the group has read entries, and none of its consumers has ever held one. It shows from Redis 7.2.
pub async fn reads_without_acknowledging(session: &mut Session, settings: &RedisQueue) -> Result<bool, Failure> {
    let has_read = field::<u64>(&group(session, settings).await?, "entries-read").is_some_and(|entries| entries > 0);
    let mut list = pipe();
    list.cmd("XINFO").arg("CONSUMERS").arg(session.key(&settings.name)).arg(&settings.group);
    let consumers: Vec<Info> = session.one(&list).await?;
    Ok(has_read && !consumers.is_empty() && consumers.iter().all(|consumer| field(consumer, "inactive") == Some(-1)))
}
