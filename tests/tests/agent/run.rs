//! `run` as a complete SQS worker.

use std::collections::BTreeSet;

use anyhow::Result;
use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::MessageAttributeValue;
use headcount_aws::sqs::sqs_queue_name;
use headcount_testbed::{Moto, Process, Signal, wait_until};
use headcount_tests::aws::{Fault, REGION, unique};

use crate::rig::{HELD_JOB, Rig, eventually, is_running};

#[tokio::test]
async fn a_job_gets_its_message_untouched_and_success_deletes_it() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[]).await?;
    let text = "$(touch hacked); `touch hacked` 'é' \"\n";
    let body = text.repeat(5000);
    let value = |kind| MessageAttributeValue::builder().data_type(kind);
    let request = (rig.account.aws.sqs_client().send_message().queue_url(&queue).message_body(&body))
        .message_attributes("trace-id", value("String").string_value(text).build()?)
        .message_attributes("PATH", value("Binary").binary_value(Blob::new([0, 255])).build()?);
    let id = request.send().await?.message_id.unwrap();
    let script = r#"cat > body; printf %s "$HEADCOUNT_ATTRIBUTES" > json
        printf '%s|' "$HEADCOUNT_MESSAGE_ID" "$HEADCOUNT_RECEIVE_COUNT" "$HEADCOUNT_ATTRIBUTE_TRACE_ID" \
            "$HEADCOUNT_ATTRIBUTE_PATH" > facts"#;
    let mut agent = rig.run(sqs_queue_name(&queue), &[], script)?;
    agent.wait_for_output("job done")?;
    assert_eq!(rig.read("body"), body);
    assert_eq!(rig.read("facts"), format!("{id}|1|{text}|AP8=|"));
    assert_eq!(rig.read("json"), serde_json::json!({ "PATH": "AP8=", "trace-id": text }).to_string());
    assert_eq!(rig.counts(&queue).await?, (0, 0));
    assert!(!rig.path("hacked").exists() && !agent.output().contains("hacked"));
    Ok(())
}

#[tokio::test]
async fn a_failing_job_is_retried_and_then_dead_lettered_through_errors_of_the_queue() -> Result<()> {
    let rig = Rig::new()?;
    let dead = rig.queue(&[]).await?;
    let arn = format!("arn:aws:sqs:{REGION}:{}:{}", Moto::ACCOUNT, sqs_queue_name(&dead));
    let policy = serde_json::json!({ "deadLetterTargetArn": arn, "maxReceiveCount": 3 }).to_string();
    let queue = rig.queue(&[("VisibilityTimeout", "0"), ("RedrivePolicy", &policy)]).await?;
    rig.account.send(&queue, ["x".repeat(200_000)]).await?;
    rig.proxy.inject_once("ReceiveMessage", Fault::Throttle);
    rig.proxy.inject_once("ChangeMessageVisibility", Fault::Fail);
    let _agent = rig.run(&queue, &[], "echo $HEADCOUNT_RECEIVE_COUNT >> log; exit 3")?;
    eventually("the dead letter", async || Ok(rig.counts(&dead).await? == (1, 0))).await?;
    assert_eq!(rig.log(), ["1", "2", "3"]);
    Ok(())
}

#[tokio::test]
async fn a_long_job_stays_hidden_and_sigterm_lets_it_finish_but_takes_no_other() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "1")]).await?;
    rig.account.send(&queue, ["long"]).await?;
    let mut agent = rig.run(&queue, &[], HELD_JOB)?;
    agent.wait_until("a lease's worth of renewals", |_| rig.proxy.count("ChangeMessageVisibility") >= 4)?;
    rig.account.send(&queue, ["next"]).await?;
    assert_eq!(rig.counts(&queue).await?, (1, 1));
    agent.signal(Signal::SIGTERM)?;
    agent.wait_for_output("told to stop")?;
    rig.release("long")?;
    assert!(agent.wait()?.success());
    assert_eq!(rig.log(), ["start long", "end long"]);
    assert_eq!(rig.counts(&queue).await?, (1, 0));
    Ok(())
}

#[tokio::test]
async fn fifo_groups_run_side_by_side_each_in_order_across_a_failure() -> Result<()> {
    let rig = Rig::new()?;
    let attributes = [("VisibilityTimeout", "1"), ("ContentBasedDeduplication", "true")];
    let queue = rig.account.create_queue(&format!("{}.fifo", unique("jobs")), &attributes).await?;
    for name in ["a1", "a2", "a3", "b1", "b2", "b3"] {
        let request = rig.account.aws.sqs_client().send_message().queue_url(&queue);
        request.message_group_id(&name[..1]).message_body(name).send().await?;
    }
    rig.home.write("job", HELD_JOB)?;
    let script = "[ $HEADCOUNT_GROUP_ID$HEADCOUNT_RECEIVE_COUNT = a1 ] && mkdir failed && exit 1; . ./job";
    let mut agent = rig.run(&queue, &["--slots", "4"], script)?;
    rig.until_logged(&mut agent, "start a1")?;
    rig.until_logged(&mut agent, "start b1")?;
    for name in ["a3", "a2", "a1", "b3", "b2", "b1"] {
        rig.release(name)?;
    }
    agent.wait_until("every job", |_| rig.log().len() == 12)?;
    for group in [" a", " b"] {
        let seen: Vec<_> = rig.log().into_iter().filter(|line| line.contains(group)).collect();
        let in_order = (1..=3).flat_map(|n| ["start", "end"].map(|event| format!("{event}{group}{n}")));
        assert_eq!(seen, in_order.collect::<Vec<_>>());
    }
    Ok(())
}

#[tokio::test]
async fn a_timeout_ends_the_whole_process_group_even_if_it_ignores_sigterm() -> Result<()> {
    let rig = Rig::new()?;
    let queue = rig.queue(&[("VisibilityTimeout", "600")]).await?;
    rig.account.send(&queue, ["stuck"]).await?;
    let mut agent = rig.run(&queue, &["--job-timeout", "2s"], "(trap '' TERM; sleep 600) & echo $! > child; wait")?;
    agent.wait_for_output("ran past the job timeout of 2s")?;
    wait_until("the job's child to end", || !is_running(&rig.read("child")))?;
    assert_eq!((rig.read("child").is_empty(), rig.counts(&queue).await?), (false, (0, 1)));
    Ok(())
}

#[tokio::test]
async fn the_jobs_of_a_killed_agent_end_with_it_and_the_next_agent_carries_on() -> Result<()> {
    let rig = Rig::new()?;
    let (one, other) = (rig.queue(&[]).await?, rig.queue(&[]).await?);
    rig.account.send(&one, ["x"]).await?;
    rig.account.send(&other, ["x"]).await?;
    let script = "sleep 600 & echo $! >> log; wait";
    let arguments = ["run", "--queue", &one, "--queue", &other, "--slots", "2", "--", "sh", "-c", script];
    let mut agent = Process::spawn(rig.member()?.args(arguments))?;
    agent.wait_until("a job from each queue", |_| rig.log().len() == 2)?;
    let jobs: BTreeSet<String> = rig.log().into_iter().collect();

    let mut second = Process::spawn(rig.member()?.args(arguments))?;
    second.wait_for_output("waiting for an earlier agent")?;
    assert!(jobs.iter().all(|pid| is_running(pid)));
    agent.signal(Signal::SIGKILL)?;
    second.wait_for_output("taking jobs")?;
    wait_until("the jobs to end", || !jobs.iter().any(|pid| is_running(pid)))
}
