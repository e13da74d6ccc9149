//! The tag, label or annotation by which a fleet names its owner, where Headcount may lack the right to write it.

use std::sync::OnceLock;

use headcount_core::{Failure, FailureKind, Owner};

use crate::printable;

const MAX_NAME_CHARS: usize = 300;

/// A fleet that cannot be marked is steered all the same.
#[derive(Default)]
pub struct OwnerMark {
    obstacle: OnceLock<String>,
}

impl OwnerMark {
    /// A mark that is there counts, even if we could not have written it.
    pub fn owner(&self, mark: Option<&str>) -> Owner {
        match mark {
            Some(name) => Owner::Named(printable(name).chars().take(MAX_NAME_CHARS).collect()),
            None if self.obstacle.get().is_some() => Owner::Unmarkable,
            None => Owner::Nobody,
        }
    }

    /// Takes an error with which the service itself answered, never a failure to reach it. A denial or a refusal will
    /// last, so the mark is given up on, and the failure that is returned holds up no other call.
    pub fn rejected(&self, failure: Failure) -> Failure {
        if !matches!(failure.kind, FailureKind::Denied | FailureKind::Refused) {
            return failure;
        }
        if self.obstacle.set(failure.message.clone()).is_ok() {
            tracing::warn!(%failure, "going on without an owner's mark, so a second Headcount would not be kept out");
        }
        Failure::not_yet(failure)
    }

    /// Why the mark was given up on.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.get().map(String::as_str)
    }
}
