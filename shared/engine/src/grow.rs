//! Grows a fleet as far toward a size as it will go.

use headcount_core::{Failure, FailureKind};
use tokio::time::Instant;

use crate::{Effect, Fleet, timed};

/// A fleet may refuse a size outright and not say what it would take, as Heroku does past a plan's limit. So the
/// largest that it takes is searched for. Each size that is tried is at least the last one taken.
pub(crate) async fn grow(fleet: &dyn Fleet, from: u32, to: u32, deadline: Instant) -> Result<Effect, Failure> {
    let refusal = match timed(fleet.resize(to)).await {
        Ok(()) => return Ok(Effect::Done),
        Err(failure) if failure.kind == FailureKind::Refused => failure,
        Err(failure) => return Err(failure),
    };
    let (mut taken, mut refused) = (from, to);
    // One more comes first: most refusals are not about the size, and then cost just this call.
    let mut size = from + 1;
    while size < refused && Instant::now() <= deadline {
        match timed(fleet.resize(size)).await {
            Ok(()) => taken = size,
            Err(failure) if failure.kind == FailureKind::Refused => refused = size,
            // The caller must learn that a size above `taken`, and not only `to`, may yet be set.
            Err(failure) if failure.may_have_taken_effect() => return Ok(Effect::Partly { size: taken, failure }),
            Err(_) if taken > from => break,
            Err(failure) => return Err(failure),
        }
        size = taken.midpoint(refused).max(taken + 1);
    }
    if taken > from { Ok(Effect::Partly { size: taken, failure: refusal }) } else { Err(refusal) }
}
