//! Measures the time that `guard --sqs-proxy` adds to a call, beside the same call made directly.
//!
//! The queue answers at once, since an emulator's own delays would drown the difference.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use headcount_aws::Aws;
use headcount_testbed::{NOWHERE, Process, Scratch};
use headcount_tests::agents::agent_command;
use headcount_tests::aws::{Fault, Proxy, sdk_config};
use serde_json::json;

const ROUNDS: usize = 2000;
const ACTIONS: [&str; 3] = ["SendMessage", "ReceiveMessage", "DeleteMessage"];
const BODY_BYTES: usize = 1024;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let queue = Proxy::start(NOWHERE)?;
    let url = format!("{}/1/jobs", queue.url());
    queue.intercept(|call| {
        let message = json!({ "MessageId": "1", "ReceiptHandle": "1", "Body": "x".repeat(BODY_BYTES) });
        let reply = match call.action.as_str() {
            "GetQueueAttributes" => json!({ "Attributes": { "VisibilityTimeout": "30" } }),
            "ReceiveMessage" => json!({ "Messages": [message] }),
            _ => json!({}),
        };
        Some(Fault::Reply(reply.to_string()))
    });
    let home = Scratch::new()?;
    let worker = "echo $AWS_ENDPOINT_URL_SQS > endpoint; exec sleep 3600";
    let mut command = agent_command(queue.url(), home.path())?;
    command.current_dir(home.path()).args(["guard", "--queue", &url, "--sqs-proxy", "--", "sh", "-c", worker]);
    let mut guard = Process::spawn(&mut command)?;
    let endpoint = || std::fs::read_to_string(home.path().join("endpoint")).unwrap_or_default();
    guard.wait_until("the endpoint", |_| endpoint().ends_with('\n'))?;

    let direct_client = Aws::new(sdk_config(queue.url()));
    let proxied_client = Aws::new(sdk_config(endpoint().trim()));
    let mut direct = Vec::new();
    let mut proxied = Vec::new();
    for _ in 0..ROUNDS {
        direct.push(one_job(direct_client.sqs_client(), &url).await?);
        proxied.push(one_job(proxied_client.sqs_client(), &url).await?);
    }
    println!("Time of a call in ms, over {ROUNDS} of each, with a body of {BODY_BYTES} bytes:");
    for (index, action) in ACTIONS.iter().enumerate() {
        for (name, share) in [("median", 0.5), ("99th percentile", 0.99)] {
            let [direct, proxied] =
                [&direct, &proxied].map(|jobs| percentile_ms(jobs.iter().map(|job| job[index]), share));
            println!("  {action}, {name}: direct {direct:.2}, proxied {proxied:.2}, added {:.2}", proxied - direct);
        }
    }
    guard.terminate().map(drop)
}

/// The time of each of [`ACTIONS`].
async fn one_job(sqs: &aws_sdk_sqs::Client, url: &str) -> Result<[Duration; 3]> {
    let began = Instant::now();
    sqs.send_message().queue_url(url).message_body("x".repeat(BODY_BYTES)).send().await?;
    let sent = Instant::now();
    let reply = sqs.receive_message().queue_url(url).wait_time_seconds(20).send().await?;
    let received = Instant::now();
    ensure!(reply.messages().len() == 1, "the receive brought no message");
    sqs.delete_message().queue_url(url).receipt_handle("1").send().await?;
    Ok([sent - began, received - sent, received.elapsed()])
}

fn percentile_ms(spans: impl Iterator<Item = Duration>, share: f64) -> f64 {
    let mut spans: Vec<Duration> = spans.collect();
    spans.sort();
    spans[(spans.len() as f64 * share) as usize].as_secs_f64() * 1000.0
}
