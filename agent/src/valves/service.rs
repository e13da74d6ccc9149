//! A worker that a service manager runs, steered by a start command and a stop command.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use headcount_agent_loop::guard::Valve;

use crate::system::{Child, Orphan, Program, Reaper};

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Service {
    start: String,
    stop: String,
    reaper: Reaper,
    /// `None` at first, and until a command has succeeded.
    running: Option<bool>,
    change: Option<Change>,
    failed_at: Option<Instant>,
}

/// A start or a stop command in progress.
struct Change {
    child: Child,
    starts: bool,
}

impl Service {
    /// Both are shell commands that are safe to repeat. `stop` returns only once the service has stopped.
    pub fn new(start: String, stop: String, reaper: Reaper) -> Self {
        Self { start, stop, reaper, running: None, change: None, failed_at: None }
    }

    /// Returns whether the service is as wanted.
    fn reconcile(&mut self, wanted: bool) -> Result<bool> {
        if let Some(Change { child, starts }) = &self.change {
            let Some(status) = child.status() else { return Ok(false) };
            self.reaper.forget(child.session());
            if status.success() {
                self.running = Some(*starts);
            } else {
                let option = if *starts { "--start" } else { "--stop" };
                tracing::error!("the {option} command failed ({status}); trying again");
                self.failed_at = Some(Instant::now());
            }
            self.change = None;
        }
        if self.running != Some(wanted) && self.failed_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER) {
            let script = if wanted { &self.start } else { &self.stop };
            tracing::info!("{} the service", if wanted { "starting" } else { "stopping" });
            let child = Child::spawn(&Program::shell(script), File::open("/dev/null")?, Vec::new());
            let child = child.context("/bin/sh cannot be started")?;
            // A start that outlived this guard must not land after the next guard's stop.
            self.reaper.watch(child.session(), Orphan::AwaitLeader);
            self.running = None;
            self.change = Some(Change { child, starts: wanted });
        }
        Ok(self.running == Some(wanted))
    }
}

impl Valve for Service {
    fn open(&mut self) -> Result<()> {
        self.reconcile(true).map(drop)
    }

    fn close(&mut self) -> Result<bool> {
        self.reconcile(false)
    }

    fn stops_the_worker(&self) -> bool {
        true
    }
}
