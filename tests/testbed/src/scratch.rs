//! Temporary folders that go even when the test is interrupted.

use std::path::{Path, PathBuf};
use std::process::Child;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::on_exit;

/// A new folder that is removed on drop, or when this process ends.
pub struct Scratch {
    dir: TempDir,
    watchdog: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir = TempDir::with_prefix("headcount-")?;
        // The pause lets the servers that write here die first.
        let watchdog = on_exit(r#"sleep 1; rm -rf -- "$1""#, dir.path())?;
        Ok(Self { dir, watchdog })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in this folder and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        std::fs::write(&path, contents)?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
    }
}
