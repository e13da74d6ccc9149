//! Handing a group back while the drain hook holds a worker, which removing the hook would end.

use std::process::Command;

use headcount_core::{Failure, FailureKind};
use headcount_engine::Engine;
use headcount_testbed::{Process, Run, SafeEnv, Scratch, binary};
use headcount_tests::aws::{Fault, HeldInstance};
use jiff::Timestamp;

use crate::rig::{Rig, assert_says};

const AGENTS: &str = "workers = 'agent'";
const HEARTBEAT: &str = "RecordLifecycleActionHeartbeat";
const DELETE_HOOK: &str = "DeleteLifecycleHook";

async fn hold(rig: &Rig) -> HeldInstance {
    HeldInstance::in_group(&rig.account, &rig.name, &rig.name, &rig.proxy).await.unwrap()
}

async fn leave(engine: &Engine) -> Result<(), Failure> {
    engine.leave(engine.pools().next().unwrap()).await.map(drop)
}

#[tokio::test]
async fn a_busy_worker_keeps_its_hook_its_drain_and_its_heartbeat_until_its_job_ends() {
    // The file may have stopped naming agents since the hook was added.
    for settings in [AGENTS, "workers = 'unknown'"] {
        let rig = Rig::with_group(2).await;
        rig.tick(&rig.engine("min = 2\nworkers = 'agent'")).await;
        let (held, engine) = (hold(&rig).await, rig.engine(settings));
        for round in 1..=3 {
            held.report_busy(rig.now()).await.unwrap();
            let waiting = leave(&engine).await.unwrap_err();
            assert_eq!(waiting.kind, FailureKind::NotYet, "{waiting}");
            assert_says(waiting, &[&held.id, "until its jobs have ended"]);
            assert_eq!(held.report_busy(rig.now()).await.unwrap().map(|drain| drain.at), Some(rig.now()));
            assert_eq!(rig.proxy.count(HEARTBEAT), round);
            rig.advance(160);
        }
        assert_eq!((rig.proxy.count(DELETE_HOOK), rig.proxy.count("DeleteTags")), (0, 0));
        assert_eq!(rig.proxy.count("ResumeProcesses"), 1, "the rest is handed back at once");

        held.finish_job(rig.now()).await.unwrap();
        leave(&engine).await.unwrap();
        assert_eq!((rig.proxy.count("CompleteLifecycleAction"), rig.proxy.count(DELETE_HOOK)), (1, 1));
        assert_eq!(rig.account.group(&rig.name).await.unwrap().tags(), []);
    }
}

#[tokio::test]
async fn a_worker_with_no_agent_to_ask_is_held_while_jobs_run_and_then_until_the_hook_times_out() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine(AGENTS);
    rig.tick(&engine).await;
    let held = hold(&rig).await;
    rig.pretend_counts(0, 1, 0);
    assert_says(leave(&engine).await.unwrap_err(), &["while it may have a job"]);

    // Its agent falls silent, or its clock is wrong.
    held.report_busy(rig.now()).await.unwrap();
    rig.advance(600);
    assert_says(leave(&engine).await.unwrap_err(), &["while it may have a job"]);
    assert_eq!(rig.proxy.count(HEARTBEAT), 2);

    rig.pretend_counts(0, 0, 0);
    rig.advance(600);
    rig.proxy.take_calls();
    assert_says(leave(&engine).await.unwrap_err(), &["until the hook times out"]);
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn a_termination_that_begins_as_the_protection_is_lifted_keeps_the_hook() {
    let rig = Rig::with_group(1).await;
    let engine = rig.engine(AGENTS);
    rig.tick(&engine).await;
    let mut unprotected = false;
    rig.proxy.intercept(move |call| {
        unprotected |= call.action == "SetInstanceProtection";
        let terminating = Fault::edit(|xml| xml.replace(">InService<", ">Terminating:Wait<"));
        (unprotected && call.action == "DescribeAutoScalingGroups").then_some(terminating)
    });
    assert_eq!(leave(&engine).await.unwrap_err().kind, FailureKind::NotYet);
    assert_eq!(rig.proxy.count(DELETE_HOOK), 0);
}

#[tokio::test]
async fn uninstall_says_what_it_waits_for_and_outlasts_a_bad_call() -> anyhow::Result<()> {
    let (rig, home) = (Rig::with_group(1).await, Scratch::new()?);
    home.write("headcount.toml", format!("state = 'dynamodb://{}'\n{}", rig.name, rig.toml(AGENTS)))?;
    let program = binary("headcount")?;
    let headcount = |words: &[&str]| {
        let mut command = Command::new(&program);
        command.safe_env(rig.proxy.url()).current_dir(home.path()).args(words);
        command
    };
    headcount(&["run", "--once"]).read()?;
    let held = hold(&rig).await;
    held.report_busy(Timestamp::now()).await?;

    let mut uninstall = Process::spawn(&mut headcount(&["uninstall"]))?;
    uninstall.wait_for_output(&format!("{} until its jobs have ended", held.id))?;
    assert_eq!((rig.proxy.count(HEARTBEAT), rig.proxy.count(DELETE_HOOK)), (1, 0));
    rig.proxy.inject_once("DescribeAutoScalingGroups", Fault::Deny);
    held.finish_job(Timestamp::now()).await?;
    assert!(uninstall.wait()?.success(), "{}", uninstall.output());
    assert_says(uninstall.output(), &["remove the drain hook", "remove the owner tag"]);
    Ok(())
}
