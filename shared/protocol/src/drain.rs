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

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::time::apart;

/// An agent withdraws a drain that nobody has committed or renewed for this long.
pub const DRAIN_EXPIRY: Duration = Duration::from_secs(300);
/// A terminate call that has not taken effect after this long never will.
pub const SETTLE_TIME: Duration = Duration::from_secs(120);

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
