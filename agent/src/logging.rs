//! Logs, on standard error.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use headcount_stderr::Stderr;
use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub fn start() -> Result<()> {
    let wanted = EnvFilter::try_from_env("HEADCOUNT_LOG").unwrap_or_else(|_| EnvFilter::new("headcount=info"));
    // Whatever is wanted, only our own targets pass: the AWS SDK logs messages, receipts and credentials.
    let ours = Targets::new().with_target("headcount", Level::TRACE);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .with_writer(|| Stderr);
    tracing_subscriber::registry().with(ours).with(wanted).with(lines).init();
    headcount_stderr::detach(|lines| tracing::warn!("{lines} lines were dropped, as standard error was not read"))
        .context("the log's thread cannot be started")
}
