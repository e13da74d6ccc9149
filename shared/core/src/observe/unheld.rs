//! Messages that a queue counts as running and that no agent holds, such as failed jobs that wait for their next try.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Jobs;
use crate::model::time::since;

/// A job shows in its agent's report well within this time of its start.
const REPORT_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Unheld {
    /// No agent has held this many for all of a [`REPORT_DELAY`].
    pub messages: Jobs,
    /// The fewest that the readings have shown since `since`.
    fewest: Jobs,
    since: Timestamp,
}

impl Unheld {
    /// `excess` is the queues' running jobs less the agents'. Unless every worker counts its jobs, one that does not
    /// may hold them.
    pub fn observe(known: Option<Self>, excess: Jobs, all_count: bool, now: Timestamp) -> Option<Self> {
        if excess.is_zero() {
            return None;
        }
        let known = known.unwrap_or(Self { messages: Jobs::ZERO, fewest: excess, since: now });
        let messages = known.messages.min(excess);
        let fewest = if all_count { known.fewest.min(excess) } else { messages };
        if since(known.since, now) >= REPORT_DELAY {
            Some(Self { messages: fewest, fewest: excess, since: now })
        } else {
            Some(Self { messages, fewest, since: known.since.min(now) })
        }
    }
}
