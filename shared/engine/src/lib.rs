//! One tick of Headcount: observe, decide, act, record.
//!
//! The [`Engine`] reads through [`Queue`] and [`Fleet`], keeps its memory in a [`Store`](headcount_store::Store), and
//! leaves every choice to [`headcount_core::decide`]. It knows no vendor.

mod act;
mod advice;
mod backend;
mod engine;
mod feed;
mod framework;
mod grow;
mod history;
mod leave;
mod lenient;
mod migrate;
mod observe;
mod owner;
mod owner_mark;
mod pool_state;
mod report;
mod scheduler;
mod stored_config;
mod tick;

pub use advice::{Advice, Severity};
pub use async_trait::async_trait;
pub use backend::*;
pub use engine::*;
pub use feed::{Ask, FeedMemory};
pub use framework::{Activity, Framework, Matched, Process, Roster};
pub use headcount_core::QueueExtras;
pub use headcount_store::{CALL_TIMEOUT, Clock, SystemClock, timed};
pub use history::{HISTORY_KEPT, History};
pub use observe::Peek;
pub use owner_mark::OwnerMark;
pub use pool_state::{PoolBook, PoolState, Stored};
pub use report::*;
pub use scheduler::{Deadline, Scheduler, TickHooks};
pub use stored_config::StoredConfig;
