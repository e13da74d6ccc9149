//! A Celery queue.

mod bindings;
mod heartbeats;
mod pidbox;

use std::collections::HashMap;

use headcount_core::{Failure, QueueReading, Timestamp};
use redis::pipe;
use serde::Deserialize;

use super::bodies::{Pager, too_many};
use super::{Session, count_delayed};
pub use heartbeats::Heartbeats;
pub use pidbox::RedisBroker;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    headers: Option<Headers>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Headers {
    eta: Option<String>,
}

impl Message {
    /// When it may start, if it was sent with an `eta` or a `countdown`.
    fn due(&self) -> Option<i64> {
        self.headers.as_ref()?.eta.as_ref()?.parse().ok().map(Timestamp::as_second)
    }
}

/// A message that a worker holds, with the exchange and the key that routed it.
#[derive(Deserialize)]
struct Held(Message, String, String);

pub async fn read(session: &mut Session, name: &str) -> Result<QueueReading, Failure> {
    let separators = bindings::separators(session, name).await?;
    let by_priority = |separator| (1..=9).map(move |priority| format!("{name}{separator}{priority}"));
    let lists: Vec<String> = separators.iter().flat_map(by_priority).chain([name.to_owned()]).collect();
    let lengths = session.lengths(lists.iter().cloned()).await?;

    let mut reading = QueueReading::counts(lengths.iter().sum(), 0);
    count_held(session, name, &separators, &mut reading).await?;
    for (list, length) in lists.iter().zip(lengths) {
        discount_delayed(session, list, length as usize, &mut reading).await?;
    }
    // Only a worker keeps the time for a delayed task, or gives back the messages of one that died.
    reading.needs_worker = reading.delayed > 0 || reading.running > Some(0);
    Ok(reading)
}

/// All queues share one hash of the unacknowledged messages. A task that is not due yet is held there until it is.
async fn count_held(
    session: &mut Session,
    queue: &str,
    separators: &[String],
    reading: &mut QueueReading,
) -> Result<(), Failure> {
    let mut pager = Pager::new();
    let mut cursor = 0u64;
    let mut running = 0;
    let mut bound_exchanges = HashMap::new();
    loop {
        let mut scan = pipe();
        scan.cmd("HSCAN").arg(session.key("unacked")).arg(cursor).arg("COUNT").arg(pager.size);
        let Some((next, page)) = pager.next::<(u64, HashMap<String, Vec<u8>>)>(session, &scan).await? else {
            reading.partial = Some(too_many("the unacknowledged messages"));
            break;
        };
        for entry in page.values() {
            // An entry that cannot be read may be ours.
            let Ok(Held(message, exchange, key)) = serde_json::from_slice(entry) else {
                running += 1;
                continue;
            };
            if key != queue && !exchange.is_empty() && !bound_exchanges.contains_key(&exchange) {
                let is_bound = bindings::is_bound(session, &exchange, queue, separators).await?;
                bound_exchanges.insert(exchange.clone(), is_bound);
            }
            let may_be_ours = key == queue || bound_exchanges.get(&exchange) == Some(&true);
            if may_be_ours && !message.due().is_some_and(|due| count_delayed(due, reading)) {
                running += 1;
            }
        }
        cursor = next;
        if cursor == 0 {
            break;
        }
    }
    reading.running = Some(running);
    Ok(())
}

/// Until a worker takes it, a task that is not due waits among the others. An ordinary backlog is not looked through:
/// the search ends with the first page that has no such task.
async fn discount_delayed(
    session: &mut Session,
    list: &str,
    length: usize,
    reading: &mut QueueReading,
) -> Result<(), Failure> {
    let mut pager = Pager::new();
    let mut seen = 0;
    while seen < length {
        let mut range = pipe();
        let end = length.min(seen + pager.size);
        range.lrange(session.key(list), -(end as isize), -(seen as isize) - 1);
        let Some(page) = pager.next::<Vec<Vec<u8>>>(session, &range).await? else { break };
        let before = reading.delayed;
        for due in page.iter().filter_map(|json| serde_json::from_slice::<Message>(json).ok()?.due()) {
            count_delayed(due, reading);
        }
        if reading.delayed == before {
            break;
        }
        reading.waiting = reading.waiting.saturating_sub(reading.delayed - before);
        seen = end;
    }
    Ok(())
}
