//! What runs inside the stack's Lambda functions.
//!
//! A deploy passes the parameters to [`setup`], which checks them and puts the configuration in force in the stack's
//! table. From then on the [`publisher`] and the [`scaler`] read it there, every minute.

mod admission;
pub mod alarm_feed;
pub mod cost;
mod in_force;
pub mod metrics;
pub mod parameters;
pub mod publisher;
pub mod scaler;
pub mod setup;
mod source;
mod stack;

pub use headcount_engine::SystemClock;
pub use source::default_interval;
pub use stack::{Invocation, Stack, each_pool, serve};
