//! What a pool's item holds for whoever feeds a step policy. A tick reads it to keep room for what that may yet add.

use std::time::Duration;

use headcount_core::time::apart;
use headcount_core::{Step, StepPolicy, Workers};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The rest of the ask's own minute, a minute for the alarm to look, and another in case it looks late.
const ASK_LANDS_WITHIN: Duration = Duration::from_secs(200);

/// The feeder needs its own memory for when the scaler's has stopped. It is stored before the policy is asked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FeedMemory {
    /// The last reading at which it was the policy's turn to grow the fleet.
    pub fed_at: Option<Timestamp>,
    /// Stands in for the heartbeat of a scaler that has never had one.
    pub first_reading: Option<Timestamp>,
    pub waiting_since: Option<Timestamp>,
    pub step: Option<Step>,
    pub asks: Vec<Ask>,
    /// When an ask last came to nothing.
    pub ignored_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub at: Timestamp,
    pub add: Workers,
    /// The desired size at the time, until the fleet has been seen above it.
    pub unanswered_from: Option<Workers>,
}

impl Ask {
    pub fn may_land(&self, now: Timestamp) -> bool {
        apart(self.at, now) < ASK_LANDS_WITHIN
    }
}

impl FeedMemory {
    /// Growth since an ask does not lower what is pending, as nothing says whose growth that was.
    pub fn step_policy(&self, now: Timestamp) -> StepPolicy {
        let pending = self.asks.iter().filter(|ask| ask.may_land(now)).map(|ask| ask.add).sum();
        StepPolicy { fed_at: self.fed_at, pending }
    }
}
