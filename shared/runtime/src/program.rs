//! Runs a user's program, with no shell, for a bounded time and a bounded output.

use std::io;
use std::process::{ExitStatus, Stdio};

use encoding_rs_io::DecodeReaderBytes;
use headcount_config::{CommandLine, SecretVariables, Variables};
use headcount_core::Failure;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::Context;
use crate::failures::{REPLY_BYTES, REPLY_TIMEOUT, Redactor, too_large, too_slow};

/// `EX_TEMPFAIL`: the program has changed nothing, and the same call may succeed later.
const TRY_AGAIN: i32 = 75;

/// The environment in which a back end's programs run.
pub(crate) struct Runner {
    pub context: Context,
    pub env: Variables,
    pub secrets: SecretVariables,
}

pub(crate) struct Output {
    source: String,
    status: ExitStatus,
    output: Vec<u8>,
    errors: Vec<u8>,
    redactor: Redactor,
}

impl Output {
    /// A program that fails may have done part of its work.
    pub fn ok(self) -> Result<Self, Failure> {
        if self.status.success() {
            return Ok(self);
        }
        let last_line = self.errors.trim_ascii().rsplit(|&byte| byte == b'\n').next().filter(|line| !line.is_empty());
        let said = last_line.map(|line| format!(": {}", self.quote(&String::from_utf8_lossy(line))));
        let message = format!("{} failed ({}){}", self.source, self.status, said.unwrap_or_default());
        Err(if self.status.code() == Some(TRY_AGAIN) { Failure::not_yet(message) } else { Failure::uncertain(message) })
    }

    pub fn quote(&self, text: &str) -> String {
        self.redactor.quote(text)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let text = io::read_to_string(DecodeReaderBytes::new(&self.output[..]));
        let text = text.map_err(|_| Failure::uncertain(format!("{} output what is not text", self.source)))?;
        self.redactor.parse(&self.source, text.as_bytes())
    }

    pub fn is_object(&self) -> bool {
        self.output.contains(&b'{')
    }
}

/// Ends a program and all that it started, unless it has ended by itself.
struct KillOnDrop(Option<u32>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = killpg(Pid::from_raw(group as i32), Signal::SIGKILL);
        }
    }
}

impl Runner {
    /// Returns what it printed, whatever its exit status.
    pub async fn run(&self, line: &CommandLine, more: &[&str]) -> Result<Output, Failure> {
        let source = format!("the program {}", line.shown());
        let variables = self.context.variables(&self.env, &self.secrets).await?;
        let mut redactor = Redactor::default();
        self.secrets.keys().for_each(|name| redactor.add(&variables[name]));

        let mut command = Command::new(&line.program);
        command.args(&line.arguments).args(more).envs(&variables).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let unstarted = |error| Failure::refused(format!("{source} cannot be started: {error}"));
        let mut child = command.spawn().map_err(unstarted)?;
        let mut kill_on_drop = KillOnDrop(child.id());
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let mut output = Vec::new();
        let mut errors = Vec::new();
        let reading = async {
            futures::try_join!(read(stdout, &mut output, &source), read(stderr, &mut errors, &source)).map(drop)
        };
        // A worker that the program leaves running may hold its pipes open, so its exit is what ends the call.
        let ended = async {
            tokio::pin!(reading);
            let status = tokio::select! {
                read = &mut reading => match read {
                    Ok(()) => child.wait().await,
                    Err(failure) => return Err(failure),
                },
                status = child.wait() => {
                    kill_on_drop.0 = None;
                    tokio::time::timeout(OUTPUT_GRACE, reading).await.unwrap_or(Ok(()))?;
                    status
                }
            };
            kill_on_drop.0 = None;
            status.map_err(Failure::uncertain)
        };
        let status = tokio::time::timeout(REPLY_TIMEOUT, ended).await.map_err(|_| too_slow(&source))??;
        Ok(Output { source, status, output, errors, redactor })
    }
}

/// How long after a program's exit its pipes are still read.
const OUTPUT_GRACE: std::time::Duration = std::time::Duration::from_millis(500);

async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>, source: &str) -> Result<(), Failure> {
    if let Some(pipe) = pipe {
        pipe.take(REPLY_BYTES as u64 + 1).read_to_end(into).await.map_err(Failure::uncertain)?;
    }
    if into.len() > REPLY_BYTES { Err(too_large(source, REPLY_BYTES)) } else { Ok(()) }
}
