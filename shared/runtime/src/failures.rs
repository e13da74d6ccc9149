//! Makes failures that are exact about what may have happened, and that quote no secret.

use std::time::Duration;

#[allow(unused_imports, reason = "a build with few back ends uses few of them")]
pub(crate) use headcount_access::{Redactor, root_cause, short};
use headcount_core::Failure;

/// The longest wait for one reply. It is inside the engine's limit, so that the failure can say who was slow.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(8);
/// The most that is read of one reply.
pub(crate) const REPLY_BYTES: usize = 16 << 20;

/// For a failure that came after part of a change had been made.
pub(crate) fn midway(failure: Failure) -> Failure {
    Failure::uncertain(failure)
}

pub(crate) fn too_slow(source: &str) -> Failure {
    Failure::uncertain(format!("{source} gave no answer within {}s", REPLY_TIMEOUT.as_secs()))
}

pub(crate) fn too_large(source: &str, limit: usize) -> Failure {
    Failure::uncertain(format!("{source} gave an answer of more than {} MiB", limit >> 20))
}

pub(crate) fn no_such_worker(worker: &str) -> Failure {
    Failure::missing(format!("{worker} is not one of the fleet's workers"))
}
