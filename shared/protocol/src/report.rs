//! What an agent says of its worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Tally;

/// An agent whose report has not changed for this long is silent: unknown, not idle.
pub const SILENT_AFTER: Duration = Duration::from_secs(180);
/// A report lists at most this many running jobs' start times, the oldest.
pub const MAX_JOB_STARTS: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub at: Timestamp,
    /// When this worker could first take a job. Less its launch time, that is its boot time.
    pub ready_at: Timestamp,
    /// Its worker's program has yet to ask for a job, so `ready_at` is not known.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub loading: bool,
    pub slots: u32,
    /// Jobs running; `None` when the agent guards a process that does not say.
    pub busy: Option<u32>,
    pub job_starts: Vec<Timestamp>,
    /// The marker file is there: leave this machine alone.
    pub exempt: bool,
    /// It takes no more jobs for a cause of its own, such as a Spot notice.
    pub stopping: bool,
    /// Why it cannot take jobs although it would, such as a queue that refuses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// The serial of the grant that it obeys.
    pub grant: u64,
    /// By lane: slots that run a job or are promised to a poll in progress.
    pub in_use: BTreeMap<Arc<str>, u32>,
    /// Since the worker's launch. A restarted agent carries on from its record.
    pub tally: Tally,
}
