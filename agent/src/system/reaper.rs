//! A small second process that deals with the agent's children if the agent dies, even by SIGKILL.
//!
//! The agent tells it of each session through a pipe, which the kernel closes however the agent ends.

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use super::{Claim, GracefulStop, Session};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A process that is still there after this long is a zombie which nobody collects.
const KILL_TIME: Duration = Duration::from_secs(1);

/// What becomes of a session whose agent has died.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Orphan {
    /// Nobody renews or deletes its message any more, so another worker will be given the job.
    Kill,
    /// Stop it gracefully, and wait for all of it.
    Stop(Signal),
    AwaitAll,
    AwaitLeader,
}

pub struct Reaper(ChildStdin);

impl Reaper {
    /// The hidden subcommand that must call [`reap`].
    pub const COMMAND: &str = "reap";

    pub fn start(claim: Option<&Claim>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // It has no log, so that a stream which nobody reads cannot hold it up.
        command.arg(Self::COMMAND).process_group(0).stdin(Stdio::piped()).stderr(Stdio::null());
        command.stdout(claim.map(Claim::share).transpose()?.map_or_else(Stdio::null, Stdio::from));
        command.spawn().context("the agent cannot start its reaper")?.stdin.map(Self).context("the reaper has no input")
    }

    pub fn watch(&self, session: Session, orphan: Orphan) {
        let word = match orphan {
            Orphan::Kill => "kill",
            Orphan::Stop(signal) => signal.as_str(),
            Orphan::AwaitAll => "all",
            Orphan::AwaitLeader => "leader",
        };
        self.tell(session, word);
    }

    pub fn forget(&self, session: Session) {
        self.tell(session, "forget");
    }

    fn tell(&self, Session { leader, run_id }: Session, word: &str) {
        let run_id = run_id.map_or_else(|| "-".to_owned(), |id| id.to_string());
        if let Err(error) = (&self.0).write_all(format!("{leader} {run_id} {word}\n").as_bytes()) {
            tracing::warn!(%error, "the reaper is gone; restart the agent");
        }
    }
}

/// The reaper's whole life.
pub fn reap() -> Result<()> {
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    let mut orphans = listen()?;
    let died = Instant::now();
    let mut stops = Vec::new();
    for &(session, orphan) in &orphans {
        if let Orphan::Stop(signal) = orphan {
            stops.push(GracefulStop::begin(session, signal));
        }
    }
    while !orphans.is_empty() {
        stops.retain_mut(|stop| !stop.advance(false));
        orphans.retain(|(session, orphan)| match orphan {
            Orphan::Kill => session.signal(Signal::SIGKILL) && died.elapsed() < KILL_TIME,
            Orphan::Stop(_) | Orphan::AwaitAll => !session.is_empty(),
            Orphan::AwaitLeader => kill(session.leader, None).is_ok(),
        });
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Returns, once the agent has ended, the sessions that it left.
fn listen() -> Result<Vec<(Session, Orphan)>> {
    let mut sessions = BTreeMap::new();
    for line in std::io::stdin().lock().lines() {
        let line = line?;
        let [leader, run_id, word] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("only the agent may start the reaper");
        };
        let session = Session { leader: Pid::from_raw(leader.parse()?), run_id: run_id.parse().ok() };
        let orphan = match word {
            "forget" => {
                sessions.remove(&session.leader);
                continue;
            }
            "kill" => Orphan::Kill,
            "all" => Orphan::AwaitAll,
            "leader" => Orphan::AwaitLeader,
            signal => Orphan::Stop(signal.parse()?),
        };
        sessions.insert(session.leader, (session, orphan));
    }
    Ok(sessions.into_values().collect())
}
