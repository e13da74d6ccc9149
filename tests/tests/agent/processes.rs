//! All of a job ends with it and is collected, and signals stop the agent gracefully.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use headcount_testbed::{Process, Run, Signal, wait_until};

use crate::rig::{HELD_JOB, Rig, is_running, under};

/// Leaves four processes, whose ids it logs: in its group, in a group of their own with and without its environment,
/// and in a session of their own.
const SPRAWL: &str = r#"rest='echo $$ >> log; exec sleep 60'
    sh -c "$rest" & timeout 60 sh -c "$rest" & env -i timeout 60 sh -c "$rest" &
    until [ "$(cat log | wc -l)" = 3 ]; do sleep 0.1; done
    setsid sh -c "$rest" &
    until [ "$(cat log | wc -l)" = 4 ]; do sleep 0.1; done"#;

async fn sprawl(options: &[&str], ending: &str) -> Result<(Rig, Process)> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "600")]).await?;
    rig.account.send(&queue, ["x"]).await?;
    let mut agent = rig.run(&queue, options, &format!("{SPRAWL}; {ending}"))?;
    agent.wait_until("the job's processes", |_| rig.log().len() == 4)?;
    Ok((rig, agent))
}

/// Which of the job's processes are there, be it as zombies.
fn left(rig: &Rig) -> Vec<bool> {
    rig.log().iter().map(|pid| Path::new("/proc").join(pid).exists()).collect()
}

#[tokio::test]
async fn nothing_is_left_of_a_job_that_is_killed_or_times_out() -> Result<()> {
    for (options, ending, said) in
        [(&[][..], "kill -KILL $$", "SIGKILL"), (&["--job-timeout", "4s"], "wait", "ran past the job timeout")]
    {
        let (rig, mut agent) = sprawl(options, ending).await?;
        agent.wait_for_output(said)?;
        assert_eq!(left(&rig), [false; 4], "{ending}");
    }
    Ok(())
}

#[tokio::test]
async fn only_a_daemon_outlives_a_job_that_went_well() -> Result<()> {
    let (rig, mut agent) = sprawl(&[], "exit 0").await?;
    agent.wait_for_output("job done")?;
    assert_eq!(left(&rig), [false, false, false, true]);
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(rig.log()[3].parse()?), Signal::SIGKILL)?;
    // The agent has become its parent, as a container's first process would.
    agent.wait_until("the daemon to be collected", |_| left(&rig) == [false; 4])
}

#[tokio::test]
async fn nothing_is_left_of_the_job_of_a_killed_agent() -> Result<()> {
    let (rig, mut agent) = sprawl(&[], "wait").await?;
    let began = std::time::Instant::now();
    agent.signal(Signal::SIGKILL)?;
    wait_until("the job to end", || !rig.log().iter().any(|pid| is_running(pid)))?;
    assert!(began.elapsed().as_secs() < 40, "they ended by themselves");
    Ok(())
}

#[test]
fn a_guard_collects_its_workers_orphans() -> Result<()> {
    let rig = Rig::new()?;
    let worker = "(sleep 1 & echo $! >> log); exec sleep 600";
    let mut guard = Process::spawn(rig.agent()?.args(["guard", "--", "sh", "-c", worker]))?;
    guard.wait_until("the orphan to be collected", |_| left(&rig) == [false])?;
    assert!(!Command::new("ps").args(["-o", "stat=", "--ppid", &guard.id().to_string()]).read()?.contains('Z'));
    Ok(())
}

#[tokio::test]
async fn sighup_lets_a_job_finish() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[]).await?;
    rig.account.send(&queue, ["run"]).await?;
    let worker = format!("trap : TERM; echo guard | ({HELD_JOB})");
    let run = rig.run(&queue, &[], HELD_JOB)?;
    let guard = Process::spawn(rig.agent()?.args(["guard", "--", "sh", "-c", &worker]))?;
    for (name, mut agent) in [("run", run), ("guard", guard)] {
        rig.until_logged(&mut agent, &format!("start {name}"))?;
        agent.signal(Signal::SIGHUP)?;
        agent.wait_for_output("told to stop")?;
        rig.release(name)?;
        assert!(agent.wait()?.success());
        assert_eq!(rig.log().last(), Some(&format!("end {name}")));
    }
    assert_eq!(rig.counts(&queue).await?, (0, 0));
    Ok(())
}

#[tokio::test]
async fn under_nohup_sighup_stops_nothing() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[]).await?;
    let mut agent =
        Process::spawn(&mut under(&["nohup"], rig.agent()?.args(["run", "--queue", &queue, "--", "true"])))?;
    agent.wait_for_output("taking jobs")?;
    agent.signal(Signal::SIGHUP)?;
    rig.account.send(&queue, ["x"]).await?;
    agent.wait_for_output("job done")?;
    assert!(!agent.output().contains("told to stop"));
    Ok(())
}
