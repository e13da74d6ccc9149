//! Child processes that cannot outlive the test that started them.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
pub use nix::sys::signal::Signal;
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;

use crate::{PATIENCE, Scratch, is_listening, wait_for};

/// Starts a shell, in a process group of its own, that runs `script` once its standard input closes. The kernel closes
/// that pipe however this process ends, so this covers Ctrl-C, SIGKILL and guards in statics without a signal handler.
pub(crate) fn on_exit(script: &str, argument: impl AsRef<OsStr>) -> Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "watchdog"])
        .arg(argument)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start /bin/sh")
}

/// A child in a process group of its own. The whole group is killed on drop, or when this process ends.
pub struct Process {
    name: String,
    child: Child,
    /// Leads the group, so the group's id cannot be reused while we hold it.
    watchdog: Child,
    log: Option<(PathBuf, Scratch)>,
}

impl Process {
    /// Starts `command` with its standard output and error collected for [`Self::output`], and no input.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let scratch = Scratch::new()?;
        let path = scratch.path().join("output");
        let log = std::fs::File::options().create(true).append(true).open(&path)?;
        let mut process = Self::spawn_as_is(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log))?;
        process.log = Some((path, scratch));
        Ok(process)
    }

    /// Starts `command` with whatever input and output it was given. Pipes are on [`Self::child`].
    pub fn spawn_as_is(command: &mut Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let mut watchdog = on_exit("kill -s KILL 0", "")?;
        match command.process_group(pid(&watchdog).as_raw()).spawn() {
            Ok(child) => Ok(Self { name, child, watchdog, log: None }),
            Err(error) => {
                watchdog.wait()?;
                Err(error).with_context(|| format!("cannot start {name}"))
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// All that it has printed so far, on either stream. Empty after [`Self::spawn_as_is`].
    pub fn output(&self) -> String {
        let bytes = self.log.as_ref().and_then(|(path, _)| std::fs::read(path).ok()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Signals the child alone, not the processes that it started.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        ensure!(self.is_running(), "{} has already ended:\n{}", self.name, self.output());
        Ok(kill(pid(&self.child), signal)?)
    }

    /// Waits, for at most [`PATIENCE`], until it ends by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let ended = wait_for(&format!("{} to end", self.name), PATIENCE, || self.child.try_wait().transpose());
        Ok(ended.map_err(|error| self.explain(error))??)
    }

    /// Sends SIGTERM and waits until it ends.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait()
    }

    /// Waits until `condition` holds. Fails with the process's output as soon as it ends, or after [`PATIENCE`].
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) -> Result<()> {
        wait_for(what, PATIENCE, || {
            let running = self.is_running();
            match condition(self) {
                true => Some(Ok(())),
                false => (!running).then(|| Err(anyhow!("it ended while we waited for {what}"))),
            }
        })
        .flatten()
        .map_err(|error| self.explain(error))
    }

    pub fn wait_for_port(&mut self, port: u16) -> Result<()> {
        self.wait_until(&format!("port {port}"), |_| is_listening(port))
    }

    pub fn wait_for_output(&mut self, text: &str) -> Result<()> {
        self.wait_until(&format!("the output {text:?}"), |process| process.output().contains(text))
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow!("{}: {error}. Its output:\n{}", self.name, self.output())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(pid(&self.watchdog), Signal::SIGKILL);
        // The child may have left the group.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.watchdog.wait();
    }
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Runs a command to its end, and makes a failure an error.
pub trait Run {
    /// Shows its output as it goes.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output. The error carries all that it printed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start {}", self.get_program().display()))?;
        ensure!(status.success(), "`{}` failed ({status})", command_line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot start {}", self.get_program().display()))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "`{}` failed ({}):\n{stdout}{stderr}", command_line(self), output.status);
        Ok(stdout.into_owned())
    }
}

fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
