//! Starts and stops a fleet's processes. All of it blocks, and runs to its end once begun.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use headcount_config::Variables;
use headcount_core::Failure;
use tokio::process::Command;

use super::ProcessFleet;
use super::roster::{Record, Roster};
use super::system::ask_to_stop;
use crate::failures::{midway, no_such_worker};
use crate::fleets::WORKER_ID;

pub struct Supervisor {
    pub settings: ProcessFleet,
    pub roster: Roster,
    pub log: PathBuf,
}

impl Supervisor {
    pub fn records(&self) -> Result<Vec<Record>, Failure> {
        self.roster.read().map_err(|error| self.unrecorded(error))
    }

    pub fn resize(&self, to: usize, variables: &Variables) -> Result<(), Failure> {
        let _lock = self.roster.lock().map_err(|error| self.unrecorded(error))?;
        let (live, rest): (Vec<_>, Vec<_>) = self.records()?.into_iter().partition(Record::is_live);
        let (resting, mut ended): (Vec<_>, Vec<_>) =
            rest.into_iter().filter(|it| !it.is_running).partition(Record::is_resting);
        let places = to.saturating_sub(live.len());
        let missing = places.saturating_sub(resting.len());
        ended.extend(resting.into_iter().skip(places));

        let mut failed = ended.iter().filter(|record| record.has_failed());
        let starts = (0..missing).map(|_| self.start(variables, failed.next()));
        let stops = live.into_iter().skip(to).map(|record| self.stop(record));
        let mut changes = starts.chain(stops).enumerate();
        let changed = changes.try_for_each(|(done, result)| if done > 0 { result.map_err(midway) } else { result });
        ended
            .iter()
            .try_for_each(|record| self.roster.remove(record))
            .map_err(|error| midway(self.unrecorded(error)))?;
        changed
    }

    /// With `replacement`, the variables for a worker to start in its place.
    pub fn release(&self, worker: &str, replacement: Option<&Variables>) -> Result<(), Failure> {
        let _lock = self.roster.lock().map_err(|error| self.unrecorded(error))?;
        let record = if worker.contains('/') {
            None
        } else {
            self.roster.find(worker).map_err(|error| self.unrecorded(error))?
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
        let recorded = Record::new(id.clone(), pid, replaces).and_then(|record| self.roster.save(&record));
        if recorded.is_err() {
            // It has had no time to take a job, and nothing would ever find it again.
            let _ = child.start_kill();
        }
        let roster = self.roster.clone();
        tokio::spawn(async move {
            if let Ok(status) = child.wait().await {
                // If this note is lost, the next change finds the process gone.
                let _ = tokio::task::spawn_blocking(move || note_end(&roster, &id, status)).await;
            }
        });
        recorded.map_err(|error| self.unrecorded(error))
    }

    /// The mark comes second: a worker that was marked and never signalled would work on, uncounted.
    fn stop(&self, mut record: Record) -> Result<(), Failure> {
        let signal = self.settings.stop_signal.name().parse().map_err(Failure::refused)?;
        ask_to_stop(record.pid, signal)
            .map_err(|error| Failure::refused(format!("{} cannot be stopped: {error}", record.id)))?;
        record.stopping = true;
        self.roster.save(&record).map_err(|error| midway(self.unrecorded(error)))
    }

    fn unrecorded(&self, error: io::Error) -> Failure {
        Failure::refused(format!("the workers' records in {} cannot be used: {error}", self.roster.folder.display()))
    }
}

fn note_end(roster: &Roster, id: &str, status: ExitStatus) -> io::Result<()> {
    if !roster.folder.is_dir() {
        return Ok(());
    }
    let _lock = roster.lock()?;
    match roster.find(id)? {
        Some(record) if record.stopping || status.success() => roster.remove(&record),
        Some(mut record) => {
            record.failure = Some(status.to_string());
            roster.save(&record)
        }
        None => Ok(()),
    }
}
