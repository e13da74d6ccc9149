//! How the scaler and a worker's agent agree that the worker may go.
//!
//! Each agent has one record. Its `drain` cell changes only by compare-and-swap:
//!
//! ```text
//! none ──either side──► asked ──agent, holding no job──► confirmed ──scaler──► committed ──► terminated
//!   ▲──────either side────┴──────────────────────────────────┘                     │
//!   ▲──────────────────────────scaler, sure that no terminate call will land───────┘
//! ```
//!
//! The agent takes jobs only when the last thing that it saw there was none. To leave `confirmed` it must win a swap
//! against the scaler's commit, so a committed worker is idle and stays so. No clock is trusted for this.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::tally::Tally;
use crate::time::apart;

/// An agent whose report has not changed for this long is silent: unknown, not idle.
pub const SILENT_AFTER: Duration = Duration::from_secs(180);
/// An agent withdraws a drain that nobody has committed or renewed for this long.
pub const DRAIN_EXPIRY: Duration = Duration::from_secs(300);
/// A terminate call that has not taken effect after this long never will.
pub const SETTLE_TIME: Duration = Duration::from_secs(120);
/// An agent that has not read its record for this long starts nothing under a cluster cap, so the scaler can be sure
/// that a silent agent's use of the cap only falls.
pub const CAP_LEASE: Duration = Duration::from_secs(90);
/// A report lists at most this many running jobs' start times, the oldest.
pub const MAX_JOB_STARTS: usize = 16;

/// What the store holds for one worker.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AgentRecord {
    /// Written by the agent alone, and before it takes its first job.
    pub report: Option<Report>,
    pub drain: Option<Drain>,
    /// Written by the scaler alone.
    pub grant: Option<Grant>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub at: Timestamp,
    /// When this worker could first take a job. Less its launch time, that is its boot time.
    pub ready_at: Timestamp,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub phase: Phase,
    /// When it was asked for, renewed or committed. It also tells one drain from the next.
    pub at: Timestamp,
    /// The agent asked for it, having been idle for its set time.
    pub volunteer: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Asked,
    Confirmed,
    Committed,
}

impl Drain {
    pub fn asked(at: Timestamp) -> Self {
        Self { phase: Phase::Asked, at, volunteer: false }
    }

    pub fn committed(at: Timestamp) -> Self {
        Self { phase: Phase::Committed, at, volunteer: false }
    }

    pub fn is_committed(&self) -> bool {
        self.phase == Phase::Committed
    }

    /// Whether a terminate call may still land, so that the drain must be neither used again nor cancelled.
    pub fn is_unsettled(&self, now: Timestamp) -> bool {
        self.is_committed() && apart(self.at, now) < SETTLE_TIME
    }
}

/// The slots that one agent may give to each lane. A queue that no lane lists is closed to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub serial: u64,
    pub lanes: Vec<LaneGrant>,
}

impl Grant {
    pub fn lane_of(&self, queue: &str) -> Option<&LaneGrant> {
        self.lanes.iter().find(|lane| lane.queues.iter().any(|name| name == queue))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneGrant {
    pub name: Arc<str>,
    pub queues: Vec<String>,
    /// Slots on which this lane comes first. Others may borrow them while its queues are empty.
    pub share: u32,
    /// Slots that it may never exceed.
    pub limit: u32,
    /// When the period ends, and the grant with it.
    pub until: Option<Timestamp>,
    /// Under a cluster cap: the most slots that the agent may hold until it reports having seen this grant.
    pub reserved: Option<u32>,
}

/// What the agent may do for one queue just now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allowance {
    /// Queues of one lane draw on the same numbers. `None` when there are no grants.
    pub lane: Option<Arc<str>>,
    pub share: u32,
    pub limit: u32,
}

/// What the agent knows of its own work when it consults the [`Gate`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Holding {
    /// A job is running, or a poll in progress could still bring one.
    pub work: bool,
    pub exempt: bool,
    /// It has been idle for its set time.
    pub wants_to_retire: bool,
}

/// A compare-and-swap of the drain cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swap {
    pub from: Option<Drain>,
    pub to: Option<Drain>,
}

impl Swap {
    /// The scaler's swap that asks for a drain, or keeps one that is waiting for a long job from expiring.
    pub fn ask_or_renew(drain: Option<Drain>, now: Timestamp) -> Option<Self> {
        let to = match drain {
            None => Drain::asked(now),
            Some(drain) if apart(drain.at, now) >= DRAIN_EXPIRY / 2 => Drain { at: now, ..drain },
            Some(_) => return None,
        };
        Some(Self { from: drain, to: Some(to) })
    }
}

/// The agent's side of the handshake. It is closed until it has seen the record.
///
/// `uptime` is any clock of the agent's that never steps back. Calls to the store must not overlap, so that records
/// are seen in the order in which they were written.
#[derive(Debug, Clone, Default)]
pub struct Gate {
    seen_at: Option<Duration>,
    drain: Option<Drain>,
    drain_seen_at: Duration,
    grant: Option<Grant>,
    needs_grant: Option<bool>,
}

impl Gate {
    /// Takes in the record as the store returned it, from a report or from a swap that was won or lost.
    pub fn saw(&mut self, record: &AgentRecord, uptime: Duration) {
        if record.drain.map(|drain| drain.at) != self.drain.map(|drain| drain.at) {
            self.drain_seen_at = uptime;
        }
        if record.grant.is_some() {
            // Should the grant be taken away, the pool's terms must be read again.
            self.needs_grant = None;
        }
        (self.seen_at, self.drain, self.grant) = (Some(uptime), record.drain, record.grant.clone());
    }

    /// Whether to read the pool's terms and pass them to [`Gate::saw_terms`].
    pub fn needs_terms(&self) -> bool {
        self.grant.is_none() && self.needs_grant != Some(false)
    }

    pub fn saw_terms(&mut self, needs_grant: bool) {
        self.needs_grant = Some(needs_grant);
    }

    /// Whether a poll or a job may begin.
    pub fn is_open(&self) -> bool {
        self.seen_at.is_some() && self.drain.is_none()
    }

    pub fn drain(&self) -> Option<Drain> {
        self.drain
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.grant.as_ref()
    }

    /// For [`Report::grant`]. Report it only together with slot counts taken after the gate saw that grant.
    pub fn grant_serial(&self) -> u64 {
        self.grant.as_ref().map_or(0, |grant| grant.serial)
    }

    /// What grants allow for the queue with this name. A drain does not change it: see [`Gate::is_open`].
    pub fn allowance(&self, queue: &str, now: Timestamp, uptime: Duration) -> Allowance {
        let Some(grant) = &self.grant else {
            let slots = if self.needs_grant == Some(false) { u32::MAX } else { 0 };
            return Allowance { lane: None, share: slots, limit: slots };
        };
        let Some(lane) = grant.lane_of(queue) else {
            return Allowance { lane: None, share: 0, limit: 0 };
        };
        let out_of_touch = self.seen_at.is_none_or(|seen| uptime.saturating_sub(seen) > CAP_LEASE);
        let over = lane.until.is_some_and(|until| now >= until) || (lane.reserved.is_some() && out_of_touch);
        let limit = if over { 0 } else { lane.limit };
        Allowance { lane: Some(Arc::clone(&lane.name)), share: lane.share.min(limit), limit }
    }

    /// The swap to try next, if any.
    pub fn next_swap(&self, holding: Holding, now: Timestamp, uptime: Duration) -> Option<Swap> {
        let to = match self.drain {
            None if self.is_open() && holding.wants_to_retire && !holding.exempt => {
                // Never straight to `confirmed`: a write that timed out may land after work has resumed.
                Some(Drain { volunteer: true, ..Drain::asked(now) })
            }
            None | Some(Drain { phase: Phase::Committed, .. }) => return None,
            Some(_) if holding.exempt || uptime.saturating_sub(self.drain_seen_at) > DRAIN_EXPIRY => None,
            Some(drain @ Drain { phase: Phase::Asked, .. }) if !holding.work => {
                Some(Drain { phase: Phase::Confirmed, ..drain })
            }
            Some(_) => return None,
        };
        Some(Swap { from: self.drain, to })
    }
}
