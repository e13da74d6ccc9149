//! The ways in which a guard opens and closes a worker's intake.

mod lock;
mod service;
mod wrapped;

pub use lock::{LockFile, ask};
pub use service::Service;
pub use wrapped::Wrapped;
