//! A file that a worker consults before each job: take a shared lock, go on only if the file is not empty, and keep
//! the lock until the job is over.
//!
//! The answer lies in the contents, not in a lock of the guard's, so it outlasts a crash of the guard.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use headcount_agent_loop::guard::{CHECK_INTERVAL, Valve};

pub struct LockFile(File);

impl LockFile {
    pub fn new(path: &Path) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("--lock {} cannot be written; give another path", path.display()))?;
        let size = file.metadata()?.len();
        let is_ours = size == 0 || (size == OPEN.len() as u64 && std::fs::read(path)? == OPEN);
        anyhow::ensure!(is_ours, "--lock {} holds other data; give a path of its own", path.display());
        Ok(Self(file))
    }
}

const OPEN: &[u8] = b"open\n";

fn is_open(file: &File) -> Result<bool> {
    Ok(file.metadata()?.len() > 0)
}

impl Valve for LockFile {
    fn open(&mut self) -> Result<()> {
        if !is_open(&self.0)? {
            self.0.write_all_at(OPEN, 0)?;
        }
        Ok(())
    }

    fn close(&mut self) -> Result<bool> {
        if is_open(&self.0)? {
            self.0.set_len(0)?;
            self.0.sync_all()?;
        }
        // Whoever locks the file after this moment finds it empty.
        match self.0.try_lock() {
            Ok(()) => Ok(self.0.unlock().map(|()| true)?),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

/// The worker's side. It waits until a job may begin, which holds for as long as the returned file is open.
pub fn ask(path: &Path) -> Result<File> {
    let missing = || format!("--lock {} cannot be read; start `headcount-agent guard --lock` on it", path.display());
    let file = File::open(path).with_context(missing)?;
    loop {
        if is_open(&file)? {
            file.lock_shared()?;
            if is_open(&file)? {
                return Ok(file);
            }
            file.unlock()?;
        }
        std::thread::sleep(CHECK_INTERVAL);
    }
}
