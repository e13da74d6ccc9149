//! The real world: SQS, processes, and the machine.

mod claim;
mod command;
mod machine;
mod platform;
mod process;
mod reaper;
mod sqs;

pub use claim::Claim;
pub use command::CommandRunner;
pub use machine::{Machine, Metadata};
pub use platform::platform_id;
pub use process::{Group, Program};
pub use reaper::{Orphan, Reaper, reap};
pub use sqs::SqsJobs;
