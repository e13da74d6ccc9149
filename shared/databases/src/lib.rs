//! The state in Redis or PostgreSQL, which agents on any machine can reach without AWS.
//!
//! A [`DatabaseStore`] keeps each item as one JSON text, and changes it by compare-and-swap. So a database has little
//! to do, and no call leaves a lock or a transaction behind when it is cut short.

mod connection;
mod database;
mod loss;
mod postgres;
mod redis;
mod store;
mod trust;

pub use loss::Role;
pub use store::DatabaseStore;
