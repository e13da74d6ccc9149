//! Starts and stops a fleet's processes. All of it blocks, and runs to its end once begun.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use headcount_config::Variables;
use headcount_core::Failure;
use tokio::process::Command;

use super::ProcessFleet;
use super::registry::{Record, Registry};
use super::system::ask_to_stop;
use crate::failures::{midway, no_such_worker};
use crate::fleets::WORKER_ID;
use crate::fleets::local::{Member, Resize};

pub struct Supervisor {
    pub settings: ProcessFleet,
    pub registry: Registry,
    pub log: PathBuf,
}

impl Supervisor {
    pub fn records(&self) -> Result<Vec<Record>, Failure> {
        self.registry.read().map_err(|error| self.registry_failure(error))
    }

    pub fn resize(&self, to: u32, variables: &Variables) -> Result<(), Failure> {
        let _lock = self.registry.lock().map_err(|error| self.registry_failure(error))?;
        let records = self.records()?;
        let resize = Resize::to(to, &records);
        let changed = self.apply(&resize, variables);
        for record in resize.clear {
            self.registry.remove(record).map_err(|error| midway(self.registry_failure(error)))?;
        }
        changed
    }

    fn apply(&self, resize: &Resize<Record>, variables: &Variables) -> Result<(), Failure> {
        let after = |done: usize, failure| if done > 0 { midway(failure) } else { failure };
        let mut failed = resize.clear.iter().copied().filter(|record| record.has_failed());
        for started in 0..resize.start {
            self.start(variables, failed.next()).map_err(|failure| after(started, failure))?;
        }
        for (stopped, &record) in resize.stop.iter().enumerate() {
            self.stop(record.clone()).map_err(|failure| after(stopped, failure))?;
        }
        Ok(())
    }

    /// With `replacement`, the variables for a worker to start in its place.
    pub fn release(&self, worker: &str, replacement: Option<&Variables>) -> Result<(), Failure> {
        let _lock = self.registry.lock().map_err(|error| self.registry_failure(error))?;
        let record = if worker.contains('/') {
            None
        } else {
            self.registry.find(worker).map_err(|error| self.registry_failure(error))?
        };
        self.stop(record.filter(Record::is_live).ok_or_else(|| no_such_worker(worker))?)?;
        replacement.map_or(Ok(()), |variables| self.start(variables, None).map_err(midway))
    }

    fn start(&self, variables: &Variables, replaces: Option<&Record>) -> Result<(), Failure> {
        let ProcessFleet { command: line, name, directory, .. } = &self.settings;
        let id = format!("{name}-{:012x}", fastrand::u64(..1 << 48));
        // Workers outlive the daemon, so they hold none of its pipes, and are outside the group that Ctrl-C reaches.
        let log = || {
            let unwritable =
                |error| Failure::refused(format!("the log {} cannot be written: {error}", self.log.display()));
            File::options().create(true).append(true).open(&self.log).map_err(unwritable)
        };
        let mut command = Command::new(&line.program);
        command.args(&line.arguments).envs(variables).env(WORKER_ID, &id).process_group(0);
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?);
        if let Some(directory) = directory {
            command.current_dir(directory);
        }
        let unstarted = |error| {
            Failure::refused(format!("{} cannot be started: {error}; check command and directory", line.shown()))
        };
        let mut child = command.spawn().map_err(unstarted)?;
        let pid = child.id().unwrap_or_default();
        let recorded = Record::new(id.clone(), pid, replaces).and_then(|record| self.registry.save(&record));
        if recorded.is_err() {
            // It has had no time to take a job, and nothing would ever find it again.
            let _ = child.start_kill();
        }
        let registry = self.registry.clone();
        tokio::spawn(async move {
            if let Ok(status) = child.wait().await {
                // If this note is lost, the next change finds the process gone.
                let _ = tokio::task::spawn_blocking(move || note_end(&registry, &id, status)).await;
            }
        });
        recorded.map_err(|error| self.registry_failure(error))
    }

    /// The mark comes second: a worker that was marked and never signalled would work on, uncounted.
    fn stop(&self, mut record: Record) -> Result<(), Failure> {
        let signal = self.settings.stop_signal.name().parse().map_err(Failure::refused)?;
        ask_to_stop(record.pid, signal)
            .map_err(|error| Failure::refused(format!("{} cannot be stopped: {error}", record.id)))?;
        record.stopping = true;
        self.registry.save(&record).map_err(|error| midway(self.registry_failure(error)))
    }

    fn registry_failure(&self, error: io::Error) -> Failure {
        Failure::refused(format!("the workers' records in {} cannot be used: {error}", self.registry.folder.display()))
    }
}

fn note_end(registry: &Registry, id: &str, status: ExitStatus) -> io::Result<()> {
    if !registry.folder.is_dir() {
        return Ok(());
    }
    let _lock = registry.lock()?;
    match registry.find(id)? {
        Some(record) if record.stopping || status.success() => registry.remove(&record),
        Some(mut record) => {
            record.failure = Some(status.to_string());
            registry.save(&record)
        }
        None => Ok(()),
    }
}
