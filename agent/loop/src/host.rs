//! What the machine says of its own future.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

/// How long before a Spot interruption its notice comes.
pub const SPOT_NOTICE: Duration = Duration::from_secs(120);

#[async_trait]
pub trait Host: Send + Sync {
    /// Asked every few seconds. What cannot be read keeps its last known value.
    async fn look(&self) -> HostState;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HostState {
    /// When a Spot interruption will take the machine.
    pub ends_at: Option<Timestamp>,
    pub lifecycle: Lifecycle,
    /// The marker file is there.
    pub exempt: bool,
}

/// Where the machine's Auto Scaling group is taking it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Lifecycle {
    /// Also when it is in no group, or the state is not known.
    #[default]
    InService,
    /// In a warm pool.
    Warm,
    /// Terminating, detached or on standby.
    Out,
}

/// A machine that never changes.
#[async_trait]
impl Host for HostState {
    async fn look(&self) -> HostState {
        *self
    }
}
