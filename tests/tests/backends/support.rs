//! Connects back ends from the text that a user would write.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use futures::FutureExt;
use headcount_config::{Secret, StateLocation};
use headcount_core::spec::Pool;
use headcount_core::{Failure, FailureKind, FleetReading, QueueReading};
use headcount_engine::{Advice, Fleet, FleetExtras, Queue, QueueExtras};
use headcount_runtime::{Config, Context, LocalSecrets, SecretString, Secrets};
use headcount_testbed::{Process, Run, Scratch, Tool};
use headcount_tests::contract::eventually;

const ANY_QUEUE: &str = r#"{ kind = "custom", name = "jobs" }"#;
const ANY_FLEET: &str = r#"{ kind = "custom", name = "workers" }"#;

/// Tests share one environment, so here the value of "env:X" is X itself.
struct Literal;

#[async_trait]
impl Secrets for Literal {
    async fn reveal(&self, secret: &Secret) -> Result<SecretString, Failure> {
        match secret {
            Secret::Env(value) => Ok(value.replace('~', "=").into()),
            _ => LocalSecrets.reveal(secret).await,
        }
    }
}

/// A secret that [`Literal`] reveals as this text. Written plainly, a key would be refused as a misplaced password.
pub fn literal(text: &str) -> String {
    format!("env:{}", text.replace('=', "~"))
}

pub fn context(state: &Path) -> Context {
    Context::new(Arc::new(Literal), &StateLocation::File(state.to_owned()))
}

pub fn stateless() -> Context {
    context(Path::new("/dev/null/state"))
}

fn config(fleet: &str, queue: &str) -> Result<Config> {
    Ok(Config::parse(&format!("[pools.jobs]\nworkers = 'unknown'\nfleet = {fleet}\nqueues = [{queue}]"))?)
}

/// `settings` is what stands between the braces. The pool is called "jobs".
pub fn config_with_fleet(settings: &str) -> Result<Config> {
    config(&format!("{{ {settings} }}"), ANY_QUEUE)
}

fn config_with_queue(settings: &str) -> Result<Config> {
    config(ANY_FLEET, &format!("{{ {settings} }}"))
}

pub fn pool_with_queue(settings: &str) -> Result<Pool> {
    Ok(config_with_queue(settings)?.pools["jobs"].clone())
}

pub fn pool_with_fleet(settings: &str) -> Result<Pool> {
    Ok(config_with_fleet(settings)?.pools["jobs"].clone())
}

pub fn queue(settings: &str) -> Result<Arc<dyn Queue>> {
    let config = config_with_queue(settings)?;
    Ok(config.backends["jobs"].queues[0].connect(&stateless()).now_or_never().context("connecting waited")??)
}

pub fn fleet(settings: &str) -> Result<Arc<dyn Fleet>> {
    fleet_in(&stateless(), settings)
}

pub fn fleet_in(context: &Context, settings: &str) -> Result<Arc<dyn Fleet>> {
    let config = config_with_fleet(settings)?;
    let connecting = config.backends["jobs"].fleet.connect(&config.pools["jobs"], context);
    Ok(connecting.now_or_never().context("connecting waited")??)
}

pub async fn read(settings: &str) -> Result<QueueReading, Failure> {
    queue(settings).expect("valid settings").read(QueueExtras { age: true, ..QueueExtras::default() }).await
}

pub async fn observe(fleet: &Arc<dyn Fleet>) -> Result<FleetReading, Failure> {
    fleet.observe(FleetExtras::default()).await
}

pub fn live(reading: &FleetReading) -> Vec<String> {
    reading.workers.iter().filter(|worker| worker.is_live()).map(|worker| worker.id.to_string()).collect()
}

/// The problems that `inspect` finds, for a pool with default settings.
pub async fn queue_advice(settings: &str) -> Result<String> {
    Ok(problems(queue(settings)?.inspect(&pool_with_queue(settings)?).await))
}

pub async fn fleet_advice(settings: &str) -> Result<String> {
    Ok(problems(fleet(settings)?.inspect(&pool_with_fleet(settings)?).await))
}

pub fn troubles(reading: &FleetReading) -> Vec<Option<&str>> {
    reading.workers.iter().map(|worker| worker.trouble.as_deref()).collect()
}

fn problems(advice: Vec<Advice>) -> String {
    advice.into_iter().map(|advice| advice.problem + "\n").collect()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, Failure>, kind: FailureKind, words: &str) {
    let fits = result.as_ref().is_err_and(|failure| failure.kind == kind && failure.message.contains(words));
    assert!(fits, "expected {kind:?} with {words:?}, but got {result:?}");
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

/// The first reading that fits.
pub async fn read_until(queue: &Arc<dyn Queue>, fits: impl Fn(&QueueReading) -> bool) -> Result<QueueReading> {
    eventually(async || {
        let reading = queue.read(QueueExtras::default()).await?;
        ensure!(fits(&reading), "it still reads {reading:?}");
        Ok(reading)
    })
    .await
}

pub async fn until(condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
    eventually(async || condition().await?.then_some(()).context("the condition never held")).await
}

/// The folder of these tests, which holds their Python programs.
pub fn here() -> PathBuf {
    headcount_testbed::workspace_root().join("tests/tests/backends")
}

pub fn python() -> Result<Command> {
    let mut command = Tool::PythonQueues.install()?.command("python");
    command.current_dir(here()).env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONWARNINGS", "ignore");
    Ok(command)
}

/// `clients.py`, which publishes and holds jobs through a queue's own client library.
pub struct Client(Process);

impl Client {
    /// `library` may be followed by options for it, after a space.
    pub fn start(library: &str, url: &str, queue: &str) -> Result<Self> {
        let mut command = python()?;
        command.args(["clients.py", url, queue]).args(library.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut client = Self(Process::spawn_as_is(&mut command)?);
        client.order("send", 0)?;
        Ok(client)
    }

    pub fn order(&mut self, verb: &str, jobs: u64) -> Result<()> {
        let (child, mut answer) = (self.0.child(), String::new());
        writeln!(child.stdin.as_mut().context("no input")?, "{verb} {jobs}")?;
        BufReader::new(child.stdout.as_mut().context("no output")?).read_line(&mut answer)?;
        ensure!(answer == "done\n", "the client could not {verb}: {answer:?}");
        Ok(())
    }
}

/// Writes ca.pem, and server.pem with server.key for 127.0.0.1.
pub fn issue_certificate(folder: &Scratch) -> Result<()> {
    for particulars in [
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ] {
        make_certificate(folder, particulars)?;
    }
    Ok(())
}

pub fn make_certificate(folder: &Scratch, particulars: &str) -> Result<()> {
    let mut openssl = Tool::Kubernetes.install()?.command("openssl");
    openssl.current_dir(folder.path()).args(["req", "-x509", "-newkey", "rsa:2048", "-nodes"]);
    openssl.args(particulars.split_whitespace()).read().map(drop)
}
