//! Notices a state file that is deleted, emptied or replaced while it is open.
//!
//! SQLite does not: it goes on with the file that it opened, while other processes see what is at the path.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Loss {
    #[error("was deleted while in use")]
    Deleted,
    #[error("was emptied while in use")]
    Emptied,
    #[error("was replaced while in use")]
    Replaced,
    #[error("lost its -wal file while in use")]
    Journal,
    #[error("was deleted, emptied or replaced under the daemon")]
    UnderTheDaemon,
}

/// The files of an open database. While they are open, no other file can have their inodes.
#[derive(Debug)]
pub(super) struct Files {
    path: PathBuf,
    inode: u64,
    journal: PathBuf,
    shared_memory: PathBuf,
    journal_inode: Option<u64>,
}

impl Files {
    pub fn at(path: &Path) -> io::Result<Self> {
        let target = path.canonicalize()?;
        let journal = beside(&target, "-wal");
        Ok(Self {
            path: path.to_owned(),
            inode: path.metadata()?.ino(),
            journal_inode: inode(&journal)?,
            journal,
            shared_memory: beside(&target, "-shm"),
        })
    }

    pub fn loss(&self) -> io::Result<Option<Loss>> {
        Ok(match self.path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Some(Loss::Deleted),
            Err(error) => return Err(error),
            Ok(file) if file.ino() != self.inode => Some(Loss::Replaced),
            Ok(file) if file.len() == 0 => Some(Loss::Emptied),
            Ok(_) if self.journal_inode.is_some() && inode(&self.journal)? != self.journal_inode => Some(Loss::Journal),
            Ok(_) => None,
        })
    }

    /// SQLite would play the lost file's journal into the next file at this path.
    pub fn remove_journal(&self) {
        if self.journal_inode.is_some() && inode(&self.journal).ok().flatten() == self.journal_inode {
            let _ = fs::remove_file(&self.journal);
            let _ = fs::remove_file(&self.shared_memory);
        }
    }
}

/// `STATE-daemon`, which a daemon keeps locked. It holds the inode of the state file that the daemon has open, so that
/// other processes can tell that theirs is another.
#[derive(Debug)]
pub(super) struct DaemonLock {
    file: File,
    path: PathBuf,
}

impl DaemonLock {
    /// `None` says that the daemon has lost its file.
    pub fn set(state: &Path, open: Option<&Files>) -> io::Result<Self> {
        let path = Self::path(state);
        let file = File::options().write(true).create(true).truncate(open.is_none()).open(&path)?;
        if let Some(files) = open {
            file.write_all_at(Self::text(files.inode).as_bytes(), 0)?;
        }
        file.lock_shared()?;
        Ok(Self { file, path })
    }

    /// Whether a daemon is running whose state file is not the one now at this path.
    pub fn names_another_file(state: &Path) -> bool {
        let path = Self::path(state);
        let present = state.metadata().ok().filter(|file| file.len() > 0).map(|file| Self::text(file.ino()));
        let differs = fs::read_to_string(&path).is_ok_and(|marked| Some(marked) != present);
        differs && File::open(&path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    fn path(state: &Path) -> PathBuf {
        beside(state, "-daemon")
    }

    /// Of one length, so that it is replaced in one write.
    fn text(inode: u64) -> String {
        format!("{inode:020}\n")
    }
}

impl Drop for DaemonLock {
    fn drop(&mut self) {
        let is_linked = self.file.metadata().is_ok_and(|file| file.nlink() > 0);
        // Unless a replica holds it too.
        if is_linked && self.file.try_lock().is_ok() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn inode(path: &Path) -> io::Result<Option<u64>> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => Ok(Some(file?.ino())),
    }
}
