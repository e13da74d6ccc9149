//! Stops a worker without cutting its jobs off.
//!
//! Sidekiq ends its jobs 25 s after its stop signal. So it is first told to be quiet, and gets the signal only when its
//! process title says that it has stopped fetching and has no job.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Session;

/// Earlier releases do not go quiet on SIGTSTP.
const FIRST_SIDEKIQ: u32 = 5;

pub struct GracefulStop {
    session: Session,
    signal: Signal,
    /// The Sidekiq processes that were told to be quiet.
    quieted: Vec<Pid>,
    signalled: bool,
}

impl GracefulStop {
    pub fn begin(session: Session, signal: Signal) -> Self {
        let mut quieted = Vec::new();
        for pid in session.members().into_iter().filter(|&pid| is_sidekiq(&title(pid))) {
            if kill(pid, Signal::SIGTSTP).is_ok() {
                quieted.push(pid);
            }
        }
        if !quieted.is_empty() {
            tracing::info!("told Sidekiq to be quiet; it is stopped once its jobs are done");
        }
        Self { session, signal, quieted, signalled: false }
    }

    /// Sends the signal if its time has come, or at once in a hurry. Returns whether this call sent it.
    pub fn advance(&mut self, hurry: bool) -> bool {
        if self.signalled || !(hurry || self.quieted.iter().all(|&pid| is_done(&title(pid)))) {
            return false;
        }
        // Once, and not to every process: many workers take a second signal, or one to a child, as "kill".
        for pid in self.session.members() {
            let main = Pid::from_raw(pid.as_raw().abs());
            if main == self.session.leader || self.quieted.contains(&main) {
                let _ = kill(main, self.signal);
            }
        }
        self.signalled = true;
        tracing::info!(signal = %self.signal, "asked the worker to finish its jobs and stop");
        true
    }
}

/// Empty if the process has ended.
fn title(pid: Pid) -> String {
    let bytes = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end_matches(['\0', ' ']).to_owned()
}

/// As in `sidekiq 6.4.1 shop [2 of 10 busy]`.
fn is_sidekiq(title: &str) -> bool {
    let major = title.strip_prefix("sidekiq ").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    major.is_some_and(|major| major >= FIRST_SIDEKIQ) && title.contains(" busy]")
}

fn is_done(title: &str) -> bool {
    title.is_empty() || (title.contains(" [0 of ") && title.contains(" busy] stopping"))
}
