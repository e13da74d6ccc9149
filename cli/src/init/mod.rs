//! `headcount init`: a checked configuration and the stack's parameters, from a few questions or from flags.

mod files;
mod questions;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use headcount_runtime::{Config, MemoryStore};
use serde::Serialize;

use self::questions::{Answers, Asker};
use crate::check::{Section, check_pools};
use crate::output::{self, commands, field};
use crate::subject::Subject;
use crate::{Globals, Usage};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    given: questions::Given,
    /// Ask nothing; take the default for whatever no flag gives, but --workers has none. So does a run without a terminal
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
    deploy: String,
    checked: &'a [Section],
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let config_path = globals.config_path();
        let sam_path = self.sam_config.unwrap_or_else(|| config_path.with_file_name("samconfig.toml"));
        ensure!(sam_path != config_path, Usage("--config and --sam-config name one file; give each its own".into()));
        if let Some(taken) = [config_path, &sam_path].into_iter().find(|path| path.exists() && !self.force) {
            bail!(Usage(format!("{} exists; move it, name another file, or give --force", taken.display())));
        }
        let interactive = !self.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        if !interactive {
            self.given.require_workers()?;
        }
        // The stack's table does not exist yet.
        let connector = globals.account.connector().with_store(Arc::new(MemoryStore::default()));
        let aws = connector.aws().await;
        let answers = Asker { aws, interactive }.ask(self.given).await?;

        let text = files::configuration(&answers);
        let config = Config::parse(&text).map_err(|error| Usage(error.to_string()))?;
        let region = aws.config().region().map(ToString::to_string);
        let checked = check_pools(&Subject { config, stack: None, name: String::new(), connector }).await?;
        let target = [("region", region.as_deref()), ("profile", globals.account.profile.as_deref())];
        let target: Vec<_> = target.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        for (path, text) in [(config_path, text), (&sam_path, files::sam_config(&answers, &target))] {
            std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let deploy = files::deploy_command(&answers, &target);
        let written =
            Written { config: config_path, sam_config: &sam_path, stack: &answers.stack, deploy, checked: &checked };
        output::result(globals.json, &written, || written.text(&answers, globals)).map(|()| ExitCode::SUCCESS)
    }
}

impl Written<'_> {
    fn text(&self, Answers { pool, stack, workers, .. }: &Answers, globals: &Globals) -> String {
        let config = self.config.display();
        let sam_config = self.sam_config.display();
        let checked: String = self.checked.iter().map(Section::text).collect();
        let account = globals.account.flags();
        let file = format!("--config {}", shell_words::quote(&config.to_string()));
        // With agents there is nothing to try until the stack has made their table.
        let dry_run = (workers != "agent").then(|| format!("headcount run --once --dry-run {file}{account}"));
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
            commands(
                "Replay",
                [
                    format!("headcount record --out trace.csv {file}{account}"),
                    format!("headcount simulate trace.csv --compare {file}"),
                ],
            ),
            commands("Try", dry_run),
            field("Deploy", ["in the folder of Headcount's template.yaml; a release archive needs no build:"]),
            commands("", ["sam build", self.deploy.as_str()]),
            commands("Watch", [format!("headcount status --stack {stack}{account}")]),
            field("Workers", workers),
        ]
        .concat()
    }
}
