//! The record of a fleet's processes, one small file each, by which a later run finds them again.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use headcount_core::Timestamp;
use headcount_core::time::since;
use serde::{Deserialize, Serialize};

use super::system::start_time;
use crate::fleets::local::Member;

const FORMAT: u32 = 1;
/// The wait before a restart doubles with each failure in a row, up to this.
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// A failure this long after a start is the first of its row.
const STEADY_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub id: String,
    pub pid: u32,
    #[serde(rename = "birthmark")]
    start_time: Option<String>,
    pub launched: Timestamp,
    /// How many workers in a row failed in this one's place.
    failures: u32,
    pub stopping: bool,
    /// How it failed, if the run that started it was there to see.
    pub failure: Option<String>,
    #[serde(skip)]
    pub is_running: bool,
}

impl Record {
    pub fn new(id: String, pid: u32, replaces: Option<&Record>) -> io::Result<Self> {
        let failed = replaces.filter(|failed| failed.age() < STEADY_AFTER);
        Ok(Self {
            format: FORMAT,
            id,
            pid,
            start_time: start_time(pid)?,
            launched: Timestamp::now(),
            failures: failed.map_or(0, |failed| failed.failures.saturating_add(1)),
            stopping: false,
            failure: None,
            is_running: true,
        })
    }

    fn age(&self) -> Duration {
        since(self.launched, Timestamp::now())
    }

    pub fn has_failed(&self) -> bool {
        !self.is_running && !self.stopping
    }
}

impl Member for Record {
    fn is_live(&self) -> bool {
        self.is_running && !self.stopping
    }

    /// The first failure in a row is replaced at once.
    fn is_backing_off(&self) -> bool {
        let backoff = Duration::from_secs(1 << self.failures.min(16)).min(MAX_BACKOFF);
        self.has_failed() && self.failures > 0 && self.age() < backoff
    }

    fn is_finished(&self) -> bool {
        !self.is_running && !self.is_backing_off()
    }
}

#[derive(Clone)]
pub struct Registry {
    pub folder: PathBuf,
}

impl Registry {
    /// Oldest first. It writes nothing, and needs no lock.
    pub fn read(&self) -> io::Result<Vec<Record>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut records = Vec::new();
        for entry in entries {
            if let Some(id) = entry?.file_name().to_str().and_then(|name| name.strip_suffix(".json")) {
                records.extend(self.find(id)?);
            }
        }
        records.sort_by_key(|record| record.launched);
        Ok(records)
    }

    pub fn find(&self, id: &str) -> io::Result<Option<Record>> {
        let json = match fs::read(self.path(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            // A power cut can leave a new file empty, and leaves no process.
            Ok(json) if json.is_empty() => return Ok(None),
            json => json?,
        };
        let record = serde_json::from_slice::<Record>(&json).ok().filter(|it| it.format == FORMAT && it.id == id);
        let unreadable = || io::Error::other(format!("{id}.json is no record of format {FORMAT}; remove it"));
        let mut record = record.ok_or_else(unreadable)?;
        record.is_running = record.start_time.is_some() && start_time(record.pid)? == record.start_time;
        Ok(Some(record))
    }

    /// Keeps other threads and runs from changing the registry until the file is dropped.
    pub fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let file = File::create(self.folder.join("lock"))?;
        file.lock()?;
        Ok(file)
    }

    pub fn save(&self, record: &Record) -> io::Result<()> {
        let draft = self.folder.join("draft");
        fs::write(&draft, serde_json::to_vec(record)?)?;
        fs::rename(draft, self.path(&record.id))
    }

    pub fn remove(&self, record: &Record) -> io::Result<()> {
        fs::remove_file(self.path(&record.id))
    }

    fn path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }
}
