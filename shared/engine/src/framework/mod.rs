//! Stands in for an agent on workers whose framework can be asked who is busy.
//!
//! The decision sees the same records as under agents. A worker's report is made from what its processes say
//! ([`reports`]), and its drain is carried out through the framework ([`intake`]). Just before it is ended, its
//! processes are asked once more ([`last_look`]).

mod intake;
mod last_look;
mod matching;
mod memory;
mod process;
mod reports;

pub(crate) use intake::{Intake, Place};
pub(crate) use last_look::LastLook;
pub use matching::Matched;
pub(crate) use memory::FrameworkMemory;
pub use process::{Activity, Framework, Process, Roster};
pub(crate) use reports::{Sighting, as_stored};
