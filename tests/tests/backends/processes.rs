//! The processes fleet, with real processes.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use headcount_core::{Victims, WorkerState};
use headcount_engine::Fleet;
use headcount_testbed::{Process, Scratch};
use headcount_tests::contract::{Fault, FleetDriver, check_fleet, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::*;

/// Notes its pid in a file named by its id, and runs until the test's folder is gone.
const IDLE: &str = r#"echo $$ > "up/$HEADCOUNT_WORKER_ID"; while [ -d "$PWD" ]; do sleep 0.2; done"#;

struct Driver {
    folder: Scratch,
    script: String,
}

impl Driver {
    fn start(script: &str) -> Result<Self> {
        let driver = Self { folder: Scratch::new()?, script: script.to_owned() };
        fs::create_dir(driver.path("up"))?;
        Ok(driver)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn fleet(&self, shell: &str) -> Result<Arc<dyn Fleet>> {
        let (script, directory) = (&self.script, self.folder.path());
        let settings =
            format!(r#"kind = "processes", command = ["{shell}", "-c", {script:?}], directory = {directory:?}"#);
        fleet_in(&context(&self.path("state")), &settings)
    }

    fn pid(&self, worker: &str) -> Result<Pid> {
        Ok(Pid::from_raw(fs::read_to_string(self.path("up").join(worker))?.trim().parse()?))
    }

    /// Grows the fleet to one worker, and waits until that is up.
    async fn one(&self) -> Result<(Arc<dyn Fleet>, String, Pid)> {
        let fleet = self.connect().await?;
        fleet.resize(1).await?;
        let worker = live(&observe(&fleet).await?).pop().context("no worker")?;
        let pid = eventually(async || self.pid(&worker)).await?;
        Ok((fleet, worker, pid))
    }
}

/// A zombie counts as there.
async fn is_gone(pid: Pid) -> Result<()> {
    until(async || Ok(kill(pid, None).is_err())).await
}

#[async_trait(?Send)]
impl FleetDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Fleet>> {
        self.fleet("sh")
    }

    async fn connect_with(&self, _: Fault) -> Result<Option<Arc<dyn Fleet>>> {
        Ok(None)
    }

    async fn running(&self) -> Result<BTreeSet<String>> {
        let ids = fs::read_dir(self.path("up"))?.flatten().map(|file| file.file_name().display().to_string());
        Ok(ids.filter(|id| self.pid(id).is_ok_and(|pid| kill(pid, None).is_ok())).collect())
    }

    fn victims(&self) -> Victims {
        Victims::Named
    }
}

#[tokio::test]
async fn processes_keep_the_contract() -> Result<()> {
    check_fleet(Driver::start(IDLE)?).await
}

#[tokio::test]
async fn a_reading_writes_nothing_and_a_worker_is_told_its_pool() -> Result<()> {
    let driver = Driver::start(&format!(r#"echo "$HEADCOUNT_POOL $HEADCOUNT_STATE"; {IDLE}"#))?;
    observe(&driver.connect().await?).await?;
    assert!(!driver.path("state.workers").exists());
    driver.one().await?;
    let log = fs::read_to_string(driver.path("state.workers/jobs/output.log"))?;
    assert_eq!(log, format!("jobs {}\n", driver.path("state").display()));
    Ok(())
}

#[tokio::test]
async fn a_worker_that_is_finishing_a_job_gets_one_signal_and_its_child_none() -> Result<()> {
    let job = r#"(while [ -d "$PWD" -a ! -e go ]; do sleep 0.1; done; touch finished) &"#;
    let script =
        format!(r#"trap 'echo >> signals' TERM; {job} echo $$ > "up/$HEADCOUNT_WORKER_ID"; until wait; do :; done"#);
    let driver = Driver::start(&script)?;
    let (fleet, worker, pid) = driver.one().await?;
    fleet.release(&worker, true).await?;
    eventually(async || Ok(fs::metadata(driver.path("signals"))?)).await?;
    driver.connect().await?.resize(0).await?;
    let reading = observe(&fleet).await?;
    assert_eq!((reading.desired, reading.workers[0].state), (0, WorkerState::Out));

    fs::write(driver.path("go"), "")?;
    is_gone(pid).await?;
    assert!(driver.path("finished").exists());
    assert_eq!(fs::read_to_string(driver.path("signals"))?, "\n");
    Ok(())
}

#[tokio::test]
async fn a_worker_behind_a_wrapper_is_not_left_running() -> Result<()> {
    let driver = Driver::start(&format!("sh -c 'trap \"touch asked; exit\" TERM; {IDLE}'; true"))?;
    let (fleet, worker, _) = driver.one().await?;
    fleet.release(&worker, true).await?;
    until(async || Ok(driver.path("asked").exists())).await
}

#[tokio::test]
async fn a_worker_that_dies_leaves_a_smaller_fleet_and_no_zombie() -> Result<()> {
    let driver = Driver::start(IDLE)?;
    let (fleet, worker, pid) = driver.one().await?;
    kill(pid, Signal::SIGKILL)?;
    is_gone(pid).await?;
    assert_eq!(observe(&fleet).await?.desired, 0);
    assert_ne!(driver.one().await?.1, worker);
    Ok(())
}

#[tokio::test]
async fn a_stranger_with_a_workers_old_pid_is_neither_counted_nor_signalled() -> Result<()> {
    let driver = Driver::start(IDLE)?;
    let (fleet, worker, _) = driver.one().await?;
    // Start times are kept in hundredths of a second.
    tokio::time::sleep(Duration::from_millis(50)).await;
    let mut stranger = Process::spawn(Command::new("sleep").arg("600"))?;
    let path = driver.path(&format!("state.workers/jobs/{worker}.json"));
    let mut record: Value = serde_json::from_slice(&fs::read(&path)?)?;
    record["pid"] = stranger.id().into();
    fs::write(path, record.to_string())?;

    assert_eq!(observe(&fleet).await?.workers, []);
    assert!(fleet.release(&worker, true).await.is_err());
    fleet.resize(0).await?;
    assert!(stranger.is_running());
    Ok(())
}

#[tokio::test]
async fn a_command_that_keeps_failing_is_retried_ever_more_slowly_and_explained() -> Result<()> {
    let (driver, started) = (Driver::start("echo >> starts; exit 7")?, Instant::now());
    let fleet = driver.connect().await?;
    eventually(async || {
        fleet.resize(1).await?;
        let reading = observe(&fleet).await?;
        let explained = reading.launch_failure.is_some_and(|why| why.contains("exit status: 7"));
        ensure!(explained && reading.desired == 1 && fs::read(driver.path("starts"))?.len() >= 4);
        Ok(())
    })
    .await?;
    assert!(started.elapsed() >= Duration::from_secs(2 + 4));
    Ok(())
}

#[tokio::test]
async fn a_program_that_is_missing_is_refused_and_pointed_out() -> Result<()> {
    let driver = Driver::start("")?;
    let refused = driver.fleet("no-such-program")?.resize(2).await;
    assert_fails(refused, headcount_core::FailureKind::Refused, "no-such-program cannot be started");
    assert_says(&fleet_advice(r#"kind = "processes", command = "no-such-program""#).await?, "there is no program");
    assert_eq!(fleet_advice(r#"kind = "processes", command = "sh""#).await?, "");
    Ok(())
}

#[tokio::test]
async fn the_work_of_a_workers_child_shows_as_cpu_use() -> Result<()> {
    let spin = r#"(while [ -d "$PWD" -a ! -e rest ]; do :; done) &"#;
    let driver = Driver::start(&format!("{spin} {IDLE}"))?;
    let (fleet, worker, _) = driver.one().await?;
    let cpu = async || fleet.cpu(&[]).await?.get(worker.as_str()).copied().context("no figure");
    until(async || Ok(cpu().await? >= 10.0)).await?;
    fs::write(driver.path("rest"), "")?;
    until(async || Ok(cpu().await? < 10.0)).await
}
