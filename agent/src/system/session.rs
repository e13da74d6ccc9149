//! All the processes of one job or one worker.
//!
//! A process group is not enough: `timeout` and shells with job control make groups of their own.

use std::fs;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid, getsid};

use super::children;

/// The variable that marks the processes of one run of a job, even those that leave its session.
pub(super) const RUN_ID: &str = "HEADCOUNT_RUN_ID";

/// A session that one of our children leads or led.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Session {
    pub leader: Pid,
    /// Processes that have this in `HEADCOUNT_RUN_ID` count as members too.
    pub run_id: Option<u64>,
}

impl Session {
    /// Without Linux's /proc, only the leader's process group is seen, as one member with a negative id.
    pub fn members(self) -> Vec<Pid> {
        let Some(all) = all_processes() else {
            let group = Pid::from_raw(-self.leader.as_raw());
            return Vec::from_iter(killpg(self.leader, None).is_ok().then_some(group));
        };
        let mark = self.run_id.map(|id| format!("{RUN_ID}={id}"));
        let is_member = |pid: &Pid| match getsid(Some(*pid)) {
            Ok(session) if session == self.leader => true,
            Ok(session) => mark.as_ref().is_some_and(|mark| !children::is_running(session) && has_variable(*pid, mark)),
            Err(_) => false,
        };
        all.filter(is_member).collect()
    }

    pub fn is_empty(self) -> bool {
        self.members().is_empty()
    }

    /// Returns whether it had any member.
    pub fn signal(self, signal: Signal) -> bool {
        let members = self.members();
        for &member in &members {
            // One that has just ended needs no signal.
            let _ = kill(member, signal);
        }
        !members.is_empty()
    }
}

fn all_processes() -> Option<impl Iterator<Item = Pid>> {
    // The /proc of another PID namespace numbers processes differently.
    fs::read_link("/proc/self").ok().filter(|own| own.as_os_str() == getpid().to_string().as_str())?;
    let entries = fs::read_dir("/proc").ok()?.flatten();
    Some(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw)))
}

fn has_variable(pid: Pid, variable: &str) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes())
}
