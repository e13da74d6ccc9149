//! Runs each job as a process, with the body on its standard input.

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Group, Orphan, Program, Reaper};
use crate::jobs::{Message, Runner};

/// From SIGTERM to SIGKILL, for a job that must end.
const GRACE: Duration = Duration::from_secs(5);

pub struct CommandRunner {
    pub program: Program,
    pub reaper: Reaper,
}

#[async_trait]
impl Runner for CommandRunner {
    async fn run(&self, queue: &str, message: &Message, stop: CancellationToken) -> Result<(), String> {
        let mut command = Command::from(self.program.command());
        command.envs(environment(queue, message)).process_group(0).stdin(Stdio::piped());
        let mut child = command.spawn().map_err(|error| format!("{} cannot be started: {error}", self.program))?;
        let group = Group::led_by(child.id().ok_or("it has no process id")?);
        self.reaper.watch(group, Orphan::Kill);

        let input = child.stdin.take();
        let feed = async {
            // A job need not read its body.
            let _ = input?.write_all(message.body.as_bytes()).await;
            None::<()>
        };
        let status = tokio::select! {
            biased;
            Some(()) = feed => None,
            status = child.wait() => Some(status),
            () = stop.cancelled() => None,
        };
        if status.is_none() {
            end(&mut child, group).await;
        }
        self.reaper.forget(group);
        match status.ok_or("it was stopped")?.map_err(|error| error.to_string())? {
            status if status.success() => Ok(()),
            status => Err(status.to_string()),
        }
    }
}

async fn end(child: &mut Child, group: Group) {
    group.signal(Signal::SIGTERM);
    let all_gone = async {
        let _ = child.wait().await;
        while !group.is_empty() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    if timeout(GRACE, all_gone).await.is_err() {
        group.signal(Signal::SIGKILL);
        let _ = child.wait().await;
    }
}

/// Every name has our prefix, so a sender cannot set `PATH` or `LD_PRELOAD`.
fn environment(queue: &str, message: &Message) -> impl Iterator<Item = (String, String)> {
    let facts = [
        ("QUEUE", queue.to_owned()),
        ("MESSAGE_ID", message.id.clone()),
        ("RECEIVE_COUNT", message.receives.to_string()),
        ("SENT_AT", message.sent.map(|sent| sent.to_string()).unwrap_or_default()),
        ("GROUP_ID", message.group.clone().unwrap_or_default()),
        ("ATTRIBUTES", serde_json::json!(message.attributes).to_string()),
    ];
    let attributes = message.attributes.iter().map(|(name, value)| {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        (format!("HEADCOUNT_ATTRIBUTE_{name}"), value.clone())
    });
    facts.into_iter().map(|(name, value)| (format!("HEADCOUNT_{name}"), value)).chain(attributes)
}
