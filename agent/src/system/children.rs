//! Starts the agent's children, and collects them and their orphans when they end.
//!
//! It uses `posix_spawn` directly, as the standard library can start a session only through `execvp`, which hands a
//! program that cannot be run to a shell. Unlike tokio's, a child here holds no open file.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::{Program, Session};

/// `POSIX_SPAWN_SETSID` on Linux and on macOS, for which nix has no name.
const NEW_SESSION: i32 = if cfg!(target_os = "linux") { 0x80 } else { 0x400 };

type Running = BTreeMap<Pid, watch::Sender<Option<ExitStatus>>>;

static RUNNING: Mutex<Running> = Mutex::new(BTreeMap::new());

fn running() -> MutexGuard<'static, Running> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn is_running(child: Pid) -> bool {
    running().contains_key(&child)
}

/// The leader of a session. Its end is seen only while [`collect_children`] runs.
pub struct Child {
    pid: Pid,
    status: watch::Receiver<Option<ExitStatus>>,
}

impl Child {
    /// It has the agent's output, and its environment with `variables` added.
    pub fn spawn(program: &Program, input: impl AsFd, variables: Vec<(String, String)>) -> io::Result<Self> {
        let mut environment: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
        environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        let environment = c_strings(environment.into_iter().map(|(name, value)| [name, value].join("=".as_ref())))?;
        let words = c_strings(program.words().cloned())?;

        let mut files = PosixSpawnFileActions::init()?;
        files.add_dup2(input.as_fd().as_raw_fd(), io::stdin().as_raw_fd())?;
        let mut settings = PosixSpawnAttr::init()?;
        // Rust ignores SIGPIPE, and a child would inherit that.
        settings.set_sigdefault(&SigSet::from(Signal::SIGPIPE))?;
        settings.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF | PosixSpawnFlags::from_bits_retain(NEW_SESSION))?;

        let mut running = running();
        let pid = posix_spawnp(&words[0], &files, &settings, &words, &environment)?;
        let (sender, status) = watch::channel(None);
        running.insert(pid, sender);
        Ok(Self { pid, status })
    }

    pub fn session(&self) -> Session {
        Session { leader: self.pid, run_id: None }
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        *self.status.borrow()
    }

    pub async fn wait(&mut self) {
        let _ = self.status.wait_for(Option::is_some).await;
    }
}

fn c_strings(texts: impl Iterator<Item = OsString>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text.into_vec())?)).collect()
}

/// Makes the agent the parent of its children's orphans, as a container's first process is anyway. The future leaves
/// none of them a zombie, and never ends.
pub fn collect_children() -> io::Result<impl Future<Output = ()>> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut ended = signal(SignalKind::child())?;
    Ok(async move {
        while ended.recv().await.is_some() {
            collect_all().await;
        }
    })
}

#[cfg(target_os = "linux")]
async fn collect_all() {
    use std::time::Duration;

    use nix::errno::Errno;
    use nix::sys::wait::{Id, waitid};
    use nix::unistd::{getpgid, getpgrp};

    const OWNER_GRACE: Duration = Duration::from_millis(250);
    loop {
        let pid = match waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) {
            Ok(WaitStatus::Exited(pid, _) | WaitStatus::Signaled(pid, ..)) => pid,
            // nix does not say who it was that a real-time signal ended.
            Err(Errno::EINVAL) => {
                collect_own();
                let _ = waitpid(None, Some(WaitPidFlag::WNOHANG));
                continue;
            }
            _ => return,
        };
        // In our own group, it is a library's child, such as the AWS SDK's `credential_process`.
        if getpgid(Some(pid)) == Ok(getpgrp()) {
            tokio::time::sleep(OWNER_GRACE).await;
        }
        collect(pid);
    }
}

#[cfg(not(target_os = "linux"))]
async fn collect_all() {
    collect_own();
}

fn collect_own() {
    let own: Vec<Pid> = running().keys().copied().collect();
    own.into_iter().for_each(collect);
}

fn collect(pid: Pid) {
    let status = match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
        Ok(WaitStatus::Exited(_, code)) => code << 8,
        Ok(WaitStatus::Signaled(_, signal, _)) => signal as i32,
        Ok(_) => return,
        // It has ended, by a signal that nix has no name for.
        Err(_) => Signal::SIGKILL as i32,
    };
    if let Some(sender) = running().remove(&pid) {
        sender.send_replace(Some(ExitStatus::from_raw(status)));
    }
}
