//! Ticks a configuration's pools in the background until told to stop.

mod hand_back;
mod metrics;
mod server;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use headcount_config::StateLocation;
use headcount_engine::{Engine, Scheduler};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::hand_back::HandBacks;
pub use self::status::{Health, HealthStatus};
use self::status::{Recorder, Status};
use crate::{Config, Connector, Error};

/// Headcount as tasks on the current tokio runtime. Dropping it stops them; [`Daemon::stop`] also waits.
///
/// It prints nothing, and handles no signal. Its logs go to the program's `tracing` subscriber, if there is one.
#[must_use = "the daemon stops when it is dropped"]
pub struct Daemon {
    connector: Connector,
    state: StateLocation,
    listen: Option<SocketAddr>,
    status: Arc<Status>,
    hand_backs: HandBacks,
    generation: Generation,
    serving: Vec<DropGuard>,
}

/// The tasks that run one version of the configuration.
struct Generation {
    engine: Arc<Engine>,
    tasks: Vec<JoinHandle<()>>,
    stop: DropGuard,
}

impl Daemon {
    /// Connects the pools and begins to tick them. It serves metrics only if the configuration has `listen`.
    ///
    /// A queue or fleet that cannot be reached is no error: its pool holds, and says why, until it can.
    pub async fn start(connector: Connector, config: &Config) -> Result<Self, Error> {
        let connector = connector.for_daemon(&config.state);
        let engine = Arc::new(connector.engine(config).await?);
        let status = Arc::new(Status::default());
        let mut serving = Vec::new();
        if let Some(address) = config.listen {
            let (_, guard) = server::serve(address, Arc::clone(&status)).await?;
            serving.push(guard);
        }
        let generation = Generation::start(engine, config, &status);
        let state = config.state.clone();
        let listen = config.listen;
        Ok(Self { connector, state, listen, status, hand_backs: HandBacks::default(), generation, serving })
    }

    /// Serves `/metrics` and `/health`, and returns the address, which tells the port that was picked for port 0.
    pub async fn serve(&mut self, address: SocketAddr) -> Result<SocketAddr, Error> {
        let (address, guard) = server::serve(address, Arc::clone(&self.status)).await?;
        self.serving.push(guard);
        Ok(address)
    }

    /// Changes to another configuration. A fleet that it no longer names is handed back as it was found.
    ///
    /// After an error the old configuration is still running.
    pub async fn reload(&mut self, config: &Config) -> Result<(), Error> {
        let reloaded = self.change_to(config).await;
        self.status.record_reload(reloaded.is_ok());
        reloaded
    }

    /// Shows in the metrics and health that a new configuration could not even be read.
    pub fn note_failed_reload(&self) {
        self.status.record_reload(false);
    }

    async fn change_to(&mut self, config: &Config) -> Result<(), Error> {
        for (setting, changed) in [("state", config.state != self.state), ("listen", config.listen != self.listen)] {
            if changed {
                return Err(Error::NeedsRestart { setting });
            }
        }
        let engine = Arc::new(self.connector.engine(config).await?);
        // The new ticks need not wait for a slow old one: each pool's lease keeps the two apart.
        let old = std::mem::replace(&mut self.generation, Generation::start(engine, config, &self.status));
        let engine = Arc::clone(&self.generation.engine);
        if !self.connector.is_dry_run() {
            self.hand_backs.update(&old.engine, &engine);
        }
        let hand_backs = self.hand_backs.clone();
        let stop = self.generation.stop.token().clone();
        let old_ticks_ended = old.stop();
        self.generation.tasks.push(tokio::spawn(async move {
            old_ticks_ended.await;
            hand_backs.run(&engine, &stop).await;
        }));
        Ok(())
    }

    /// What `/metrics` serves, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        metrics::render(&self.status)
    }

    /// What `/health` serves.
    pub fn health(&self) -> Health {
        self.status.health()
    }

    /// Lets the ticks in progress finish, so that no lease is left held. Fleets keep their size.
    pub async fn stop(self) {
        self.generation.stop().await;
        self.hand_backs.warn_of_pending();
    }
}

impl Generation {
    fn start(engine: Arc<Engine>, config: &Config, status: &Arc<Status>) -> Self {
        status.set_pools(config);
        let stop = CancellationToken::new();
        let scheduler = Arc::new(Scheduler::until_stopped(Arc::clone(&engine), stop.clone()));
        let mut tasks = Vec::new();
        for index in 0..engine.groups().len() {
            let scheduler = Arc::clone(&scheduler);
            let recorder = Recorder { engine: Arc::clone(&engine), status: Arc::clone(status) };
            tasks.push(tokio::spawn(async move { scheduler.run(&recorder.engine.groups()[index], &recorder).await }));
        }
        Self { engine, tasks, stop: stop.drop_guard() }
    }

    /// Tells the tasks to stop at once. The future ends when they have.
    fn stop(self) -> impl Future<Output = ()> {
        drop(self.stop);
        join_all(self.tasks).map(drop)
    }
}
