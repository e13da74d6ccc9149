//! Installs the tools pinned in `infra/tools.toml`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{NOWHERE, Run, SafeEnv, target_dir};

const PINS: &str = include_str!("../../../infra/tools.toml");

/// An entry of `infra/tools.toml`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Moto,
    Ministack,
    /// `sam`, `cfn-lint`, `cargo-lambda` and the Zig linker that it uses.
    Sam,
    /// `ruff` and `mypy`.
    PythonLint,
    /// A `python` and a `celery` that have Celery's SQS transport and pika.
    PythonWorkers,
    /// A `python` whose boto3 speaks SQS's query protocol.
    OldBoto,
    /// The JavaScript SDK's SQS client. It has no program.
    JavaScriptSqs,
    /// A `python` that has pika, RQ and Celery's Redis transport.
    PythonQueues,
    /// `sidekiq`, and a `ruby` that has its library.
    Sidekiq,
    RabbitMq,
    OldRabbitMq,
    Redis,
    OldRedis,
    Valkey,
    Postgres,
    Kubernetes,
    Azurite,
    CargoDeny,
    CargoMachete,
}

impl Tool {
    pub const ALL: [Self; 19] = [
        Self::Moto,
        Self::Ministack,
        Self::Sam,
        Self::PythonLint,
        Self::PythonWorkers,
        Self::OldBoto,
        Self::JavaScriptSqs,
        Self::PythonQueues,
        Self::Sidekiq,
        Self::RabbitMq,
        Self::OldRabbitMq,
        Self::Redis,
        Self::OldRedis,
        Self::Valkey,
        Self::Postgres,
        Self::Kubernetes,
        Self::Azurite,
        Self::CargoDeny,
        Self::CargoMachete,
    ];

    /// Installs it under `target/tools` (or `$HEADCOUNT_TOOLS`), unless that is done. Safe to call from many processes.
    pub fn install(self) -> Result<Installed> {
        install(match self {
            Self::Moto => "moto",
            Self::Ministack => "ministack",
            Self::Sam => "sam",
            Self::PythonLint => "python-lint",
            Self::PythonWorkers => "python-workers",
            Self::OldBoto => "old-boto",
            Self::JavaScriptSqs => "javascript-sqs",
            Self::PythonQueues => "python-queues",
            Self::Sidekiq => "sidekiq",
            Self::RabbitMq => "rabbitmq",
            Self::OldRabbitMq => "old-rabbitmq",
            Self::Redis => "redis",
            Self::OldRedis => "old-redis",
            Self::Valkey => "valkey",
            Self::Postgres => "postgres",
            Self::Kubernetes => "kubernetes",
            Self::Azurite => "azurite",
            Self::CargoDeny => "cargo-deny",
            Self::CargoMachete => "cargo-machete",
        })
    }
}

/// A tool that is ready to run.
#[derive(Debug, Clone)]
pub struct Installed {
    bin: PathBuf,
}

impl Installed {
    /// The path of one of its programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    /// `NODE_PATH`, for a package from npm.
    pub fn node_path(&self) -> &Path {
        self.bin.parent().unwrap_or(&self.bin)
    }

    /// `PATH`, with its programs first.
    pub fn search_path(&self) -> String {
        format!("{}:{}", self.bin.display(), std::env::var("PATH").unwrap_or_default())
    }

    /// One of its programs, with the others on `PATH`, in the safe environment with AWS [`NOWHERE`].
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.program(name));
        command.safe_env(NOWHERE).env("PATH", self.search_path());
        command
    }
}

/// Packages, by the installer that fetches them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Packages {
    Pip(Vec<String>),
    Python(Vec<String>),
    Conda(Vec<String>),
    Rattler(Vec<String>),
    Npm(Vec<String>),
    /// Debian packages of Ruby and its gems.
    Ruby(Vec<String>),
}

fn install(name: &str) -> Result<Installed> {
    let packages = toml::from_str::<BTreeMap<String, Packages>>(PINS)?
        .remove(name)
        .with_context(|| format!("infra/tools.toml has no [{name}]"))?;
    let tools = match std::env::var_os("HEADCOUNT_TOOLS") {
        Some(folder) => std::path::absolute(folder)?,
        None => target_dir()?.join("tools"),
    };
    fs::create_dir_all(&tools).with_context(|| format!("cannot create {}", tools.display()))?;
    let lock = File::create(tools.join(format!("{name}.lock")))?;
    lock.lock()?;

    // The receipt is written last, so an interrupted install is redone. It names the folder because these installs
    // stop working when they are moved.
    let prefix = tools.join(name);
    let pins = serde_json::to_string(&packages)?;
    let (receipt, wanted) = (prefix.join("receipt"), format!("{pins} in {}", prefix.display()));
    if fs::read_to_string(&receipt).ok().as_ref() != Some(&wanted) {
        // Unlike eprintln, this is not captured by the test harness.
        writeln!(std::io::stderr(), "Installing {name}: {wanted}")?;
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        packages.fetch(&prefix, &tools.join("cache")).with_context(|| format!("cannot install {name}"))?;
        fs::write(receipt, wanted)?;
    }
    let bin = if matches!(packages, Packages::Npm(_)) { "node_modules/.bin" } else { "bin" };
    Ok(Installed { bin: prefix.join(bin) })
}

impl Packages {
    fn fetch(&self, prefix: &Path, cache: &Path) -> Result<()> {
        let python = prefix.join("bin/python");
        match self {
            Self::Pip(packages) => {
                create_venv(prefix, &[])?;
                installer(python).args(["-m", "pip", "install", "--disable-pip-version-check"]).args(packages).run()
            }
            Self::Python(packages) => {
                create_venv(prefix, &["--without-pip"])?;
                installer(install("uv")?.program("uv"))
                    .env("UV_CACHE_DIR", cache.join("uv"))
                    .args(["pip", "install", "--quiet", "--python"])
                    .arg(python)
                    .args(packages)
                    .run()
            }
            Self::Conda(packages) => installer(micromamba()?)
                .env("MAMBA_ROOT_PREFIX", cache.join("mamba"))
                .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
                .arg(prefix)
                .args(packages)
                .run(),
            Self::Rattler(packages) => installer(install("rattler")?.program("python"))
                .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/conda_install.py"))
                .args([prefix, &cache.join("rattler")])
                .args(packages)
                .run(),
            Self::Npm(packages) => installer("npm")
                .args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error", "--prefix"])
                .arg(prefix)
                .args(packages)
                .run()
                .context("this needs Node.js and npm on PATH"),
            Self::Ruby(packages) => {
                unpack_debian(packages, prefix).context("this needs Debian 12's apt-get and dpkg")?;
                fs::create_dir(prefix.join("bin"))?;
                fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/ruby.sh"), prefix.join("bin/ruby"))?;
                Ok(symlink("ruby", prefix.join("bin/sidekiq"))?)
            }
        }
    }
}

/// With package lists of its own, so that it needs no root and changes nothing outside `prefix`.
fn unpack_debian(packages: &[String], prefix: &Path) -> Result<()> {
    let downloads = prefix.join("downloads");
    fs::create_dir_all(downloads.join("lists/partial"))?;
    let apt = || {
        let mut apt = installer("apt-get");
        apt.current_dir(&downloads).arg("-qq");
        apt.arg(format!("-oDir::State::Lists={}/lists", downloads.display()));
        apt.arg(format!("-oDir::Cache={}", downloads.display()));
        apt
    };
    apt().arg("update").run()?;
    apt().arg("download").args(packages).run()?;
    for entry in fs::read_dir(&downloads)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            installer("dpkg").arg("-x").arg(path).arg(prefix).run()?;
        }
    }
    Ok(fs::remove_dir_all(downloads)?)
}

fn create_venv(prefix: &Path, flags: &[&str]) -> Result<()> {
    let created = installer("python3").args(["-m", "venv"]).args(flags).arg(prefix).run();
    created.context("this needs python3 with its venv module (python3-venv on Debian and Ubuntu)")
}

fn micromamba() -> Result<PathBuf> {
    if Command::new("micromamba").arg("--version").read().is_ok() {
        return Ok("micromamba".into());
    }
    let fetched = install("micromamba").context("micromamba is not on PATH and could not be fetched: install it")?;
    Ok(fetched.program("micromamba"))
}

/// Standard output is the caller's own, so progress goes to standard error.
fn installer(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.stdin(Stdio::null()).stdout(std::io::stderr());
    command
}
