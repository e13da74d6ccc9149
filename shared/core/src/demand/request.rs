//! What a rule is given, and what it answers.

use std::time::Duration;

use jiff::Timestamp;

use crate::estimate::Estimates;
use crate::model::paid_hour::Window;
use crate::model::{Reason, ServiceLevel, Slots, Workers};
use crate::observe::Facts;

#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub facts: &'a Facts<'a>,
    pub estimates: &'a Estimates,
    /// The limits in force. A rule does not apply them, but it may say what they do to it.
    pub min: Workers,
    pub max: Workers,
    /// When the fleet was last made smaller.
    pub shrunk_at: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(crate) struct Demand {
    /// The capacity to reach.
    pub need: Slots,
    /// The capacity not to fall below. It is no reason to grow.
    pub keep: Slots,
    pub pace: ReleasePace,
    pub service: Option<ServiceLevel>,
    pub reasons: Vec<Reason>,
}

/// How soon a surplus may go.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReleasePace {
    /// For workers that go at the end of a paid hour.
    pub window: Window,
    /// For the others: how long the surplus must last, and the most that may go now.
    pub idle_time: Duration,
    pub most: Workers,
}

impl Default for ReleasePace {
    fn default() -> Self {
        Self { window: Window::MINUTE_55, idle_time: Duration::ZERO, most: Workers::MAX }
    }
}

impl Demand {
    pub(super) fn reaching(slots: Slots) -> Self {
        Self { need: slots, keep: slots, ..Self::default() }
    }

    pub(super) fn keeping(slots: Slots) -> Self {
        Self { keep: slots, ..Self::default() }
    }

    /// Gives the main reason, which comes before any other.
    pub(super) fn because(mut self, reason: Reason) -> Self {
        self.reasons.insert(0, reason);
        self
    }

    pub(super) fn need_at_least(&mut self, slots: Slots) {
        self.need = self.need.max(slots);
        self.keep = self.keep.max(slots);
    }
}
