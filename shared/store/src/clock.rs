//! Where "now" comes from, and how long a call may take.

use std::time::Duration;

use headcount_protocol::Failure;
use jiff::Timestamp;

/// The longest that one call of a back end may take. It is well inside a tick's lease on its pool.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(12);

/// Puts [`CALL_TIMEOUT`] on a call.
pub async fn timed<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| Failure::uncertain(format!("no answer within {}s", CALL_TIMEOUT.as_secs()));
    tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(late)?
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

impl<F: Fn() -> Timestamp + Send + Sync> Clock for F {
    fn now(&self) -> Timestamp {
        self()
    }
}
