//! Where leases, memory, history and agents' records are kept: items of named text fields, with compare-and-swap.
//!
//! A [`Store`] is in memory, in a SQLite file (the `file` feature), in DynamoDB (`headcount-aws`), or in Redis or
//! PostgreSQL (`headcount-databases`). Each kind of item has a [`Format`] of its own. The scaler and the agent meet in
//! the [`AgentBook`].

mod agents;
mod clock;
#[cfg(feature = "file")]
mod file;
mod format;
mod item;
mod memory;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use agents::{AgentBook, agent_key, is_terms_key};
pub use clock::{CALL_TIMEOUT, Clock, SystemClock, timed};
#[cfg(feature = "file")]
pub use file::FileStore;
pub use format::Format;
pub use item::{Item, Store, Update, Updated, get_one};
pub use memory::MemoryStore;

/// For a value that is whole between any two statements, so that a panic elsewhere cannot have spoilt it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
