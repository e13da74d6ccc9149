//! What only the command line asks of an account. None of it changes anything.

mod listing;
mod stack;
mod traffic;

pub use listing::{GroupFacts, QueueFacts};
pub use stack::Stack;
pub use traffic::Traffic;
