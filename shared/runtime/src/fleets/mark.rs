//! The mark by which a fleet names its owner, where Headcount may lack the right to write it.

use std::sync::atomic::{AtomicBool, Ordering};

use headcount_core::{Control, Failure, FailureKind, Owner};

use crate::failures::short;

#[derive(Default)]
pub struct Mark {
    is_denied: AtomicBool,
}

impl Mark {
    /// What a fleet with this mark reads as. Another's mark is heeded whether or not we may write one.
    pub fn owner(&self, mark: Option<&str>) -> Owner {
        match mark {
            None if self.is_denied.load(Ordering::Relaxed) => Owner::Unmarkable,
            mark => Owner::from_mark(mark.map(short)),
        }
    }

    /// Takes the result of a write. A fleet that may not be marked is steered all the same.
    pub fn written(&self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Err(failure) if matches!(failure.kind, FailureKind::Denied | FailureKind::Refused) => {
                self.is_denied.store(true, Ordering::Relaxed);
                Err(Failure::not_yet(failure))
            }
            result => result,
        }
    }
}

/// The owner that `control` sets, or `None` to remove the mark.
pub fn wanted_by(control: &Control) -> Result<Option<&str>, Failure> {
    match control {
        Control::Owner(owner) => Ok(owner.as_deref()),
        _ => Err(Failure::refused("this fleet has no such setting")),
    }
}

/// Fails if somebody else has marked the fleet since it was read.
pub fn check_free(mark: Option<&str>, wanted: Option<&str>) -> Result<(), Failure> {
    match mark.zip(wanted) {
        Some((other, us)) if other != us => Err(Failure::refused(format!("{} has just taken the fleet", short(other)))),
        _ => Ok(()),
    }
}
