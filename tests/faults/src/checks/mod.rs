//! The promises, each checked at the moment when it could break.

mod calls;
mod calm;
mod decisions;

pub use calls::{job_may_start, size_is_within_limits, we_end};
pub use calm::{no_job_starves, unsettled};
pub use decisions::{Watch, decision_is_sound};
