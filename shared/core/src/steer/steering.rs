//! What the stage is given, and what it answers.

use crate::allocate::{Limits, Target};
use crate::demand::ReleasePace;
use crate::estimate::Estimates;
use crate::model::{Action, Reason, Workers};
use crate::observe::Facts;

#[derive(Clone, Copy)]
pub(crate) struct Course<'a> {
    pub facts: &'a Facts<'a>,
    pub estimates: &'a Estimates,
    pub pace: ReleasePace,
    pub limits: &'a Limits,
    pub target: Target,
}

/// For one fleet.
#[derive(Debug, Default)]
pub(crate) struct Steering {
    /// In the order in which to take them.
    pub actions: Vec<Action>,
    pub reasons: Vec<Reason>,
    /// Workers beyond those wanted, which these actions do not release.
    pub surplus: Workers,
    /// The surplus, once it has outlived two chances of release.
    pub stuck_surplus: Workers,
    /// A handshake is under way, so the next tick should come within seconds.
    pub is_handshaking: bool,
}

impl Steering {
    /// Gives a reason about some workers, if there are any.
    pub(super) fn explain(&mut self, workers: Workers, reason: impl FnOnce(Workers) -> Reason) {
        if workers.any() {
            self.reasons.push(reason(workers));
        }
    }
}
