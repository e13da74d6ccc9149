//! `cargo xtask bench`. Every binary in the workspace that is named `bench-NAME` is a benchmark.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use headcount_testbed::{NOWHERE, Run, SafeEnv, target_dir};

use crate::{build, packages, run_all};

const PREFIX: &str = "bench-";

#[derive(clap::Args)]
pub struct Args {
    /// A folder of traces for the simulator's benchmarks [default: generated workloads]
    traces_dir: Option<PathBuf>,
    /// Run this benchmark alone. May be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
}

struct Benchmark {
    name: String,
    /// It needs no other binary, and takes the folder of traces.
    in_simulator: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some(folder) = &self.traces_dir {
            ensure!(folder.is_dir(), "{} is not a folder; name one that holds traces, or none", folder.display());
        }
        let mut benchmarks = find()?;
        let names: Vec<&str> = benchmarks.iter().map(|benchmark| benchmark.name.as_str()).collect();
        for name in &self.only {
            ensure!(names.contains(&name.as_str()), "there is no benchmark {name:?}; choose from {}", names.join(", "));
        }
        benchmarks.retain(|benchmark| self.only.is_empty() || self.only.contains(&benchmark.name));

        let mut build = build();
        if benchmarks.iter().all(|benchmark| benchmark.in_simulator) {
            build.args(benchmarks.iter().map(|benchmark| format!("--bin={PREFIX}{}", benchmark.name)));
        } else {
            build.arg("--bins");
        }
        build.arg("--release").run()?;
        run_all(
            &benchmarks,
            |benchmark| benchmark.name.clone(),
            |Benchmark { name, in_simulator }| {
                let mut command = Command::new(target_dir()?.join(format!("release/{PREFIX}{name}")));
                command.safe_env(NOWHERE).args(self.traces_dir.iter().filter(|_| *in_simulator)).run()
            },
        )
    }
}

fn find() -> Result<Vec<Benchmark>> {
    let mut benchmarks = Vec::new();
    for package in packages(&["--no-deps"])? {
        let binaries = package["targets"].as_array().into_iter().flatten().filter(|target| target["kind"][0] == "bin");
        let names = binaries.filter_map(|target| target["name"].as_str()?.strip_prefix(PREFIX));
        let in_simulator = package["name"] == "headcount-simulator";
        benchmarks.extend(names.map(|name| Benchmark { name: name.to_owned(), in_simulator }));
    }
    benchmarks.sort_by_key(|benchmark| !benchmark.in_simulator);
    Ok(benchmarks)
}
