//! The files that a replay writes.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use headcount_simulator::Decision;
use serde_json::json;

use crate::Usage;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Files to write")]
pub struct Files {
    /// One page with plots of the queue, the workers, the waits and the cost
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// arrival_s,start_s,end_s,instance for each job, in the trace's order
    #[arg(long, value_name = "FILE.csv")]
    pub jobs_out: Option<PathBuf>,
    /// instance,launched_s,gone_s for each launch
    #[arg(long, value_name = "FILE.csv")]
    pub instances_out: Option<PathBuf>,
    /// One line of JSON for each decision that changed the fleet's size, with its reasons
    #[arg(long, value_name = "FILE.jsonl")]
    pub decisions_out: Option<PathBuf>,
}

impl Files {
    /// Before the replay, so that a slip costs neither the wait nor the trace.
    pub fn check<'a>(&self, inputs: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let mut taken: Vec<PathBuf> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
        for path in [&self.report, &self.jobs_out, &self.instances_out, &self.decisions_out].into_iter().flatten() {
            let refuse = |why: &str| Usage(format!("cannot write {}: {why}", path.display()));
            let real = resolve(path).ok_or_else(|| refuse("its folder does not exist; create it"))?;
            ensure!(!real.is_dir(), refuse("it is a folder; name a file"));
            ensure!(!taken.contains(&real), refuse("the command already uses that file; name another"));
            taken.extend((real.is_file() || !real.exists()).then_some(real));
        }
        Ok(())
    }
}

/// The real path of a file that may not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
}

pub fn write(path: &Option<PathBuf>, fill: impl FnOnce(File) -> io::Result<()>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    File::create(path).and_then(fill).with_context(|| format!("cannot write {}", path.display()))
}

pub fn decision_line(Decision { at_s, plan, .. }: Decision) -> Option<String> {
    let changes = plan.actions().filter(|action| action.shrinks() || action.worker().is_none());
    let actions: Vec<String> = changes.map(ToString::to_string).collect();
    (!actions.is_empty()).then(|| {
        let seen = &plan.summary;
        let reasons = plan.reasons.iter().map(ToString::to_string).collect::<Vec<_>>();
        let line = json!({
            "at_s": at_s, "waiting": seen.waiting, "running": seen.running, "workers": seen.workers,
            "actions": actions, "reasons": reasons,
        });
        format!("{line}\n")
    })
}
