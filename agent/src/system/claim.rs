//! A lock that lets one agent at a time speak for a worker.
//!
//! The reaper and a wrapped worker hold it too. So a restarted agent begins only when all that the last one started
//! has ended, and cannot confirm a drain over work that it knows nothing of.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;

#[derive(Clone)]
pub struct Claim {
    file: Arc<File>,
    path: PathBuf,
}

impl Claim {
    /// Waits until the claim on the record with this key is free.
    pub async fn take(key: &str) -> Result<Self> {
        let folder = std::env::var_os("RUNTIME_DIRECTORY").map_or_else(std::env::temp_dir, PathBuf::from);
        let path = folder.join(format!("headcount-agent-{}.lock", key.replace('/', "%")));
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600).custom_flags(OFlag::O_NOFOLLOW.bits());
        let unusable =
            || format!("{} cannot be locked; set RUNTIME_DIRECTORY to a folder of the agent's", path.display());
        let mut file = options.open(&path).with_context(unusable)?;
        for attempt in 0_u64.. {
            match file.try_lock() {
                Ok(()) if file.metadata()?.nlink() > 0 => break,
                // Its last holder removed it.
                Ok(()) => file = options.open(&path).with_context(unusable)?,
                Err(TryLockError::WouldBlock) if attempt % 600 == 5 => {
                    tracing::warn!(lock = %path.display(), "waiting for an earlier agent, or what it started, to end");
                }
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(Self { file: Arc::new(file), path })
    }

    /// Removes the file. Only for an agent that leaves nothing running.
    pub fn give_up(self) {
        let _ = std::fs::remove_file(self.path);
    }

    /// For a child to hold as one of its standard streams.
    pub fn share(&self) -> std::io::Result<File> {
        self.file.try_clone()
    }
}
