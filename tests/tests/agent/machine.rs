//! The agent's machine: its identity, its marker, its lifecycle and Spot notices.

use std::time::Duration;

use anyhow::Result;
use headcount_store::{AgentBook, Update};
use headcount_testbed::{NOWHERE, Process};
use headcount_tests::agents::{MockMetadata, instance_arn};
use headcount_tests::aws::{Fault, Proxy, unique};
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
    assert_eq!(record.phase().await?, Some(headcount_protocol::Phase::Asked));
    rig.release("first")?;
    record.until_confirmed().await?;
    assert_eq!((rig.log().len(), rig.counts(&queue).await?), (2, (1, 0)));
    Ok(())
}

#[test]
fn a_dyno_a_task_and_a_pod_know_their_ids_and_only_a_member_on_ec2_reads_instance_metadata() -> Result<()> {
    let (rig, ecs, ec2) = (Rig::new()?, Proxy::start(NOWHERE)?, Proxy::start(NOWHERE)?);
    ecs.intercept(|_| Some(Fault::Reply(r#"{"TaskARN": "arn:aws:ecs:us-east-1:1:task/default/158d"}"#.to_owned())));
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let guard = || {
        let mut command = rig.agent()?;
        command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", ec2.url()).args(["guard", "--lock", "gate"]);
        anyhow::Ok(command)
    };
    for (variable, value, id) in [
        ("DYNO", "worker.3", "worker.3"),
        ("ECS_CONTAINER_METADATA_URI_V4", ecs.url(), "158d"),
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1", &host),
    ] {
        let mut agent = Process::spawn(guard()?.env(variable, value).args(["--pool", "p", "--state", "state"]))?;
        agent.wait_for_output(&format!("key=\"p/{id}\""))?;
    }
    Process::spawn(&mut guard()?)?.wait_for_output("taking jobs")?;
    assert!(ec2.calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_marker_file_turns_a_drain_down() -> Result<()> {
    let rig = Rig::new()?;
    let record = rig.record();
    rig.home.write("keep", "")?;
    record.ask().await?;
    Process::spawn(rig.member()?.args(["guard", "--lock", "gate"]))?.wait_for_output("taking jobs")?;
    let record = record.read().await?;
    assert!(record.drain.is_none() && record.report.unwrap().exempt);
    Ok(())
}

#[tokio::test]
async fn with_a_worker_id_the_key_is_the_one_that_the_pools_fleet_uses() -> Result<()> {
    const ID: &str = "i-0123456789abcdef0";
    let (metadata, arn, named) = (MockMetadata::start(ID)?, instance_arn(ID), format!("pool/{ID}"));
    metadata.give_spot_notice(Timestamp::now() + Duration::from_secs(120));
    for (fleet, id, key, is_ec2) in [
        (None, ID, arn.as_str(), true),
        (None, &arn, &arn, true),
        (Some("asg workers"), ID, &arn, true),
        (Some("spot-fleet sfr-1"), "host-7", &arn, true),
        (Some("command workers"), ID, &named, true),
        (Some("processes workers"), "one", "pool/one", false),
        (None, "one", "pool/one", false),
    ] {
        let (rig, front) = (Rig::new()?, Proxy::start(metadata.url())?);
        let terms = Update { set: vec![("fleet".into(), fleet.map(|it| format!("{it:?}")))], ..Update::default() };
        rig.record().book.0.update("terms#pool", &terms).await?;
        let mut command = rig.member()?;
        command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", if is_ec2 { metadata.url() } else { front.url() });
        let mut agent = Process::spawn(command.env("HEADCOUNT_WORKER_ID", id).args(["guard", "--lock", "gate"]))?;
        agent.wait_for_output(if is_ec2 { "Spot interruption" } else { "taking jobs" })?;
        assert!(agent.output().contains(&format!("key={key:?}")), "{fleet:?}: {}", agent.output());
        assert!(front.calls().is_empty());
    }
    Ok(())
}
