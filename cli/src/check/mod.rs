//! `headcount check`: all that will go wrong, each with its fix, and what Headcount itself costs. It changes nothing.

mod account;
mod pool;
mod report;
mod visibility;

use std::process::ExitCode;

use anyhow::Result;
use headcount_config::StateLocation;
use headcount_engine::Advice;
use headcount_runtime::Config;
use headcount_store::FileStore;
use nix::unistd::{AccessFlags, access};

pub use self::pool::check_pools;
pub use self::report::{Report, Section};
use crate::config_file::ConfigFile;
use crate::subject::Source;
use crate::{Globals, exit_code, output};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The default is every pool
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Only validate the file; call no server
    #[arg(long, conflicts_with_all = ["stack", "pools"])]
    offline: bool,
    #[command(flatten)]
    source: Source,
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let report = if self.offline {
            let file = ConfigFile::named(globals)?;
            Report::new(vec![configuration(&file.name, &file.read_pools()?)], Vec::new())
        } else {
            let subject = self.source.load(globals).await?;
            let mut of_file = configuration(&subject.name, &subject.config);
            of_file.add(unwritable_state(&subject.config.state));
            let costs = account::costs(&subject);
            let mut sections = vec![of_file];
            let subject = subject.only(&self.pools)?;
            let (pools, permissions) = tokio::join!(check_pools(&subject), account::permissions(&subject));
            sections.extend(pools?.into_iter().chain(permissions));
            Report::new(sections, costs)
        };
        output::result(globals.json, &report, || report.text())?;
        Ok(exit_code(report.errors == 0))
    }
}

fn configuration(name: &str, config: &Config) -> Section {
    let mut section = Section::new(name);
    section.passed.push(format!("valid, with {}", output::count(config.pools.len(), "pool")));
    section.add(config.warnings().iter().map(|warning| Advice::warning(warning.describe(), &warning.fix)));
    section
}

fn unwritable_state(state: &StateLocation) -> Option<Advice> {
    let StateLocation::File(path) = state else { return None };
    let path = std::path::absolute(path).ok()?;
    if FileStore::new(&path).check_room().is_err() {
        return Some(Advice::error(
            format!("the disk of the state file {} is full", path.display()),
            "make room on it",
        ));
    }
    // SQLite also writes its journal beside the file.
    let folder = access(path.parent()?, AccessFlags::W_OK);
    let error = folder.and_then(|()| if path.exists() { access(&path, AccessFlags::W_OK) } else { Ok(()) }).err()?;
    Some(Advice::error(
        format!("the state file {} cannot be written ({})", path.display(), error.desc()),
        "set state to a path in a folder that exists and that the daemon's user may write",
    ))
}
