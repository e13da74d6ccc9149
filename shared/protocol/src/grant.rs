//! How the scaler shares a worker's slots among a pool's queues.
//!
//! A lane is the queues that draw on the same slots: those of one profile, or a single queue with none. A cluster cap is
//! a profile's limit on the slots of all workers together.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An agent that has not read its record for this long starts nothing under a cluster cap, so the scaler can be sure
/// that a silent agent's use of the cap only falls.
pub const CAP_EXPIRY: Duration = Duration::from_secs(90);

/// The slots that one agent may give to each lane. A queue that no lane lists is closed to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Rises with each change, so that a report can say which grant it obeys.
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
