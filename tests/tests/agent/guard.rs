//! `guard` around workers that know nothing of Headcount: Celery on SQS, and a shell loop with util-linux's `flock`.

use std::process::Command;

use anyhow::Result;
use headcount_protocol::Phase;
use headcount_testbed::{Process, Run, SafeEnv, Signal, Tool, binary, wait_until};

use crate::rig::{HELD_JOB, Rig, eventually, is_running};

const WORKER: &str = "celery -A celery_app worker -c 1 --without-mingle --without-gossip --without-heartbeat";

struct Celery {
    rig: Rig,
    queue: String,
    path: String,
}

impl Celery {
    async fn new() -> Result<Self> {
        let rig = Rig::new()?;
        rig.home.write("celery_app.py", include_str!("celery_app.py"))?;
        Ok(Self { queue: rig.queue(&[]).await?, path: Tool::PythonWorkers.install()?.search_path(), rig })
    }

    fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(self.rig.home.path()).env("PATH", &self.path).env("QUEUE_URL", &self.queue)
    }

    fn send(&self, name: &str) -> Result<()> {
        let mut call = Command::new("celery");
        self.prepare(call.safe_env(self.rig.proxy.url())).args(["-A", "celery_app", "call", "held", "--args"]);
        call.arg(format!("[{name:?}]")).read().map(drop)
    }

    fn guard<'a>(&self, way: impl IntoIterator<Item = &'a str>) -> Result<Process> {
        Process::spawn(self.prepare(&mut self.rig.member()?).arg("guard").args(way))
    }

    /// A drain waits for a job whose message is already deleted; a cancel brings the worker back.
    async fn drain_and_cancel(&self, guard: &mut Process, stop_began: &str) -> Result<()> {
        let (rig, record) = (&self.rig, self.rig.record());
        self.send("first")?;
        rig.until_logged(guard, "start first")?;
        eventually("Celery's early delete", async || Ok(rig.counts(&self.queue).await? == (0, 0))).await?;
        record.ask().await?;
        guard.wait_for_output(stop_began)?;
        record.until_next_report().await?;
        assert_eq!(record.phase().await?, Some(Phase::Asked));
        rig.release("first")?;
        record.until_confirmed().await?;
        self.send("second")?;
        record.until_next_report().await?;
        assert_eq!(rig.log(), ["start first", "end first"]);
        record.set_drain(None).await?;
        rig.until_logged(guard, "start second")
    }
}

#[tokio::test]
async fn wrapped_celery_is_drained_restarted_and_never_left_unguarded() -> Result<()> {
    let celery = Celery::new().await?;
    let (rig, record) = (&celery.rig, celery.rig.record());
    let wrapped = || ["--"].into_iter().chain(WORKER.split(' '));
    let mut guard = celery.guard(wrapped())?;
    celery.drain_and_cancel(&mut guard, "Warm shutdown").await?;

    guard.signal(Signal::SIGKILL)?;
    record.ask().await?;
    let mut next = celery.guard(wrapped())?;
    next.wait_for_output("waiting for an earlier agent")?;
    assert_eq!(record.phase().await?, Some(Phase::Asked));
    rig.release("second")?;
    record.until_confirmed().await?;
    assert_eq!(rig.log().last().unwrap(), "end second");
    assert!(!next.output().contains("started the worker"));
    assert!(next.terminate()?.success());
    Ok(())
}

/// A daemon leaves its process group, so nothing else would end it after a failed test.
struct Daemon<'a>(&'a Rig);

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = (self.0.release("first"), self.0.release("second"));
        if let Ok(pid) = self.0.read("celery.pid").trim().parse() {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGTERM);
        }
    }
}

#[tokio::test]
async fn celery_as_a_service_is_stopped_and_started_by_its_own_commands() -> Result<()> {
    let celery = Celery::new().await?;
    let (rig, _daemon) = (&celery.rig, Daemon(&celery.rig));
    let files = "--pidfile=celery.pid --logfile=celery.log";
    let start = format!("{WORKER} --detach {files}");
    let stop = format!("celery multi stopwait worker {files}");
    let mut guard = celery.guard(["--start", &start, "--stop", &stop])?;
    celery.drain_and_cancel(&mut guard, "stopping the service").await?;

    // The service outlives its guard, so the next guard must stop it before it confirms.
    guard.signal(Signal::SIGKILL)?;
    rig.record().ask().await?;
    let pid = rig.read("celery.pid");
    let mut next = celery.guard(["--start", &start, "--stop", &stop])?;
    next.wait_for_output("stopping the service")?;
    assert!(is_running(&pid));
    rig.release("second")?;
    rig.record().until_confirmed().await?;
    assert!(!is_running(&pid) && rig.log().last().unwrap() == "end second");
    Ok(())
}

#[tokio::test]
async fn loops_that_use_the_lock_finish_their_jobs_and_stay_shut_out_when_the_guard_dies() -> Result<()> {
    let rig = Rig::new()?;
    let record = rig.record();
    rig.home.write("job", HELD_JOB)?;
    let start_guard = || Process::spawn(rig.member()?.args(["guard", "--lock", "gate"]));
    let mut guard = start_guard()?;
    guard.wait_for_output("taking jobs")?;
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.safe_env(rig.proxy.url()).env("AGENT", binary("headcount-agent")?);
        Process::spawn(command.current_dir(rig.home.path()).args(["-c", script]))
    };
    let _loops = [
        shell(
            "while sleep 0.1; do echo flock | flock --shared gate sh -c 'test -s gate && sh job'; echo >> tries; done",
        )?,
        shell(r#"while sleep 0.1; do echo ask | "$AGENT" ask --lock gate -- sh job; done"#)?,
    ];
    guard.wait_until("both jobs", |_| rig.log().len() == 2)?;
    record.ask().await?;
    guard.wait_for_output("draining")?;
    for name in ["flock", "ask"] {
        record.until_next_report().await?;
        assert_eq!(record.phase().await?, Some(Phase::Asked));
        rig.release(name)?;
    }
    record.until_confirmed().await?;

    guard.signal(Signal::SIGKILL)?;
    let tries = rig.read("tries").len();
    wait_until("more tries", || rig.read("tries").len() > tries + 5)?;
    assert_eq!(rig.log().len(), 4);
    record.set_drain(None).await?;
    let mut next = start_guard()?;
    next.wait_until("both loops", |_| {
        ["start flock", "start ask"].iter().all(|line| rig.log()[4..].contains(&line.to_string()))
    })
}

#[test]
fn a_wrapped_worker_that_ends_by_itself_ends_the_guard() -> Result<()> {
    let rig = Rig::new()?;
    let mut guard = Process::spawn(rig.member()?.args(["guard", "--", "sh", "-c", "exit 7"]))?;
    assert_eq!(guard.wait()?.code(), Some(1));
    assert!(guard.output().contains("sh ended by itself (exit status: 7)"), "{}", guard.output());
    Ok(())
}

#[test]
fn a_guard_that_is_stopped_hands_over_to_the_next_and_the_last_leaves_no_lock() -> Result<()> {
    let rig = Rig::new()?;
    let start = || Process::spawn(rig.member()?.args(["guard", "--", "sleep", "600"]));
    let mut first = start()?;
    first.wait_for_output("started the worker")?;
    let mut second = start()?;
    second.wait_for_output("waiting for an earlier agent")?;
    assert!(first.terminate()?.success());
    second.wait_for_output("started the worker")?;
    let lock = rig.path("headcount-agent-pool%one.lock");
    assert!(lock.exists());
    assert!(second.terminate()?.success() && !lock.exists());
    Ok(())
}

/// Takes signals and sets its title as Sidekiq 6.4 does. Its one job lasts until the file `done` is there.
const LIKE_SIDEKIQ: &str = r#"$| = 1;
    $SIG{TSTP} = sub { $quiet = " stopping"; print "got TSTP\n" };
    $SIG{TERM} = sub { print "got TERM with $busy busy\n"; exit };
    while (1) {
        $busy = -e "done" ? 0 : 1;
        $0 = "sidekiq 6.4.1 shop [$busy of 10 busy]$quiet";
        print "fetching\n" unless $said++;
        select undef, undef, undef, 0.1;
    }"#;

#[tokio::test]
async fn sidekiq_is_quieted_and_gets_its_signal_once_idle_unless_the_guard_itself_is_stopped() -> Result<()> {
    for cause in [None, Some(Signal::SIGKILL), Some(Signal::SIGTERM)] {
        let rig = Rig::new()?;
        let mut guard = Process::spawn(rig.member()?.args(["guard", "--", "perl", "-e", LIKE_SIDEKIQ]))?;
        guard.wait_for_output("started the worker")?;
        guard.wait_for_output("fetching")?;
        match cause {
            None => rig.record().ask().await?,
            Some(signal) => guard.signal(signal)?,
        }
        if cause != Some(Signal::SIGTERM) {
            wait_until("the quiet signal", || guard.output().contains("got TSTP"))?;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            rig.release("done")?;
        }
        wait_until("the stop signal", || guard.output().contains("got TERM"))?;
        let busy = u32::from(cause == Some(Signal::SIGTERM));
        assert!(guard.output().contains(&format!("got TERM with {busy} busy")), "{cause:?}: {}", guard.output());
    }
    Ok(())
}
