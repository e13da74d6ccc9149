//! `headcount init`: a checked configuration and the stack's parameters, from a few questions or from flags.

mod files;
mod questions;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use headcount_aws::Aws;
use headcount_core::config::Config;
use headcount_runtime::{Connector, MemoryStore};
use serde::Serialize;

use self::questions::{Answers, Asker};
use crate::check::{Section, check_pools};
use crate::output::{self, field};
use crate::subject::Subject;
use crate::{Globals, Usage};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    given: questions::Given,
    /// Ask nothing; take the default for whatever no flag gives. So does a run without a terminal
    #[arg(long, short)]
    yes: bool,
    /// Where to write the stack's parameters. The default is samconfig.toml beside the configuration
    #[arg(long, value_name = "FILE")]
    sam_config: Option<PathBuf>,
    /// Overwrite files that exist
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
struct Written<'a> {
    config: &'a Path,
    sam_config: &'a Path,
    stack: &'a str,
    checked: &'a [Section],
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let config_path = globals.config_path();
        let sam_path = self.sam_config.unwrap_or_else(|| config_path.with_file_name("samconfig.toml"));
        ensure!(sam_path != config_path, Usage("--config and --sam-config name one file; give each its own".into()));
        if let Some(taken) = [config_path, &sam_path].into_iter().find(|path| path.exists() && !self.force) {
            return Err(
                Usage(format!("{} exists; move it, name another file, or give --force", taken.display())).into()
            );
        }
        let interactive = !self.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let aws = Aws::load().await;
        let answers = Asker { aws: &aws, interactive }.ask(self.given).await?;

        let text = files::configuration(&answers);
        let config = Config::parse(&text).map_err(|error| Usage(error.to_string()))?;
        let region = aws.config().region().map(ToString::to_string);
        // The stack's table does not exist yet.
        let connector = Connector::new().with_aws(aws).with_store(Arc::new(MemoryStore::default()));
        let checked = check_pools(&Subject { config, stack: None, name: String::new(), connector }).await?;
        for (path, text) in [(config_path, text), (&sam_path, files::sam_config(&answers, region.as_deref()))] {
            std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let written = Written { config: config_path, sam_config: &sam_path, stack: &answers.stack, checked: &checked };
        output::result(globals.json, &written, || written.text(&answers)).map(|()| ExitCode::SUCCESS)
    }
}

impl Written<'_> {
    fn text(&self, Answers { pool, stack, workers, .. }: &Answers) -> String {
        let (config, sam_config) = (self.config.display(), self.sam_config.display());
        let checked: String = self.checked.iter().map(Section::text).collect();
        // With agents there is nothing to try until the stack has made their table.
        let dry_run = (workers != "agent").then_some("headcount run --once --dry-run");
        let workers = match workers.as_str() {
            "agent" => {
                Some(format!("run headcount-agent on each, with pool {pool} and the stack's table, {stack}-state"))
            }
            "unknown" => {
                Some("they go only while the queue is quiet; with headcount-agent, idle ones can go at any time".into())
            }
            _ => None,
        };
        [
            format!("\n{checked}\nWrote {config} and {sam_config}. Next:\n"),
            field("Replay", ["headcount record --out trace.csv && headcount simulate trace.csv --compare"]),
            field("Try", dry_run),
            field("Deploy", [format!("sam build && sam deploy, with {sam_config} beside Headcount's template.yaml")]),
            field("Watch", [format!("headcount status --stack {stack}")]),
            field("Workers", workers),
        ]
        .concat()
    }
}
