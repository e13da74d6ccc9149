//! What goes wrong on the worker is reported, and is not charged to its messages.

use anyhow::Result;
use headcount_testbed::Process;
use headcount_tests::aws::Fault;

use crate::rig::{Rig, eventually, under};

#[tokio::test]
async fn a_poll_that_is_denied_is_said_once_and_reported_until_it_is_allowed() -> Result<()> {
    let rig = Rig::new()?;
    let (queue, record) = (rig.queue(&[]).await?, rig.record());
    rig.account.send(&queue, ["x"]).await?;
    rig.proxy.inject("ReceiveMessage", Fault::Deny);
    let agent = Process::spawn(rig.member()?.args(["run", "--queue", &queue, "--", "true"]))?;
    let fix = "allow sqs:ReceiveMessage";
    eventually("the cause", async || Ok(record.trouble().await?.is_some_and(|cause| cause.contains(fix)))).await?;
    assert_eq!(agent.output().matches(fix).count(), 1);
    rig.proxy.heal();
    eventually("its end", async || Ok(record.trouble().await?.is_none())).await?;
    eventually("the job", async || Ok(rig.counts(&queue).await? == (0, 0))).await
}

#[tokio::test]
async fn a_program_that_the_system_will_not_run_costs_one_receive_and_stops_intake_until_it_is_mended() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "0")]).await?;
    rig.account.send(&queue, ["one", "two", "three"]).await?;
    rig.install("job", "\x7fELF\0for another machine")?;
    let mut agent = Process::spawn(rig.member()?.args(["run", "--queue", &queue, "--", "./job"]))?;
    let record = rig.record();
    eventually("the cause", async || Ok(record.trouble().await?.is_some_and(|it| it.contains("Exec format")))).await?;
    assert_eq!((rig.proxy.count("ReceiveMessage"), rig.counts(&queue).await?), (1, (3, 0)));
    rig.install("job", "#!/bin/sh\necho $HEADCOUNT_RECEIVE_COUNT >> log")?;
    agent.wait_until("every job", |_| rig.log().len() == 3)?;
    let mut receives = rig.log();
    receives.sort();
    assert_eq!(receives, ["1", "1", "2"]);
    Ok(())
}

#[tokio::test]
async fn a_job_whose_interpreter_has_just_gone_is_not_counted_as_failed() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "0")]).await?;
    rig.account.send(&queue, ["one", "two"]).await?;
    rig.install("interpreter", "#!/bin/sh\necho ran >> log\nrm interpreter")?;
    rig.install("job", "#!/usr/bin/env ./interpreter\n")?;
    let mut agent = Process::spawn(rig.member()?.args(["run", "--queue", &queue, "--", "./job"]))?;
    agent.wait_for_output("which is no program")?;
    rig.install("interpreter", "#!/bin/sh\necho ran >> log")?;
    agent.wait_until("both jobs", |_| rig.log().len() == 2)?;
    assert!(!agent.output().contains("job failed"), "{}", agent.output());
    Ok(())
}

#[tokio::test]
async fn slots_that_outgrow_the_limit_on_open_files_raise_it_or_are_refused() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "600")]).await?;
    rig.account.send(&queue, (0..40).map(|job| job.to_string())).await?;
    let start = |limit: &str| {
        let mut command = rig.agent()?;
        command.args(["run", "--queue", &queue, "--slots", "40", "--", "sh", "-c", "echo >> log; exec sleep 600"]);
        Process::spawn(&mut under(&["sh", "-c", &format!("ulimit {limit} && exec \"$@\""), "sh"], &command))
    };
    let mut refused = start("-n 32")?;
    assert_eq!(refused.wait()?.code(), Some(2));
    assert!(refused.output().contains("--slots 40 needs") && rig.proxy.calls().is_empty(), "{}", refused.output());
    let mut agent = start("-Sn 16")?;
    agent.wait_until("every job", |_| rig.log().len() == 40)?;
    assert!(!agent.output().contains("open files"), "{}", agent.output());
    Ok(())
}

#[tokio::test]
async fn an_agent_whose_state_file_is_lost_says_so_and_joins_the_next_one() -> Result<()> {
    let rig = Rig::new()?;
    let mut agent = Process::spawn(rig.member()?.args(["guard", "--lock", "gate"]))?;
    agent.wait_for_output("taking jobs")?;
    std::fs::remove_file(rig.path("state"))?;
    agent.wait_for_output("was deleted while in use")?;
    assert!(!rig.path("state").exists());
    let record = rig.record();
    record.ask().await?;
    record.until_confirmed().await
}
