//! `headcount uninstall`: hands a daemon's fleets back as they were found.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use headcount_core::{Failure, FailureKind};
use headcount_engine::{Connected, Engine, Outcome, printable};
use headcount_stack::each_pool;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::subject::Subject;
use crate::{Globals, exit_code, output};

/// Long enough for the lease of a daemon that was killed to run out.
const PATIENCE: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The default is every pool
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
}

#[derive(Serialize)]
struct Answer {
    pool: String,
    undone: Vec<Outcome>,
    error: Option<Failure>,
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let engine = Subject::of_file(globals)?.only(&self.pools)?.engine().await?;
        let answers = each_pool(&engine, async |connected| {
            let pool = connected.pool.name.clone();
            match hand_back(&engine, connected).await {
                Ok(undone) => Answer { pool, undone, error: None },
                Err(failure) => Answer { pool, undone: Vec::new(), error: Some(failure) },
            }
        })
        .await;
        let line = |Answer { pool, undone, error }: &Answer| {
            let undone: Vec<String> = undone.iter().map(Outcome::to_string).collect();
            let said = match error {
                Some(failure) => format!("not handed back, so run this again: {failure}"),
                None if undone.is_empty() => "the daemon has nothing to undo".to_owned(),
                None => format!("handed back: {}", undone.join("; ")),
            };
            format!("{pool}: {}\n", printable(&said))
        };
        output::result(globals.json, &answers, || answers.iter().map(line).collect())?;
        output::remark("note: fleets keep their size, and a daemon that still runs these pools will take them again");
        Ok(exit_code(answers.iter().all(|answer| answer.error.is_none())))
    }
}

/// Waits a minute for a lease, and for as long as it takes for a job.
async fn hand_back(engine: &Engine, connected: &Connected) -> Result<Vec<Outcome>, Failure> {
    let mut give_up = Instant::now() + PATIENCE;
    let mut waiting_for = None;
    loop {
        match engine.leave(connected).await {
            Err(held) if held.kind == FailureKind::NotYet => {
                if waiting_for.as_ref() != Some(&held) {
                    let pool = &connected.pool.name;
                    let what = printable(&held.message);
                    output::remark(format!(
                        "{pool}: waiting, as {what}. Leave this running: without it the hook lets go within 30 minutes"
                    ));
                }
                waiting_for = Some(held);
                sleep(BETWEEN_LOOKS).await;
                give_up = Instant::now() + PATIENCE;
            }
            // One bad call must not end a wait of hours.
            Err(failure)
                if (failure.kind == FailureKind::Throttled || waiting_for.is_some()) && Instant::now() < give_up =>
            {
                sleep(Duration::from_secs(1)).await;
            }
            ended => return ended,
        }
    }
}
