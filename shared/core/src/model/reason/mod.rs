//! Why a pool was changed or left alone. Each reason carries its numbers and prints as one plain sentence.

mod causes;
mod kinds;
mod stall;
mod wait_target;
mod wording;

pub use causes::{AgeSource, Cause, Limit, Obstacle};
pub use kinds::Reason;
pub use stall::Stall;
pub use wait_target::WaitTargetReason;
