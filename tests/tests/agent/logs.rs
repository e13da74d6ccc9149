//! The log holds no secret, and holds up no job.

use std::io::Write;
use std::process::Stdio;

use anyhow::Result;
use headcount_testbed::{Process, Signal};
use headcount_tests::aws::Fault;
use nix::fcntl::{FcntlArg, fcntl};
use serde_json::json;

use crate::rig::{Rig, eventually};

#[tokio::test]
async fn a_refused_delete_is_said_once_and_at_trace_no_body_receipt_or_credential_is_logged() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "600")]).await?;
    rig.account.send(&queue, ["private-body", "private-body"]).await?;
    rig.proxy.intercept(|call| {
        let receipt = (call.action == "DeleteMessage").then(|| call.json()["ReceiptHandle"].clone())?;
        let receipt = receipt.as_str()?;
        let why =
            format!("Value {receipt} for parameter ReceiptHandle is invalid. Reason: The receipt handle has expired.");
        Some(Fault::Refuse("InvalidParameterValue", why))
    });
    let mut command = rig.agent()?;
    command
        .env("HEADCOUNT_LOG", "trace")
        .env("AWS_ACCESS_KEY_ID", "private-key")
        .env("AWS_SESSION_TOKEN", "private-token");
    let mut agent = Process::spawn(command.args(["run", "--queue", &queue, "--", "sleep", "1"]))?;
    agent.wait_until("both jobs", |agent| agent.output().matches("job done").count() == 2)?;
    let (log, deletes) = (agent.output(), rig.proxy.calls_of("DeleteMessage"));
    assert_eq!((deletes.len(), log.matches("The receipt handle has expired").count()), (2, 2), "{log}");
    assert!(!log.contains("private"), "{log}");
    for delete in deletes {
        assert!(!log.contains(&delete.json()["ReceiptHandle"].as_str().unwrap()[..20]), "{log}");
    }
    Ok(())
}

#[tokio::test]
async fn of_a_batch_only_what_failed_on_the_queues_side_is_deleted_again() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "600")]).await?;
    rig.account.send(&queue, (0..10).map(|job| job.to_string())).await?;
    let refused = std::sync::OnceLock::new();
    rig.proxy.intercept(move |call| {
        let receipt = (call.action == "DeleteMessageBatch").then(|| call.json()["Entries"][0]["ReceiptHandle"].clone())?;
        refused.set(()).ok()?;
        let entries = call.json()["Entries"].as_array()?.len();
        let entry = |id: usize| {
            json!({ "Id": id.to_string(), "SenderFault": id == 0, "Code": "Trouble", "Message": format!("{receipt} failed") })
        };
        Some(Fault::Reply(json!({ "Successful": [], "Failed": Vec::from_iter((0..entries).map(entry)) }).to_string()))
    });
    let mut agent = rig.run(&queue, &["--slots", "10"], "sleep 1")?;
    agent.wait_until("every job", |agent| agent.output().matches("job done").count() == 10)?;
    let log = agent.output();
    assert_eq!((rig.counts(&queue).await?, log.matches("could not be deleted").count()), ((0, 1), 1), "{log}");
    assert!(log.contains("RECEIPT"), "{log}");
    Ok(())
}

#[tokio::test]
async fn with_a_full_pipe_for_a_log_jobs_are_done_and_sigterm_is_obeyed() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[]).await?;
    rig.account.send(&queue, ["one", "two"]).await?;
    let (_unread, mut pipe) = std::io::pipe()?;
    pipe.write_all(&vec![b'.'; fcntl(&pipe, FcntlArg::F_GETPIPE_SZ)? as usize])?;
    let mut command = rig.agent()?;
    command.args(["run", "--queue", &queue, "--", "true"]).stdin(Stdio::null()).stdout(pipe.try_clone()?).stderr(pipe);
    let mut agent = Process::spawn_as_is(&mut command)?;
    eventually("both jobs", async || Ok(rig.counts(&queue).await? == (0, 0))).await?;
    agent.signal(Signal::SIGTERM)?;
    assert!(agent.wait()?.success());
    Ok(())
}
