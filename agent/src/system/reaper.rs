//! A small second process that deals with the agent's children if the agent dies, even by SIGKILL.
//!
//! The agent tells it of each process group through a pipe, which the kernel closes however the agent ends.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill};

use super::{Claim, Group};

/// What becomes of a group whose agent has died.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Orphan {
    /// Nobody renews or deletes its message any more, so another worker will be given the job.
    Kill,
    /// Signal its leader, and wait for the whole group.
    Stop(Signal),
    AwaitGroup,
    AwaitLeader,
}

pub struct Reaper(ChildStdin);

impl Reaper {
    /// The hidden subcommand that must call [`reap`].
    pub const COMMAND: &str = "reap";

    pub fn start(claim: Option<&Claim>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(Self::COMMAND).process_group(0).stdin(Stdio::piped()).stderr(Stdio::null());
        command.stdout(claim.map_or_else(|| Ok(Stdio::null()), Claim::share)?);
        command.spawn().context("the agent cannot start its reaper")?.stdin.map(Self).context("the reaper has no input")
    }

    pub fn watch(&self, group: Group, orphan: Orphan) {
        self.tell(
            group,
            match orphan {
                Orphan::Kill => "kill",
                Orphan::Stop(signal) => signal.as_str(),
                Orphan::AwaitGroup => "group",
                Orphan::AwaitLeader => "leader",
            },
        );
    }

    pub fn forget(&self, group: Group) {
        self.tell(group, "forget");
    }

    fn tell(&self, group: Group, word: &str) {
        if let Err(error) = (&self.0).write_all(format!("{} {word}\n", group.leader()).as_bytes()) {
            tracing::warn!(%error, "the reaper is gone; restart the agent");
        }
    }
}

/// The reaper's whole life.
pub fn reap() -> Result<()> {
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    let mut groups = BTreeMap::new();
    for line in std::io::stdin().lock().lines() {
        let line = line?;
        let (pid, word) = line.split_once(' ').context("only the agent may start the reaper")?;
        let group = Group::led_by(pid.parse()?);
        match word {
            "forget" => groups.remove(&group),
            "kill" => groups.insert(group, Orphan::Kill),
            "group" => groups.insert(group, Orphan::AwaitGroup),
            "leader" => groups.insert(group, Orphan::AwaitLeader),
            signal => groups.insert(group, Orphan::Stop(signal.parse()?)),
        };
    }
    for (group, orphan) in &groups {
        match *orphan {
            Orphan::Kill => group.signal(Signal::SIGKILL),
            Orphan::Stop(signal) => drop(kill(group.leader(), signal)),
            Orphan::AwaitGroup | Orphan::AwaitLeader => {}
        }
    }
    while !groups.is_empty() {
        std::thread::sleep(Duration::from_millis(50));
        groups.retain(|group, orphan| match orphan {
            Orphan::Kill => false,
            Orphan::Stop(_) | Orphan::AwaitGroup => !group.is_empty(),
            Orphan::AwaitLeader => kill(group.leader(), None).is_ok(),
        });
    }
    Ok(())
}
