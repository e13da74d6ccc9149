//! Runs each job as a process, with the body on its standard input.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use headcount_agent_loop::jobs::{Message, RunError, Runner};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::session::RUN_ID;
use super::{Child, Orphan, Program, Reaper, Session};

/// For what a job leaves behind to end by itself, such as a `tee` that still has output to write.
const LINGER: Duration = Duration::from_secs(1);
/// From SIGTERM to SIGKILL, for a job that must end.
const GRACE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct CommandRunner {
    program: Program,
    reaper: Reaper,
    refusal: Mutex<Option<Refusal>>,
}

/// The system would not run the program, for a cause that only trying shows. It stands until the file changes.
struct Refusal {
    version: Option<(u64, i64, i64)>,
    why: String,
}

impl CommandRunner {
    pub fn new(program: Program, reaper: Reaper) -> Self {
        Self { program, reaper, refusal: Mutex::default() }
    }

    fn start(&self, variables: Vec<(String, String)>) -> io::Result<(Child, pipe::Sender)> {
        let (sender, receiver) = pipe::pipe()?;
        Ok((Child::spawn(&self.program, receiver.into_blocking_fd()?, variables)?, sender))
    }

    fn blame(&self, error: &io::Error) -> RunError {
        let what = format!("COMMAND {} cannot be started ({error})", self.program);
        match error.raw_os_error().map(Errno::from_raw) {
            // The message's attributes do not fit in an environment.
            None | Some(Errno::E2BIG) => RunError::Failed(what),
            Some(Errno::EMFILE | Errno::ENFILE | Errno::EAGAIN | Errno::ENOMEM | Errno::ENOSPC) => {
                RunError::NotStarted(format!("{what}; lower --slots, or raise the worker's limits"))
            }
            Some(Errno::ETXTBSY) => RunError::NotStarted(format!("{what}; finish writing it")),
            Some(_) => {
                let why = format!("{what}; replace it, or mend the cause and restart the agent");
                let refusal = Refusal { version: self.program.version(), why: why.clone() };
                *self.refusal.lock().unwrap_or_else(PoisonError::into_inner) = Some(refusal);
                RunError::NotStarted(why)
            }
        }
    }
}

#[async_trait]
impl Runner for CommandRunner {
    async fn run(&self, queue: &str, message: &Message, stop: CancellationToken) -> Result<(), RunError> {
        if let Some(why) = self.trouble() {
            return Err(RunError::NotStarted(why));
        }
        let run_id = fastrand::u64(..);
        let (mut child, mut input) =
            self.start(environment(queue, message, run_id)).map_err(|error| self.blame(&error))?;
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
            Some(status) => Err(RunError::Failed(status.to_string())),
            None => Err(RunError::Failed("it was stopped".to_owned())),
        };
        // A job that went well may have started a daemon on purpose. Nothing of one that did not may run beside its retry.
        let rest = if result.is_ok() { child.session() } else { whole_job };
        if child.status().is_none() || timeout(LINGER, until_empty(rest)).await.is_err() {
            end(rest).await;
        }
        self.reaper.forget(whole_job);
        result
    }

    fn trouble(&self) -> Option<String> {
        self.program.problem().or_else(|| {
            let refusal = self.refusal.lock().unwrap_or_else(PoisonError::into_inner);
            let standing = refusal.as_ref().filter(|refusal| refusal.version == self.program.version());
            standing.map(|refusal| refusal.why.clone())
        })
    }
}

async fn until_empty(session: Session) {
    while !session.is_empty() {
        sleep(LOOK_EVERY).await;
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
            sleep(LOOK_EVERY).await;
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
