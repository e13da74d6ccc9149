//! `headcount run`: the daemon, or one tick.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::Result;
use headcount_engine::{Decision, PoolReport};
use headcount_runtime::{Config, Connector, Daemon};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::config_file::ConfigFile;
use crate::{Globals, exit_code, logging, output};

const DEFAULT_PORT: u16 = 9464;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Tick once and print the decisions. Exits 1 if a pool could not be read or changed
    #[arg(long)]
    pub once: bool,
    /// Decide and report, but change no fleet and write no state
    #[arg(long)]
    dry_run: bool,
    /// Where to serve /metrics and /health, in place of the file's `listen`
    #[arg(long, value_name = "ADDRESS", env = "HEADCOUNT_LISTEN")]
    listen: Option<SocketAddr>,
}

/// A pool's part of `run --once --json`: the report, and its decision in words.
#[derive(Serialize)]
struct Tick<'a> {
    #[serde(flatten)]
    report: &'a PoolReport,
    action: Option<String>,
    reason: Option<String>,
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        logging::detach()?;
        let result = self.steer(globals).await;
        // Where the log is stuck, printing an error would be too.
        if headcount_stderr::flush() { result } else { result.or(Ok(ExitCode::FAILURE)) }
    }

    async fn steer(&self, globals: &Globals) -> Result<ExitCode> {
        let file = ConfigFile::enter(globals)?;
        let connector = globals.account.connector();
        let connector = if self.dry_run { connector.dry_run() } else { connector };
        if !self.once {
            return self.serve(connector, &file).await;
        }
        let reports = connector.engine(&self.read(&file)?).await?.tick().await;
        let mut ticks = Vec::new();
        for report in &reports {
            let decision = report.decision.as_ref();
            ticks.push(Tick { report, action: decision.map(Decision::what), reason: decision.map(Decision::why) });
        }
        output::result(globals.json, &ticks, || reports.iter().map(|report| format!("{report}\n")).collect())?;
        Ok(exit_code(!reports.iter().any(PoolReport::failed)))
    }

    fn read(&self, file: &ConfigFile) -> Result<Config> {
        let config = file.read_pools()?;
        for warning in config.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(Config { listen: self.listen.or(config.listen), ..config })
    }

    async fn serve(&self, connector: Connector, file: &ConfigFile) -> Result<ExitCode> {
        // Before anything else, so that an early signal does not kill the process in the middle of a tick.
        let mut hangup = signal(SignalKind::hangup())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut told_to_stop = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };

        let config = self.read(file)?;
        let mut daemon = Daemon::start(connector, &config).await?;
        tracing::info!("headcount {} is steering {}", env!("CARGO_PKG_VERSION"), self.describe(&config));
        if config.listen.is_none() {
            serve_by_default(&mut daemon).await;
        }
        drop(config);
        loop {
            tokio::select! {
                _ = hangup.recv() => self.reload(&mut daemon, file).await,
                () = told_to_stop() => break,
            }
        }
        tracing::info!("stopping once the ticks in progress end; fleets keep their size");
        tokio::select! {
            () = daemon.stop() => Ok(ExitCode::SUCCESS),
            () = told_to_stop() => anyhow::bail!("stopped in the middle of a tick, which the next run will mend"),
        }
    }

    async fn reload(&self, daemon: &mut Daemon, file: &ConfigFile) {
        let reloaded = async {
            let config = self.read(file).inspect_err(|_| daemon.note_failed_reload())?;
            daemon.reload(&config).await?;
            anyhow::Ok(config)
        };
        match reloaded.await {
            Ok(config) => tracing::info!("reloaded: now steering {}", self.describe(&config)),
            Err(error) => tracing::error!("not reloaded, so the old configuration stays: {error:#}"),
        }
    }

    fn describe(&self, config: &Config) -> String {
        let dry = if self.dry_run { ", as a dry run" } else { "" };
        format!("{} every {}{dry}", output::count(config.pools.len(), "pool"), config.interval)
    }
}

/// Nobody asked for this port, so another program's having it must not stop the scaling.
async fn serve_by_default(daemon: &mut Daemon) {
    for port in [DEFAULT_PORT, 0] {
        match daemon.serve((Ipv4Addr::LOCALHOST, port).into()).await {
            Ok(_) => return,
            Err(error) => tracing::warn!("{error}"),
        }
    }
}
