//! `headcount status`: each pool's queues and workers as they are now, and why the fleet is this size.

mod picture;
mod snapshot;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use console::{Term, style};
use headcount_config::StateLocation;
use headcount_core::time::{Friendly, parse_duration};
use headcount_stack::each_pool;
use headcount_store::FileStore;
use jiff::Timestamp;

use self::snapshot::PoolStatus;
pub use self::snapshot::is_fresh;
use crate::subject::Source;
use crate::{Globals, exit_code, output};

/// More pools than this get one line each, unless they were named.
const IN_FULL: usize = 4;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The default is every pool
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Keep it up to date until Ctrl-C. With --json, print one line each time
    #[arg(long, short)]
    watch: bool,
    /// How often --watch looks
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, requires = "watch")]
    every: Duration,
    #[command(flatten)]
    source: Source,
}

impl Args {
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let subject = self.source.load(globals).await?.only(&self.pools)?;
        let engine = subject.engine().await?;
        let is_it_running = subject.is_it_running();
        let draw = |pools: &[PoolStatus]| {
            if pools.len() > IN_FULL && self.pools.is_empty() {
                return picture::table(pools, &is_it_running);
            }
            let pictures: Vec<String> = pools.iter().map(|pool| picture::in_full(pool, &is_it_running)).collect();
            pictures.join("\n")
        };
        let every = self.every.max(Duration::from_millis(500));
        loop {
            let mut pools = each_pool(&engine, async |connected| PoolStatus::take(&engine, connected).await).await;
            // A daemon whose disk is full cannot even record that.
            if let StateLocation::File(path) = &subject.config.state
                && let Err(full) = FileStore::new(path).check_room()
            {
                for pool in &mut pools {
                    pool.errors.push(full.to_string());
                    pool.new_errors.push(full.to_string());
                }
            }
            if !self.watch {
                output::result(globals.json, &pools, || draw(&pools))?;
                return Ok(exit_code(pools.iter().all(|pool| pool.errors.is_empty())));
            }
            let title = format!("{}, {}, every {}", subject.name, output::utc(Timestamp::now()), Friendly(every));
            let frame = if globals.json { serde_json::to_string(&pools)? + "\n" } else { frame(&title, &draw(&pools)) };
            if !output::print(frame)? {
                return Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(every).await;
        }
    }
}

/// On a terminal each frame is drawn over the last, and cut to fit, so that the top stays in view.
fn frame(title: &str, body: &str) -> String {
    let text = format!("{}\n\n{body}", style(title).dim());
    let Some((rows, columns)) = Term::stdout().size_checked() else { return text + "\n" };
    let room = usize::from(rows).saturating_sub(2);
    let lines = text.lines().count();
    let fit = |line| format!("{}\x1b[K\n", console::truncate_str(line, usize::from(columns).saturating_sub(1), "…"));
    let more = if lines > room {
        format!("… {} more lines; name the pools to watch\x1b[K\n", lines - room)
    } else {
        String::new()
    };
    format!("\x1b[H{}{more}\x1b[J", text.lines().take(room).map(fit).collect::<String>())
}
