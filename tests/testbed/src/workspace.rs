//! Where the checkout and its built binaries are.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use crate::Run;

/// The folder that holds the workspace's `Cargo.toml`.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two folders below the root")
}

/// `cargo`, run in the workspace's root.
pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace_root());
    // Cargo describes the running package in these. Build scripts watch some of them, so passing them on would make
    // a build from here and a build from a shell each redo the other's work.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") || text == "OUT_DIR" {
            command.env_remove(name);
        }
    }
    command
}

/// Cargo's target folder, wherever the user's settings put it.
pub fn target_dir() -> Result<&'static Path> {
    static TARGET: OnceLock<PathBuf> = OnceLock::new();
    if let Some(target) = TARGET.get() {
        return Ok(target);
    }
    let metadata = cargo().args(["metadata", "--no-deps", "--offline", "--format-version=1"]).read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let target = metadata["target_directory"].as_str().context("cargo metadata names no target folder")?;
    Ok(TARGET.get_or_init(|| target.into()))
}

/// A binary of this workspace, such as `headcount` or `scaler`, built in the running executable's profile.
pub fn binary(name: &str) -> Result<PathBuf> {
    let running = std::env::current_exe()?;
    // Tests run from the build folder, which need not be the target folder, but both name the profile.
    let profile = running
        .ancestors()
        .filter_map(|folder| folder.file_name()?.to_str())
        .find(|folder| ["debug", "release"].contains(folder))
        .unwrap_or("debug");
    let path = target_dir()?.join(profile).join(name);
    let flag = if profile == "release" { " --release" } else { "" };
    ensure!(path.is_file(), "{} is not built: run `cargo build --workspace --bin {name}{flag}`", path.display());
    Ok(path)
}
