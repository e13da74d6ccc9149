//! Celery's record of the queues that each exchange feeds.
//!
//! A binding is a routing key, a pattern and a queue, joined by the transport's `sep`. That also joins a queue's name
//! to a priority, in the key of a list.

use std::collections::BTreeSet;

use headcount_core::Failure;
use redis::pipe;

use super::Session;

/// The default, and the one in Celery's guide to priorities.
const USUAL_SEPARATORS: [&str; 2] = ["\x06\x16", ":"];
const DEFAULT_EXCHANGE: &str = "celery";
const MAX_SEPARATOR_BYTES: usize = 8;
const MAX_SEPARATORS: usize = 4;

pub fn key(session: &Session, exchange: &str) -> String {
    session.key(&format!("_kombu.binding.{exchange}"))
}

pub async fn of(session: &mut Session, exchange: &str) -> Result<Vec<String>, Failure> {
    session.one(pipe().smembers(key(session, exchange))).await
}

/// The separator and the queue. A fanout exchange has no routing key or pattern, so the separator stands twice first.
pub fn split_fanout(binding: &str) -> Option<(&str, &str)> {
    (1..=MAX_SEPARATOR_BYTES).rev().find_map(|length| {
        let (separator, rest) = binding.split_at_checked(length)?;
        Some((separator, rest.strip_prefix(separator)?))
    })
}

/// Those with which the queue was declared, or else the usual ones.
pub async fn separators(session: &mut Session, queue: &str) -> Result<Vec<String>, Failure> {
    for exchange in [queue, DEFAULT_EXCHANGE] {
        let bindings = of(session, exchange).await?;
        let found: BTreeSet<&str> = bindings.iter().filter_map(|binding| separator(binding, queue)).collect();
        if !found.is_empty() {
            return Ok(found.into_iter().take(MAX_SEPARATORS).map(str::to_owned).collect());
        }
    }
    Ok(USUAL_SEPARATORS.map(str::to_owned).into())
}

/// A direct exchange has no pattern, so the separator stands twice before the queue.
fn separator<'a>(binding: &'a str, queue: &str) -> Option<&'a str> {
    let front = binding.strip_suffix(queue)?;
    (1..=MAX_SEPARATOR_BYTES).rev().find_map(|length| {
        let (rest, separator) = front.split_at_checked(front.len().checked_sub(length)?)?;
        rest.ends_with(separator).then_some(separator)
    })
}

pub async fn is_bound(
    session: &mut Session,
    exchange: &str,
    queue: &str,
    separators: &[String],
) -> Result<bool, Failure> {
    let bindings = of(session, exchange).await?;
    let mut fronts = bindings.iter().filter_map(|binding| binding.strip_suffix(queue));
    Ok(fronts.any(|front| separators.iter().any(|separator| front.ends_with(separator))))
}
