//! A worker that runs as the guard's child, and on a signal finishes its jobs and exits.

use std::fs::File;

use anyhow::{Context, Result, bail};
use headcount_agent_loop::guard::Valve;
use nix::sys::signal::Signal;

use crate::system::{Child, Claim, GracefulStop, Orphan, Program, Reaper};

pub struct Wrapped {
    program: Program,
    /// Added to its environment.
    variables: Vec<(String, String)>,
    signal: Signal,
    reaper: Reaper,
    claim: Option<Claim>,
    worker: Option<Worker>,
    hurry: bool,
}

struct Worker {
    child: Child,
    stop: Option<GracefulStop>,
}

impl Wrapped {
    pub fn new(
        program: Program,
        variables: Vec<(String, String)>,
        signal: Signal,
        reaper: Reaper,
        claim: Option<Claim>,
    ) -> Self {
        Self { program, variables, signal, reaper, claim, worker: None, hurry: false }
    }

    fn start(&mut self) -> Result<()> {
        // The claim reads as empty input. Holding it, the worker keeps the next guard out even if the reaper dies too.
        let input = self.claim.as_ref().map_or_else(|| File::open("/dev/null"), Claim::share)?;
        let child = Child::spawn(&self.program, input, self.variables.clone());
        let child = child.with_context(|| format!("{} cannot be started", self.program))?;
        self.reaper.watch(child.session(), Orphan::Stop(self.signal));
        tracing::info!(pid = child.session().leader.as_raw(), "started the worker");
        self.worker = Some(Worker { child, stop: None });
        Ok(())
    }
}

impl Valve for Wrapped {
    fn open(&mut self) -> Result<()> {
        if let Some(Worker { child, stop: None }) = &self.worker {
            let Some(status) = child.status() else { return Ok(()) };
            self.reaper.watch(child.session(), Orphan::AwaitAll);
            bail!("{} ended by itself ({status}); it must stay in the foreground", self.program);
        }
        // A stop cannot be taken back, so it runs its course first.
        if self.close()? { self.start() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<bool> {
        let Some(worker) = &mut self.worker else { return Ok(true) };
        let session = worker.child.session();
        let stop = worker.stop.get_or_insert_with(|| GracefulStop::begin(session, self.signal));
        if stop.advance(self.hurry) {
            self.reaper.watch(session, Orphan::AwaitAll);
        }
        if worker.child.status().is_some() && session.is_empty() {
            self.reaper.forget(session);
            self.worker = None;
            tracing::info!("the worker has stopped");
        }
        Ok(self.worker.is_none())
    }

    fn starts_closed(&self) -> bool {
        true
    }

    fn stops_the_worker(&self) -> bool {
        true
    }

    fn set_hurry(&mut self, hurry: bool) {
        self.hurry = hurry;
    }
}
