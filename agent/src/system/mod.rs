//! The real world: SQS, processes, and the machine.

mod children;
mod claim;
mod command;
mod identity;
mod machine;
mod open_files;
mod platform;
mod preflight;
mod program;
mod reaper;
mod session;
mod sqs;
mod stop;

pub use children::{Child, collect_children};
pub use claim::Claim;
pub use command::CommandRunner;
pub use identity::Identity;
pub use machine::{Machine, Metadata};
pub use open_files::allow_files_for;
pub use program::Program;
pub use reaper::{Orphan, Reaper, reap};
pub use session::Session;
pub use sqs::SqsJobs;
pub use stop::GracefulStop;
