//! The agent on an EC2 instance: its identity, its lifecycle and Spot notices.

use std::time::Duration;

use anyhow::Result;
use headcount_engine::AgentBook;
use headcount_testbed::Process;
use headcount_tests::agents::{MockMetadata, instance_arn};
use headcount_tests::aws::unique;
use jiff::Timestamp;

use crate::rig::{HELD_JOB, Record, Rig, eventually};

fn start(rig: &Rig, metadata: &MockMetadata, table: &str, queue: &str, slots: &str) -> Result<(Process, Record)> {
    let mut command = rig.agent()?;
    command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url());
    command.args(["run", "--pool", "pool", "--state", &format!("dynamodb://{table}"), "--slots", slots]);
    let agent = Process::spawn(command.args(["--queue", queue, "--", "sh", "-c", HELD_JOB]))?;
    Ok((agent, Record { book: AgentBook(rig.account.aws.store(table)), key: instance_arn("i-1") }))
}

#[tokio::test]
async fn a_spot_notice_stops_intake_lets_a_job_finish_and_hands_a_longer_one_back_in_time() -> Result<()> {
    let (rig, metadata) = (Rig::new()?, MockMetadata::start("i-1")?);
    let queue = rig.queue(&[("VisibilityTimeout", "3600")]).await?;
    rig.account.send(&queue, ["short", "long"]).await?;
    // There is no table yet, as before Headcount's first deploy.
    let (mut agent, _) = start(&rig, &metadata, &unique("state"), &queue, "2")?;
    agent.wait_until("both jobs", |_| rig.log().len() == 2)?;
    metadata.give_spot_notice(Timestamp::now() + Duration::from_secs(120));
    agent.wait_for_output("Spot interruption")?;
    rig.account.send(&queue, ["late"]).await?;
    rig.release("short")?;
    agent.wait_for_output("job done")?;
    assert_eq!(rig.counts(&queue).await?, (1, 1));

    // Moving the end nearer stands for the passing of time.
    metadata.give_spot_notice(Timestamp::now() + Duration::from_secs(20));
    eventually("the long job to go back", async || Ok(rig.counts(&queue).await? == (2, 0))).await?;
    assert_eq!(rig.log()[2..], ["end short"]);
    Ok(())
}

#[tokio::test]
async fn an_instance_that_is_being_terminated_takes_nothing_and_confirms_when_its_job_is_done() -> Result<()> {
    let (rig, metadata, table) = (Rig::new()?, MockMetadata::start("i-1")?, unique("state"));
    rig.account.create_table(&table).await?;
    let queue = rig.queue(&[]).await?;
    rig.account.send(&queue, ["first"]).await?;
    let (mut agent, record) = start(&rig, &metadata, &table, &queue, "1")?;
    rig.until_logged(&mut agent, "start first")?;
    metadata.set_lifecycle("Terminated");
    record.ask().await?;
    agent.wait_for_output("leaving service")?;
    agent.wait_for_output("Asked")?;
    rig.account.send(&queue, ["second"]).await?;
    record.until_next_report().await?;
    assert_eq!(record.phase().await?, Some(headcount_core::handshake::Phase::Asked));
    rig.release("first")?;
    record.until_confirmed().await?;
    assert_eq!((rig.log().len(), rig.counts(&queue).await?), (2, (1, 0)));
    Ok(())
}
