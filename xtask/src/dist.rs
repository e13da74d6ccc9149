//! `cargo xtask dist`: an archive that installs and deploys Headcount with no Rust toolchain.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use headcount_testbed::{Run, Tool, target_dir, workspace_root};

use crate::{build, heading, notices};

const FUNCTIONS: [&str; 2] = ["publisher", "scaler"];
const COPIED: [&str; 6] = ["README.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE", "docs", "infra"];
const COMPLETIONS: [(&str, &str); 3] = [("bash", "headcount.bash"), ("zsh", "_headcount"), ("fish", "headcount.fish")];

#[derive(clap::Args)]
pub struct Args {
    /// Build the functions for arm64 instead of x86_64. Needs Rust's aarch64-unknown-linux-gnu target
    #[arg(long)]
    arm64: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let name = format!("headcount-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
        let dist = target_dir()?.join("dist");
        let folder = dist.join(&name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        ["bin", "functions", "completions"].iter().try_for_each(|part| fs::create_dir_all(folder.join(part)))?;

        Command::new("cp").current_dir(workspace_root()).arg("-R").args(COPIED).arg(&folder).run()?;
        let template = fs::read_to_string(workspace_root().join("template.yaml"))?;
        fs::write(folder.join("template.yaml"), prebuilt(&template, if self.arm64 { "arm64" } else { "x86_64" })?)?;
        Tool::Sam.install()?.command("cfn-lint").arg(folder.join("template.yaml")).run()?;
        fs::write(folder.join("THIRD-PARTY-LICENSES"), notices::third_party()?)?;
        add_programs(&folder)?;
        self.add_functions(&folder)?;

        let archive = dist.join(format!("{name}.tar.gz"));
        Command::new("tar").arg("-czf").arg(&archive).arg("-C").arg(&dist).arg(name).run()?;
        println!("{}", archive.display());
        Ok(())
    }

    /// Built as `sam build` does, each with only its own features.
    fn add_functions(&self, folder: &Path) -> Result<()> {
        for function in FUNCTIONS {
            heading(&format!("Building the {function}"));
            let mut build = Tool::Sam.install()?.command("cargo-lambda");
            build.current_dir(workspace_root().join("functions").join(function));
            build.args(["lambda", "build", "--release", "--locked", "--output-format=zip"]);
            build.arg(if self.arm64 { "--arm64" } else { "--x86-64" }).run()?;
            let zip = target_dir()?.join("lambda").join(function).join("bootstrap.zip");
            fs::copy(zip, folder.join(format!("functions/{function}.zip")))?;
        }
        Ok(())
    }
}

fn add_programs(folder: &Path) -> Result<()> {
    heading("Building the command and the agent");
    let programs = ["headcount", "headcount-agent"];
    build().arg("--release").args(programs.map(|program| format!("--bin={program}"))).run()?;
    for program in programs {
        fs::copy(target_dir()?.join("release").join(program), folder.join("bin").join(program))?;
    }
    let headcount = || Command::new(folder.join("bin/headcount"));
    for (shell, file) in COMPLETIONS {
        fs::write(folder.join("completions").join(file), headcount().args(["completions", shell]).read()?)?;
    }
    Ok(fs::write(folder.join("headcount.schema.json"), headcount().arg("schema").read()?)?)
}

/// The template with zips in place of source folders, and only the architecture that they were built for.
fn prebuilt(template: &str, architecture: &str) -> Result<String> {
    let mut lines: Vec<String> = Vec::new();
    let mut in_architecture = false;
    for line in template.lines().filter(|line| !line.contains("BuildMethod: rust-cargolambda")) {
        let (key, value) = line.split_once(':').unwrap_or((line, ""));
        in_architecture = key == "  Architecture" || (in_architecture && key.starts_with("    "));
        lines.push(match key.trim() {
            "CodeUri" => {
                let function = FUNCTIONS.iter().find(|function| value.trim() == format!("functions/{function}"));
                format!("{key}: functions/{}.zip", function.with_context(|| format!("no zip is built for{value}"))?)
            }
            "Description" if in_architecture => format!("{key}: The processor that the zips were built for."),
            "Default" if in_architecture => format!("{key}: {architecture}"),
            "AllowedValues" if in_architecture => format!("{key}: [{architecture}]"),
            _ => line.to_owned(),
        });
    }
    let template = lines.join("\n") + "\n";
    ensure!(template.contains(&format!("AllowedValues: [{architecture}]")), "the template has no Architecture");
    Ok(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_template_needs_no_build_and_offers_one_architecture() {
        let template = prebuilt(include_str!("../../template.yaml"), "arm64").unwrap();
        let sources: Vec<&str> = template.lines().filter(|line| line.contains("CodeUri")).collect();
        assert!(sources.len() >= FUNCTIONS.len() && sources.iter().all(|line| line.ends_with(".zip")));
        assert!(!template.contains("BuildMethod") && !template.contains("x86_64"));
        assert!(template.contains("Default: arm64"));
    }
}
