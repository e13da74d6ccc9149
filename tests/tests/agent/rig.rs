//! What these tests share: an account, a folder for jobs to leave traces in, and the scaler's part played by hand.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aws_sdk_sqs::types::QueueAttributeName::{ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible};
use headcount_protocol::{AgentRecord, Drain, Phase, Swap};
use headcount_store::{AgentBook, FileStore};
use headcount_testbed::{PATIENCE, Process, Scratch};
use headcount_tests::agents::agent_command;
use headcount_tests::aws::{Account, Proxy, shared_moto, unique};
use jiff::Timestamp;

/// A job that notes its start and its end in `log`, and between them waits for a file named after its body.
pub const HELD_JOB: &str =
    r#"read -r name; echo "start $name" >> log; until [ -e "$name" ]; do sleep 0.1; done; echo "end $name" >> log"#;

pub struct Rig {
    pub proxy: Proxy,
    pub account: Account,
    /// The agents' working folder.
    pub home: Scratch,
}

impl Rig {
    pub fn new() -> Result<Self> {
        Self::at(shared_moto())
    }

    pub fn at(moto: &str) -> Result<Self> {
        Ok(Self { proxy: Proxy::start(moto)?, account: Account::at(moto)?, home: Scratch::new()? })
    }

    pub async fn queue(&self, attributes: &[(&str, &str)]) -> Result<String> {
        self.account.create_queue(&unique("jobs"), attributes).await
    }

    /// The queue's (waiting, running).
    pub async fn counts(&self, queue: &str) -> Result<(u32, u32)> {
        let names = [ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible];
        let request = self.account.aws.sqs_client().get_queue_attributes().queue_url(queue);
        let counts = request.set_attribute_names(Some(names.to_vec())).send().await?.attributes.unwrap_or_default();
        Ok((counts[&names[0]].parse()?, counts[&names[1]].parse()?))
    }

    pub fn agent(&self) -> Result<Command> {
        let mut command = agent_command(self.proxy.url(), self.home.path())?;
        command.current_dir(self.home.path());
        Ok(command)
    }

    /// An agent whose record is [`Rig::record`].
    pub fn member(&self) -> Result<Command> {
        let mut command = self.agent()?;
        command.envs([("HEADCOUNT_POOL", "pool"), ("HEADCOUNT_STATE", "state"), ("HEADCOUNT_WORKER_ID", "one")]);
        Ok(command)
    }

    pub fn record(&self) -> Record {
        Record { book: AgentBook(Arc::new(FileStore::new(self.path("state")))), key: "pool/one".to_owned() }
    }

    pub fn run(&self, queue: &str, options: &[&str], script: &str) -> Result<Process> {
        Process::spawn(self.agent()?.args(["run", "--queue", queue]).args(options).args(["--", "sh", "-c", script]))
    }

    /// Puts a program in place in one step.
    pub fn install(&self, name: &str, contents: &str) -> Result<()> {
        let draft = self.home.write("draft", contents)?;
        std::fs::set_permissions(&draft, PermissionsExt::from_mode(0o755))?;
        Ok(std::fs::rename(draft, self.path(name))?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn log(&self) -> Vec<String> {
        self.read("log").lines().map(str::to_owned).collect()
    }

    pub fn until_logged(&self, process: &mut Process, line: &str) -> Result<()> {
        process.wait_until(line, |_| self.log().iter().any(|logged| logged == line))
    }

    /// Lets the [`HELD_JOB`] with this body end.
    pub fn release(&self, name: &str) -> Result<()> {
        self.home.write(name, "").map(drop)
    }
}

/// `command`, as the last arguments of `wrapper`.
pub fn under(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.current_dir(command.get_current_dir().unwrap());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer
}

pub fn append(path: &std::path::Path, line: &str) {
    let mut file = std::fs::File::options().append(true).create(true).open(path).unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// A zombie counts as gone.
pub fn is_running(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|&letter| letter != b'Z')
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !condition().await? {
        ensure!(began.elapsed() < PATIENCE, "timed out waiting for {what}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// One agent's record.
pub struct Record {
    pub book: AgentBook,
    pub key: String,
}

impl Record {
    pub async fn read(&self) -> Result<AgentRecord> {
        Ok(self.book.read(std::slice::from_ref(&self.key)).await?.remove(0))
    }

    pub async fn phase(&self) -> Result<Option<Phase>> {
        Ok(self.read().await?.drain.map(|drain| drain.phase))
    }

    pub async fn trouble(&self) -> Result<Option<String>> {
        Ok(self.read().await?.report.and_then(|report| report.trouble))
    }

    pub async fn set_drain(&self, to: Option<Drain>) -> Result<()> {
        eventually("the swap", async || {
            Ok(self.book.swap(&self.key, Swap { from: self.read().await?.drain, to }).await?.0)
        })
        .await
    }

    pub async fn ask(&self) -> Result<()> {
        self.set_drain(Some(Drain::asked(Timestamp::now()))).await
    }

    pub async fn until_confirmed(&self) -> Result<()> {
        eventually("the confirmation", async || Ok(self.phase().await? == Some(Phase::Confirmed))).await
    }

    /// Waits for a report made from now on, so that the agent has had its chance to act.
    pub async fn until_next_report(&self) -> Result<()> {
        let now = Timestamp::now();
        eventually("a report", async || Ok(self.read().await?.report.is_some_and(|report| report.at > now))).await
    }
}
