//! `headcount-agent`: reads the command line, and wires the agent's loop to the real world.

mod cli;
mod logging;
mod proxy;
mod secrecy;
mod signals;
mod system;
mod valves;
mod wiring;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use headcount_stderr::Stderr;

use crate::cli::{Cli, Command};
use crate::wiring::BadUsage;

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| secrecy::without_secrets(error).exit());
    let result = match cli.command {
        Command::Run(run) => logging::start().and_then(|()| wiring::run(run)),
        Command::Guard(guard) => logging::start().and_then(|()| wiring::guard(guard)),
        Command::Ask(ask) => wiring::ask(&ask),
        Command::Reap => system::reap(),
    };
    if let Err(error) = &result {
        let _ = Stderr.write_all(format!("error: {error:#}\n").as_bytes());
    }
    headcount_stderr::flush();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<BadUsage>() => ExitCode::from(2),
        Err(_) => ExitCode::FAILURE,
    }
}
