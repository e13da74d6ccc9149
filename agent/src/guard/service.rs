//! A worker that a service manager runs, steered by a start command and a stop command.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Valve;
use crate::system::{Group, Orphan, Reaper};

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Service {
    start: String,
    stop: String,
    reaper: Reaper,
    /// `None` at first, and until a command has succeeded.
    running: Option<bool>,
    /// The command in progress, and whether it is the start.
    change: Option<(Child, bool)>,
    failed_at: Option<Instant>,
}

impl Service {
    /// Both are shell commands that are safe to repeat. `stop` returns only once the service has stopped.
    pub fn new(start: String, stop: String, reaper: Reaper) -> Self {
        Self { start, stop, reaper, running: None, change: None, failed_at: None }
    }

    /// Returns whether the service is as wanted.
    fn bring(&mut self, wanted: bool) -> Result<bool> {
        if let Some((child, starts)) = &mut self.change {
            let Some(status) = child.try_wait()? else { return Ok(false) };
            self.reaper.forget(Group::led_by(child.id()));
            if status.success() {
                self.running = Some(*starts);
            } else {
                tracing::error!(
                    "the {} command failed ({status}); trying again",
                    if *starts { "--start" } else { "--stop" }
                );
                self.failed_at = Some(Instant::now());
            }
            self.change = None;
        }
        if self.running != Some(wanted) && self.failed_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER) {
            let script = if wanted { &self.start } else { &self.stop };
            tracing::info!("{} the service", if wanted { "starting" } else { "stopping" });
            let child = Command::new("/bin/sh").args(["-c", script]).process_group(0).stdin(Stdio::null()).spawn();
            let child = child.context("/bin/sh cannot be started")?;
            // A start that outlived this guard must not land after the next guard's stop.
            self.reaper.watch(Group::led_by(child.id()), Orphan::AwaitLeader);
            (self.running, self.change) = (None, Some((child, wanted)));
        }
        Ok(self.running == Some(wanted))
    }
}

impl Valve for Service {
    fn open(&mut self) -> Result<()> {
        self.bring(true).map(drop)
    }

    fn close(&mut self) -> Result<bool> {
        self.bring(false)
    }
}
