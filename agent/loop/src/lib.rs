//! The worker's side of Headcount: it runs or guards jobs, and agrees with the scaler on when the worker may go.
//!
//! An [`Agent`] drives one [`Work`]: [`jobs::Jobs`], which reads queues itself; [`guard::Guard`], which opens and closes
//! another program's intake; or [`proxy::Proxy`], through which another program reads its queues. They reach the world
//! only through traits, keep time only with `tokio::time`, and begin no call once they are dropped. So they run as well
//! in virtual time, where that is a crash.
//! The `headcount-agent` program adds the real queue, processes and machine.

mod agent;
mod backoff;
pub mod guard;
mod host;
pub mod jobs;
mod link;
pub mod proxy;
mod trouble;
mod wait;
mod work;

pub use agent::Agent;
pub use backoff::jittered;
pub use host::{Host, HostState, Lifecycle, SPOT_NOTICE};
pub use link::{HEARTBEAT, Membership};
pub use tokio_util::sync::CancellationToken;
pub use wait::Delivery;
pub use work::{Intake, Orders, Status, Work};
