//! `headcount-agent`: reads the command line, and wires the library to the real world.

mod cli;
mod wiring;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::cli::{Cli, Command};
use crate::wiring::BadUsage;

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let filter = EnvFilter::try_from_env("HEADCOUNT_LOG").unwrap_or_else(|_| EnvFilter::new("headcount=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    let result = match command {
        Command::Run(run) => wiring::run(run),
        Command::Guard(guard) => wiring::guard(guard),
        Command::Ask(ask) => wiring::ask(&ask),
        Command::Reap => headcount_agent::system::reap(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::from(if error.is::<BadUsage>() { 2 } else { 1 })
}
