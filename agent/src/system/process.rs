//! Programs and process groups.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{AccessFlags, Pid, access};

/// A command line that is run as it is, through no shell.
#[derive(Debug, Clone)]
pub struct Program {
    name: OsString,
    arguments: Vec<OsString>,
}

impl Program {
    /// Checks that it can be run, since a mistyped name would otherwise fail every message in the queue.
    pub fn new(words: &[OsString]) -> Result<Self> {
        let (name, arguments) = words.split_first().context("COMMAND is missing; give it after --")?;
        let places: Vec<PathBuf> = match std::env::var_os("PATH") {
            _ if name.as_encoded_bytes().contains(&b'/') => vec![name.into()],
            path => std::env::split_paths(&path.unwrap_or("/bin:/usr/bin".into())).map(|dir| dir.join(name)).collect(),
        };
        let runs = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
        ensure!(
            places.iter().any(|path| runs(path)),
            "COMMAND {name:?} is no program that can be run; give its path, and each argument as a word of its own"
        );
        Ok(Self { name: name.clone(), arguments: arguments.to_vec() })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.name);
        command.args(&self.arguments);
        command
    }
}

/// Leaves out the arguments, which may hold secrets.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.display().fmt(f)
    }
}

/// A process group that one of our children leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(Pid);

impl Group {
    pub fn led_by(pid: u32) -> Self {
        Self(Pid::from_raw(pid.cast_signed()))
    }

    pub fn leader(self) -> Pid {
        self.0
    }

    /// A group that has gone needs no signal.
    pub fn signal(self, signal: Signal) {
        let _ = killpg(self.0, signal);
    }

    /// Ask only once the leader has been waited for.
    pub fn is_empty(self) -> bool {
        // As a container's first process we inherit the orphans, which stay in the group until they are reaped.
        let members = Pid::from_raw(-self.0.as_raw());
        while waitpid(members, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status.pid().is_some()) {}
        killpg(self.0, None) == Err(Errno::ESRCH)
    }
}
