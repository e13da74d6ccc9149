//! The `headcount` command: the daemon, and the tools for whoever operates it or a deployed stack.

mod account;
mod check;
mod config_file;
mod explain;
mod init;
mod logging;
mod output;
mod pause;
mod record;
mod run;
mod schedule;
mod simulate;
mod status;
mod subject;
mod uninstall;
mod when;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand};
use console::style;
use headcount_core::redact::{hide_passwords, holds_password};
use headcount_engine::printable;
use headcount_runtime::Config;
use tracing::Level;

use crate::account::Account;

const LOG_LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];

/// Keeps the right number of workers on a job queue
#[derive(Parser)]
#[command(name = "headcount", version, after_help = "Exit codes: 0 done, 1 failed, 2 bad usage or configuration.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Globals {
    /// The configuration [default: headcount.toml]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print results, and the daemon's logs, as JSON
    #[arg(long, global = true)]
    json: bool,
    /// How much to log
    #[arg(long, global = true, value_name = "LEVEL", env = "HEADCOUNT_LOG", default_value = "info")]
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(LOG_LEVELS).try_map(|it| it.parse::<Level>()))]
    log: Level,
    #[command(flatten)]
    account: Account,
}

impl Globals {
    fn config_path(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new("headcount.toml"))
    }
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Find a queue and a group, and write a configuration and the stack's parameters
    Init(init::Args),
    /// Say all that will go wrong, each with its fix, and what Headcount costs. Changes nothing
    Check(check::Args),
    /// Steer the pools until stopped. SIGHUP reloads the file
    Run(run::Args),
    /// Show each pool's queues and workers, and why the fleet is this size
    Status(status::Args),
    /// Show what a decision saw, asked for and did
    Explain(explain::Args),
    /// Leave a pool alone, or hold it at one size
    Pause(pause::Args),
    /// End a pause
    Resume(pause::Pools),
    /// Draw each profile's week, or say what it allows at a time
    Schedule(schedule::Args),
    /// Make a trace for `simulate` from a queue's history in CloudWatch
    Record(record::Args),
    /// Undo the protection, tags, hook and suspension that the daemon set. Stop it first
    Uninstall(uninstall::Args),
    /// Replay a trace of jobs in virtual time, to see the waits and the bill before deploying
    Simulate(Box<simulate::Args>),
    /// Print the configuration's JSON Schema, for editors
    Schema,
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Bad usage or configuration, which exits 2. Any other error exits 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn main() -> ExitCode {
    let ended = parse_arguments().and_then(|Cli { command, globals }| {
        logging::start(globals.log, globals.json, matches!(&command, Command::Run(run) if !run.once));
        dispatch(command, &globals)
    });
    ended.unwrap_or_else(|error| {
        for line in format!("{error:#}").lines() {
            output::remark(format_args!("{} {}", style("error:").for_stderr().red().bold(), printable(line)));
        }
        let is_usage = error.is::<Usage>() || error.downcast_ref().is_some_and(headcount_runtime::Error::is_in_config);
        ExitCode::from(if is_usage { 2 } else { 1 })
    })
}

/// No flag takes a password, and a flag's value is repeated in messages and may be stored.
fn parse_arguments() -> Result<Cli> {
    let holds_one = |argument: &str| {
        holds_password(argument) || argument.split_once('=').is_some_and(|(_, value)| holds_password(value))
    };
    if let Some(position) = std::env::args_os().skip(1).position(|argument| holds_one(&argument.to_string_lossy())) {
        let number = position + 1;
        bail!(Usage(format!("argument {number} holds a password or a token, which no flag takes; remove it")));
    }
    Cli::try_parse().map_err(|error| {
        // A value may also have come from a variable.
        let said = error.to_string();
        if !error.use_stderr() || !holds_password(&said) {
            error.exit();
        }
        Usage(hide_passwords(said.lines().next().unwrap_or_default().trim_start_matches("error: "))).into()
    })
}

fn dispatch(command: Command, globals: &Globals) -> Result<ExitCode> {
    match command {
        Command::Init(args) => block_on(globals, args.run(globals)),
        Command::Check(args) => block_on(globals, args.run(globals)),
        Command::Run(args) => block_on(globals, args.run(globals)),
        Command::Status(args) => block_on(globals, args.run(globals)),
        Command::Explain(args) => block_on(globals, args.run(globals)),
        Command::Pause(args) => block_on(globals, args.run(globals)),
        Command::Resume(pools) => block_on(globals, pools.resume(globals)),
        Command::Schedule(args) => args.run(globals),
        Command::Record(args) => block_on(globals, args.run(globals)),
        Command::Uninstall(args) => block_on(globals, args.run(globals)),
        Command::Simulate(args) => args.run(globals),
        Command::Schema => output::print(format_args!("{:#}\n", Config::schema())).map(|_| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "headcount", &mut script);
            output::print(String::from_utf8_lossy(&script)).map(|_| ExitCode::SUCCESS)
        }
    }
}

/// One thread serves thousands of pools, as a tick is nearly all waiting, and it keeps the memory small.
fn block_on(globals: &Globals, command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        globals.account.load().await?;
        command.await
    });
    // A name lookup that has timed out must not hold up the exit.
    runtime.shutdown_background();
    result
}
