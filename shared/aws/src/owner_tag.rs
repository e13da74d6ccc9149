//! The tag that names who steers a fleet.

use std::fmt::Display;
use std::sync::OnceLock;

use headcount_core::{Failure, FailureKind, Owner};
use headcount_engine::Advice;

pub const OWNER_TAG: &str = "headcount:owner";
/// The tag, as a message names it.
pub const OWNER_MARK: &str = "the fleet's headcount:owner tag";

/// For a fleet that is steered without the tag if it must be: its IAM policy may not allow tagging.
#[derive(Default)]
pub struct OptionalTag {
    obstacle: OnceLock<String>,
}

impl OptionalTag {
    /// A tag that is there counts, even if we could not have written it.
    pub fn owner(&self, value: Option<&str>) -> Owner {
        match value {
            None if self.obstacle.get().is_some() => Owner::Unmarkable,
            value => Owner::from_mark(value.map(str::to_owned)),
        }
    }

    pub fn give_up(&self, failure: &Failure) {
        if self.obstacle.set(failure.message.clone()).is_ok() {
            tracing::warn!(%failure, "going on without an owner tag, so a second Headcount would not be kept out");
        }
    }

    /// Takes in a failure to write the tag. One that will last is given up on, and holds up nothing.
    pub fn not_written(&self, failure: Failure) -> Failure {
        // Besides a denial: the resource has all the tags that it may have, or an ARN too old to take any.
        let is_refusal = failure.kind == FailureKind::Refused && failure.message.contains("was refused");
        if failure.kind != FailureKind::Denied && !is_refusal {
            return failure;
        }
        self.give_up(&failure);
        Failure::not_yet(failure.message)
    }

    pub fn advice(&self, subject: impl Display, actions: &[&str]) -> Option<Advice> {
        let obstacle = self.obstacle.get()?;
        Some(Advice::warning(
            format!("{subject} cannot be tagged {OWNER_TAG}, so a second Headcount could steer it too: {obstacle}"),
            format!("allow {} on it and reading its tags, and restart", actions.join(" and ")),
        ))
    }
}
