//! Grows a fleet as far toward a size as it will go.

use headcount_core::{Failure, FailureKind};
use tokio::time::Instant;

use crate::{Effect, Fleet, timed};

/// A fleet may refuse a size outright and not say what it would take, as Heroku does past a plan's limit. So the
/// largest that it takes is searched for. Each size that is tried is at least the last one taken.
pub(crate) async fn grow(
    fleet: &dyn Fleet,
    from: u32,
    to: u32,
    min: u32,
    deadline: Instant,
) -> Result<Effect, Failure> {
    let refusal = match timed(fleet.resize(to)).await {
        Ok(()) => return Ok(Effect::Done),
        Err(failure) if failure.kind == FailureKind::Refused => failure,
        Err(failure) => return Err(failure),
    };
    let (mut taken, mut refused) = (from, to);
    // The least that would do comes first: most refusals are not about the size, and then cost just this call.
    let mut size = (from + 1).max(min.min(to - 1));
    while size < refused && Instant::now() <= deadline {
        match timed(fleet.resize(size)).await {
            Ok(()) => taken = size,
            Err(failure) if failure.kind == FailureKind::Refused => refused = size,
            // The search is broken off, so `taken` is not known to be the largest.
            Err(failure) if taken > from || failure.may_have_taken_effect() => {
                return Ok(Effect::Partly { size: taken, failure });
            }
            Err(failure) => return Err(failure),
        }
        size = taken.midpoint(refused).max(taken + 1);
    }
    if taken > from { Ok(Effect::Partly { size: taken, failure: refusal }) } else { Err(refusal) }
}
