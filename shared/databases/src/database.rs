//! What the store needs of one connection to a database.

use async_trait::async_trait;
use headcount_protocol::Failure;
use jiff::Timestamp;

/// No failure is `Missing`, which an agent takes to mean that no scaler steers it.
#[async_trait]
pub(crate) trait Database: Send + Sync {
    /// The text under each key, in their order and as of one moment.
    async fn read(&self, keys: &[String]) -> Result<Vec<Option<String>>, Failure>;

    /// Returns whether the text was still `change.from`, and so has been replaced.
    async fn replace(&self, change: &Change<'_>) -> Result<bool, Failure>;

    async fn delete(&self, key: &str) -> Result<(), Failure>;

    /// Deletes what has expired by the server's clock, so that no client's wrong clock can empty the state.
    async fn sweep(&self) -> Result<(), Failure>;
}

pub(crate) struct Change<'a> {
    pub key: &'a str,
    pub from: Option<&'a str>,
    pub to: &'a str,
    /// `None` leaves the expiry as it is.
    pub expires: Option<Timestamp>,
}
