//! A worker that runs as the guard's child, and on a signal finishes its jobs and exits.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};

use super::Valve;
use crate::system::{Claim, Group, Orphan, Program, Reaper};

pub struct Wrapped {
    program: Program,
    signal: Signal,
    reaper: Reaper,
    claim: Option<Claim>,
    worker: Option<Worker>,
}

struct Worker {
    child: Child,
    group: Group,
    signalled: bool,
}

impl Wrapped {
    pub fn new(program: Program, signal: Signal, reaper: Reaper, claim: Option<Claim>) -> Self {
        Self { program, signal, reaper, claim, worker: None }
    }

    fn start(&mut self) -> Result<()> {
        // The claim reads as empty input. Holding it, the worker keeps the next guard out even if the reaper dies too.
        let input = self.claim.as_ref().map_or_else(|| Ok(Stdio::null()), Claim::share)?;
        let child = self.program.command().process_group(0).stdin(input).spawn();
        let child = child.with_context(|| format!("{} cannot be started", self.program))?;
        let group = Group::led_by(child.id());
        self.reaper.watch(group, Orphan::Stop(self.signal));
        tracing::info!(pid = child.id(), "started the worker");
        self.worker = Some(Worker { child, group, signalled: false });
        Ok(())
    }
}

impl Valve for Wrapped {
    fn open(&mut self) -> Result<()> {
        if let Some(Worker { child, group, signalled: false }) = &mut self.worker {
            let Some(status) = child.try_wait()? else { return Ok(()) };
            self.reaper.watch(*group, Orphan::AwaitGroup);
            bail!("{} ended by itself ({status}); it must stay in the foreground", self.program);
        }
        // A stop cannot be taken back, so it runs its course first.
        if self.close()? { self.start() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<bool> {
        let Some(worker) = &mut self.worker else { return Ok(true) };
        let exited = worker.child.try_wait()?.is_some();
        if !std::mem::replace(&mut worker.signalled, true) {
            // Once, and to the main process alone: many workers take a second signal, or one to a child, as "kill".
            if !exited {
                kill(worker.group.leader(), self.signal)?;
            }
            self.reaper.watch(worker.group, Orphan::AwaitGroup);
            tracing::info!(signal = %self.signal, "asked the worker to finish its jobs and stop");
        }
        if exited && worker.group.is_empty() {
            self.reaper.forget(worker.group);
            self.worker = None;
            tracing::info!("the worker has stopped");
        }
        Ok(self.worker.is_none())
    }
}
