//! What a fleet's failed call means for the engine, where that takes more than the reply's status.

use headcount_core::{Failure, FailureKind};

/// A refusal with one of these error codes will pass by itself, and says nothing of the size that was asked for.
pub fn not_yet_if(codes: &[&str], failure: Failure) -> Failure {
    let passes = failure.kind == FailureKind::Refused && codes.iter().any(|code| failure.has_code(code));
    if passes { Failure::not_yet(failure.message) } else { failure }
}
