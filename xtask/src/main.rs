//! The project's tasks: `cargo xtask demo`, `test`, `bench` and `dist`.
//!
//! Builds select the whole workspace, so that every task sees the same features and the AWS SDK is compiled once.
//! The exception is `test quick`, which compiles none of it.

mod bench;
mod checks;
mod dist;
mod notices;
mod quick;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use headcount_testbed::{NOWHERE, Run, SafeEnv, Tool, cargo, target_dir};

/// Headcount's tasks. Each installs what it needs under target/tools
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Watch the Lambda functions steer a fleet on a local emulator
    Demo {
        /// Passed on to the demo
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run every check: formats, lints, licences and tests
    Test(checks::Args),
    /// Measure the figures in the docs
    Bench(bench::Args),
    /// Build the release archive
    Dist(dist::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo { arguments } => demo(&arguments),
        Task::Test(args) => args.run(),
        Task::Bench(args) => args.run(),
        Task::Dist(args) => args.run(),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn demo(arguments: &[String]) -> Result<()> {
    // Before the long build, so that a missing Python shows at once.
    Tool::Moto.install()?;
    heading("Building. The first time, the AWS SDK takes some minutes");
    build().arg("--bins").run()?;
    let error = Command::new(target_dir()?.join("debug/demo")).safe_env(NOWHERE).args(arguments).exec();
    Err(error).context("cannot start the demo")
}

fn build() -> Command {
    let mut command = cargo();
    command.args(["build", "--workspace", "--locked"]);
    command
}

fn heading(text: &str) {
    eprintln!("\n==> {text}");
}

/// Runs every step even if one fails, and then names those that did.
fn run_all<T>(steps: &[T], name: impl Fn(&T) -> String, run: impl Fn(&T) -> Result<()>) -> Result<()> {
    let mut failed = Vec::new();
    for step in steps {
        heading(&name(step));
        if let Err(error) = run(step) {
            eprintln!("error: {error:#}");
            failed.push(name(step));
        }
    }
    anyhow::ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

/// The packages that `cargo metadata` lists, given these arguments.
fn packages(arguments: &[&str]) -> Result<Vec<serde_json::Value>> {
    let text = cargo().args(["metadata", "--format-version=1", "--locked"]).args(arguments).read()?;
    Ok(serde_json::from_value(serde_json::from_str::<serde_json::Value>(&text)?["packages"].take())?)
}
