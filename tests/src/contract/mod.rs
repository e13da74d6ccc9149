//! What every queue and every fleet must do. Each back end's test supplies a driver, which works the service from
//! outside, and calls [`check_queue`] or [`check_fleet`].

mod fleet;
mod queue;
pub mod store;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use headcount_core::{Failure, FailureKind};
use headcount_testbed::PATIENCE;

pub use fleet::{FleetDriver, check_fleet};
pub use queue::{QueueDriver, check_queue};

/// A way in which a back end can be set up wrongly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The service has no queue or fleet of that name.
    Missing,
    /// Nothing listens at the address.
    Unreachable,
    /// The credential is [`WRONG_SECRET`].
    Denied,
}

/// A credential that no service accepts and that no failure may quote. It is valid base64.
pub const WRONG_SECRET: &str = "WrongSecretWrongSecret00";

impl Fault {
    const ALL: [Self; 3] = [Self::Missing, Self::Unreachable, Self::Denied];

    /// Checks that a call failed, and for the right cause. A write that reached nothing must be certain of that.
    fn explains<T: std::fmt::Debug>(self, result: Result<T, Failure>, is_write: bool) -> Result<()> {
        let Err(failure) = &result else { anyhow::bail!("with the fault {self:?}, a call gave {result:?}") };
        let fits = match self {
            Self::Missing => failure.kind == FailureKind::Missing || is_write && failure.kind == FailureKind::Refused,
            Self::Unreachable => failure.kind == FailureKind::Refused || !is_write && failure.may_have_taken_effect(),
            Self::Denied => failure.kind == FailureKind::Denied,
        };
        ensure!(fits, "the fault {self:?} gave {failure:?}");
        ensure!(!failure.message.contains(WRONG_SECRET), "a failure quotes the secret: {failure}");
        Ok(())
    }
}

/// Repeats `attempt` until it succeeds. If that takes too long, returns its last error.
pub async fn eventually<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < PATIENCE / 2 => {}
            result => return result,
        }
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(500))).await;
    }
}
