//! Runs each job as a process, with the body on its standard input.

use std::io;
use std::process::ExitStatus;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use headcount_agent_loop::jobs::{Message, RunError, Runner};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::preflight::Preflight;
use super::session::RUN_ID;
use super::{Child, Orphan, Program, Reaper, Session};

/// For what a job leaves behind to end by itself, such as a `tee` that still has output to write.
const LINGER: Duration = Duration::from_secs(1);
/// From SIGTERM to SIGKILL, for a job that must end.
const GRACE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The exit status of `env` when it cannot find a script's interpreter.
const NOT_FOUND: i32 = 127;

pub struct CommandRunner {
    program: Program,
    reaper: Reaper,
    preflight: Mutex<Preflight>,
}

impl CommandRunner {
    pub fn new(program: Program, reaper: Reaper) -> Self {
        Self { program, reaper, preflight: Mutex::default() }
    }

    fn start(&self, variables: Vec<(String, String)>) -> io::Result<(Child, pipe::Sender)> {
        let (sender, receiver) = pipe::pipe()?;
        Ok((Child::spawn(&self.program, receiver.into_blocking_fd()?, variables)?, sender))
    }

    fn classify_spawn_error(&self, error: &io::Error) -> RunError {
        let what = format!("COMMAND {} cannot be started ({error})", self.program);
        match error.raw_os_error().map(Errno::from_raw) {
            // The message's attributes do not fit in an environment.
            None | Some(Errno::E2BIG) => RunError::Failed(what),
            Some(Errno::EMFILE | Errno::ENFILE | Errno::EAGAIN | Errno::ENOMEM | Errno::ENOSPC) => {
                RunError::NotStarted(format!("{what}; lower --slots, or raise the worker's limits"))
            }
            Some(Errno::ETXTBSY) => RunError::NotStarted(format!("{what}; finish writing it")),
            Some(_) => {
                let mut preflight = self.preflight();
                if let Some(problem) = preflight.recheck(&self.program) {
                    return RunError::NotStarted(problem);
                }
                let why = format!("{what}; replace it, or mend the cause and restart the agent");
                preflight.note_refusal(&self.program, why.clone());
                RunError::NotStarted(why)
            }
        }
    }

    fn classify_exit(&self, status: ExitStatus) -> RunError {
        if status.code() == Some(NOT_FOUND)
            && let Some(problem) = self.preflight().recheck(&self.program)
        {
            return RunError::NotStarted(problem);
        }
        RunError::Failed(status.to_string())
    }

    fn preflight(&self) -> MutexGuard<'_, Preflight> {
        self.preflight.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Runner for CommandRunner {
    async fn run(&self, queue: &str, message: &Message, stop: CancellationToken) -> Result<(), RunError> {
        if let Some(why) = self.trouble() {
            return Err(RunError::NotStarted(why));
        }
        let run_id = fastrand::u64(..);
        let started = self.start(environment(queue, message, run_id));
        let (mut child, mut input) = started.map_err(|error| self.classify_spawn_error(&error))?;
        let whole_job = Session { run_id: Some(run_id), ..child.session() };
        self.reaper.watch(whole_job, Orphan::Kill);

        let feed = async move {
            // A job need not read its body.
            let _ = input.write_all(message.body.as_bytes()).await;
            None::<()>
        };
        tokio::select! {
            biased;
            Some(()) = feed => {}
            () = child.wait() => {}
            () = stop.cancelled() => {}
        }
        let result = match child.status() {
            Some(status) if status.success() => Ok(()),
            Some(status) => Err(self.classify_exit(status)),
            None => Err(RunError::Failed("it was stopped".to_owned())),
        };
        // A job that succeeded may have started a daemon on purpose.
        // All processes of a failed job are ended, so that none runs beside its retry.
        let rest = if result.is_ok() { child.session() } else { whole_job };
        if child.status().is_none() || timeout(LINGER, until_empty(rest)).await.is_err() {
            end(rest).await;
        }
        self.reaper.forget(whole_job);
        result
    }

    fn trouble(&self) -> Option<String> {
        self.preflight().problem(&self.program)
    }
}

async fn until_empty(session: Session) {
    while !session.is_empty() {
        sleep(POLL_INTERVAL).await;
    }
}

async fn end(session: Session) {
    session.signal(Signal::SIGTERM);
    if timeout(GRACE, until_empty(session)).await.is_ok() {
        return;
    }
    let kill_all = async {
        // Again and again, as one may have forked just before its end.
        while session.signal(Signal::SIGKILL) {
            sleep(POLL_INTERVAL).await;
        }
    };
    if timeout(GRACE, kill_all).await.is_err() {
        tracing::warn!(processes = ?session.members(), "some of the job's processes cannot be killed");
    }
}

/// Every name has our prefix, so a sender cannot set `PATH` or `LD_PRELOAD`.
fn environment(queue: &str, message: &Message, run_id: u64) -> Vec<(String, String)> {
    let facts = [
        ("HEADCOUNT_QUEUE", queue.to_owned()),
        ("HEADCOUNT_MESSAGE_ID", message.id.clone()),
        ("HEADCOUNT_RECEIVE_COUNT", message.receives.to_string()),
        ("HEADCOUNT_SENT_AT", message.sent.map(|sent| sent.to_string()).unwrap_or_default()),
        ("HEADCOUNT_GROUP_ID", message.group.clone().unwrap_or_default()),
        ("HEADCOUNT_ATTRIBUTES", serde_json::json!(message.attributes).to_string()),
        (RUN_ID, run_id.to_string()),
    ];
    let attributes = message.attributes.iter().map(|(name, value)| {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        (format!("HEADCOUNT_ATTRIBUTE_{name}"), value.clone())
    });
    facts.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(attributes).collect()
}
