//! What a fleet's failed call means for the engine, where that takes more than the reply's status.
#![allow(dead_code, reason = "each feature uses a different part")]

use headcount_core::{Failure, FailureKind};

/// A refusal with one of these error codes will pass by itself, and says nothing of the size that was asked for.
pub(crate) fn not_yet_if(codes: &[&str], failure: Failure) -> Failure {
    let passes = failure.kind == FailureKind::Refused && codes.iter().any(|code| failure.message.contains(code));
    if passes { Failure::new(FailureKind::NotYet, failure.message) } else { failure }
}

/// For a call that only prepares a release, and so has ended no worker, whatever became of it.
pub(crate) fn before_any_change(failure: Failure) -> Failure {
    if failure.may_have_taken_effect() { Failure::refused(failure.message) } else { failure }
}
