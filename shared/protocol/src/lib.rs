//! What the scaler and a worker's agent say to each other. Nothing here does I/O or reads a clock.
//!
//! They never call each other. Each worker has one [`AgentRecord`] in the store: the agent writes its [`Report`] there,
//! the scaler writes its [`Grant`], and both move its [`Drain`] along. The agent's side of all this is the [`Gate`].

mod drain;
mod failure;
mod gate;
mod grant;
mod report;
mod tally;
pub mod time;

pub use drain::{DRAIN_EXPIRY, Drain, Phase, SETTLE_TIME, Swap};
pub use failure::{Failure, FailureKind};
pub use gate::{Allowance, Gate, Holding};
pub use grant::{CAP_EXPIRY, Grant, LaneGrant};
pub use report::{MAX_JOB_STARTS, Report, SILENT_AFTER};
pub use tally::{Histogram, Tally, WAIT_EDGES, bucket_of};

/// The version of the records. Agents are baked into images and outlive many scalers, so it has no tie to the format of
/// the scaler's own state. An agent refuses a record of a later version, but ignores a field that it does not know.
pub const VERSION: u32 = 1;

/// What the store holds for one worker.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AgentRecord {
    /// Written by the agent alone, and before it takes its first job.
    pub report: Option<Report>,
    pub drain: Option<Drain>,
    /// Written by the scaler alone.
    pub grant: Option<Grant>,
}
