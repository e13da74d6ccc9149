//! Installs and starts the emulators and servers that the tests, the demo and the benchmarks run against.
//!
//! Tools are pinned in `infra/tools.toml` and installed on first use. Every server listens on a free loopback port and
//! is a guard: it ends when dropped, and also when this process ends in any way, so one may live in a `static`.
//!
//! ```no_run
//! use headcount_testbed::{Moto, SafeEnv, binary};
//!
//! let moto = Moto::start()?;
//! std::process::Command::new(binary("headcount")?).safe_env(moto.url()).arg("check").status()?;
//! # anyhow::Ok(())
//! ```

mod environment;
mod ports;
mod process;
mod scratch;
mod servers;
mod tools;
mod wait;
mod workspace;

pub use environment::{NOWHERE, SafeEnv, safe_variables};
pub use ports::{free_port, is_listening};
pub use process::{Process, Run, Signal};
pub use scratch::Scratch;
pub use servers::{Azurite, Kubernetes, Ministack, Moto, Postgres, RabbitMq, Redis};
pub use tools::{Installed, Tool};
pub use wait::{PATIENCE, wait_for, wait_until};
pub use workspace::{binary, cargo, target_dir, workspace_root};
