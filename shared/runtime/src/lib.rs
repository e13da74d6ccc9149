//! Connects a Headcount configuration to its back ends and runs it.
//!
//! A [`Connector`] turns a [`Config`] into an [`Engine`], whose `tick` steers every pool once. With the `daemon`
//! feature, `Daemon` ticks them in the background. A program brings its own back end by implementing [`Queue`] or
//! [`Fleet`]; `examples/` shows both.

// The helpers are shared by the back ends, and a build with few of those uses few of them.
#![cfg_attr(
    not(all(
        feature = "azure",
        feature = "command",
        feature = "docker",
        feature = "kubernetes",
        feature = "rabbitmq",
        feature = "redis"
    )),
    allow(dead_code, unused_variables)
)]

#[cfg(feature = "aws")]
mod aws;
mod connector;
mod context;
#[cfg(feature = "daemon")]
mod daemon;
mod failures;
mod fleets;
pub mod inspect;
mod kinds;
#[cfg(feature = "command")]
mod program;
mod queues;
#[cfg(feature = "web")]
mod web;

use std::net::SocketAddr;

#[cfg(any(feature = "web", feature = "redis"))]
use headcount_access::tls;
pub use headcount_access::{ExposeSecret, LocalSecrets, SecretString, Secrets};
pub use headcount_config::ConfigError;
pub use headcount_core::{Failure, FailureKind, FleetReading, QueueReading, Victims, Worker, WorkerState};
pub use headcount_engine::{Engine, Fleet, FleetExtras, PoolReport, Queue, QueueExtras, async_trait};
pub use headcount_store::{MemoryStore, Store};

pub use connector::Connector;
pub use context::Context;
#[cfg(feature = "daemon")]
pub use daemon::{Daemon, Health, HealthStatus};
pub use kinds::{BuiltIn, FleetBackend, QueueBackend};

/// A checked configuration, whose queues and fleets are of the kinds in this build.
pub type Config = headcount_config::Config<BuiltIn>;
/// How the queues and the fleet of one of its pools are reached.
pub type Backends = headcount_config::Backends<BuiltIn>;

/// Why a configuration cannot be run. A server that cannot be reached is not among them: its pool waits for it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It names a place for state that this build lacks, or a `custom` back end that was not registered.
    #[error("{place}: {problem}")]
    Unavailable { place: String, problem: String },
    #[error("{setting} has changed, which takes a restart; restart, or change it back")]
    NeedsRestart { setting: &'static str },
    #[error("cannot serve metrics on {address} ({cause}); set listen to a free address")]
    Listen { address: SocketAddr, cause: std::io::Error },
}

impl Error {
    /// Whether only a change of the configuration can mend it.
    pub fn is_in_config(&self) -> bool {
        !matches!(self, Self::Listen { .. })
    }
}
