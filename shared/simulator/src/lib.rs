//! Replays job traces through Headcount's decision in virtual time.
//!
//! ```
//! use headcount_simulator::{Job, Setup, Trace, replay, wait_target_pool};
//! use std::time::Duration;
//!
//! let trace = Trace::new(vec![Job { arrival_s: 5.0, duration_s: 60.0 }])?;
//! let pool = wait_target_pool(Duration::from_secs(120), None)?;
//! let run = replay(&trace, &pool, &Setup::default())?;
//! assert_eq!(run.score().launches, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod clock;
pub mod peers;
mod pools;
mod replay;
pub mod report;
mod run;
pub mod study;
mod trace;
pub mod workload;
mod world;

pub use pools::{pool, wait_target_pool};
pub use replay::{Decision, replay, replay_budget, replay_watched};
pub use run::{Instance, JobRecord, Run, Score};
pub use trace::{Job, Layout, MAX_DAYS, MAX_JOBS, MAX_ROW_BYTES, MAX_TRACE_BYTES, Trace, TraceError, Unit};
pub use world::{Agent, ReplayError, Setup};
