//! Messages that a queue counts as running and that no agent holds, such as failed jobs that wait for their next try.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::time::since;

/// A job shows in its agent's report well within this time of its start.
const REPORT_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unheld {
    /// No agent has held this many for all of a [`REPORT_DELAY`].
    pub messages: u64,
    /// The fewest that the readings have shown since `since`.
    fewest: u64,
    since: Timestamp,
}

impl Unheld {
    /// `excess` is the queues' running jobs less the agents'. Unless every worker reports, one that does not may hold
    /// them.
    pub fn observe(known: Option<Self>, excess: u64, all_report: bool, now: Timestamp) -> Option<Self> {
        if excess == 0 {
            return None;
        }
        let known = known.unwrap_or(Self { messages: 0, fewest: excess, since: now });
        let messages = known.messages.min(excess);
        let fewest = if all_report { known.fewest.min(excess) } else { messages };
        Some(match since(known.since, now) >= REPORT_DELAY {
            true => Self { messages: fewest, fewest: excess, since: now },
            false => Self { messages, fewest, since: known.since.min(now) },
        })
    }
}
