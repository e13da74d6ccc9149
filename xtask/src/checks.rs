//! `cargo xtask test`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use headcount_testbed::{NOWHERE, Run, SafeEnv, Tool, cargo, target_dir, workspace_root};

use crate::{build, quick, run_all};

#[derive(clap::Args)]
pub struct Args {
    /// The checks to run [default: all but quick]
    checks: Vec<Check>,
}

/// In the order in which they run.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    Format,
    Templates,
    Python,
    Licences,
    /// No crate lists a dependency that it does not use.
    Dependencies,
    Clippy,
    Tests,
    /// The part of `tests` that needs no server and no AWS SDK
    Quick,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut checks = self.checks;
        if checks.is_empty() {
            checks.extend(Check::value_variants().iter().filter(|&&check| check != Check::Quick));
        }
        run_all(&checks, |check| format!("{check:?}").to_lowercase(), |check| check.run())?;
        eprintln!("\nEvery check passed.");
        Ok(())
    }
}

impl Check {
    fn run(self) -> Result<()> {
        match self {
            Self::Format => cargo().args(["fmt", "--all", "--check"]).run(),
            Self::Templates => templates(),
            Self::Python => python(),
            Self::Licences => {
                let mut deny = Tool::CargoDeny.install()?.command("cargo-deny");
                deny.current_dir(workspace_root()).args(["--workspace", "--locked", "check", "licenses"]).run()
            }
            Self::Dependencies => {
                Tool::CargoMachete.install()?.command("cargo-machete").current_dir(workspace_root()).run()
            }
            Self::Clippy => {
                cargo().args(["clippy", "--workspace", "--locked", "--all-targets", "--", "-D", "warnings"]).run()
            }
            Self::Tests => tests(),
            Self::Quick => quick::run(),
        }
    }
}

fn templates() -> Result<()> {
    let mut templates = Vec::new();
    for file in source_files(workspace_root(), &["yaml", "yml"])? {
        if std::fs::read_to_string(&file)?.lines().any(|line| line.starts_with("Resources:")) {
            templates.push(file);
        }
    }
    ensure!(!templates.is_empty(), "found no CloudFormation template");
    Tool::Sam.install()?.command("cfn-lint").args(templates).run()
}

fn python() -> Result<()> {
    let (tool, files) = (Tool::PythonLint.install()?, source_files(workspace_root(), &["py"])?);
    for arguments in [&["check"][..], &["format", "--check"]] {
        tool.command("ruff").current_dir(workspace_root()).args(arguments).args(&files).run()?;
    }
    // Each is a script on its own, whose libraries are in the environment of the tool that runs it.
    let options = ["--check-untyped-defs", "--disallow-incomplete-defs", "--ignore-missing-imports", "--cache-dir"];
    let cache = target_dir()?.join("mypy");
    files.iter().try_for_each(|file| tool.command("mypy").args(options).arg(&cache).arg(file).run())
}

/// Unit, integration and doc tests.
fn tests() -> Result<()> {
    // Here, so that no test's time limit is spent on a download.
    Tool::ALL.into_iter().try_for_each(|tool| tool.install().map(drop))?;
    // The end-to-end tests run other packages' binaries, which `cargo test` does not build for them.
    build().arg("--all-targets").run()?;
    cargo().safe_env(NOWHERE).args(["test", "--workspace", "--locked", "--no-fail-fast"]).run()
}

fn source_files(folder: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type()?.is_dir() {
            if name != "target" && !name.to_string_lossy().starts_with('.') {
                files.extend(source_files(&path, extensions)?);
            }
        } else if extensions.iter().any(|extension| path.extension() == Some(extension.as_ref())) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
