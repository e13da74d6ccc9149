//! Calls whose outcome is unknown, and which could undo later ones if they landed late.
//!
//! A resize sets an absolute size. If it lands after the fleet has grown past that size, the fleet ends workers that
//! may be busy. A grant that lands late hands out slots that may since have been promised to another agent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::Steps;
use crate::{Action, FleetReading, Victims};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Doubts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Sizes>,
    /// When a grant under a cluster cap was last sent with no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) grant_sent: Option<Timestamp>,
}

/// The range of sizes that unanswered calls may yet set.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    sent: Timestamp,
    pub lowest: u32,
    pub highest: u32,
}

impl Doubts {
    /// Notes that this action on this fleet was sent, or is about to be, and has no answer.
    pub fn add(&mut self, action: &Action, fleet: &FleetReading, now: Timestamp) {
        match action {
            Action::Resize { to, .. } => self.add_size(*to, now),
            // Such a fleet releases its last worker by being resized.
            Action::Release { shrink: true, .. } if fleet.victims == Victims::Last => {
                self.add_size(fleet.desired.saturating_sub(1), now);
            }
            Action::Grant { grant: Some(grant), .. } if grant.lanes.iter().any(|lane| lane.reserved.is_some()) => {
                self.grant_sent = Some(now);
            }
            _ => {}
        }
    }

    /// Notes that a call which sets this size has no answer.
    pub fn add_size(&mut self, size: u32, now: Timestamp) {
        let (lowest, highest) = self.sizes.map_or((size, size), |sizes| (sizes.lowest, sizes.highest));
        self.sizes = Some(Sizes { sent: now, lowest: lowest.min(size), highest: highest.max(size) });
    }

    pub(crate) fn expire(&mut self, steps: Steps, now: Timestamp) {
        self.sizes.take_if(|sizes| !steps.may_land(sizes.sent, now));
        self.grant_sent.take_if(|sent| !steps.may_land(*sent, now));
    }
}
