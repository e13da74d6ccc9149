//! Measures `headcount-agent`: its added time per job, its memory and AWS bill when idle, and how long a drain takes.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use headcount_aws::Aws;
use headcount_testbed::{Moto, NOWHERE, Process, Run, SafeEnv, Scratch, binary, wait_until};
use headcount_tests::agents::{AgentFleet, MockMetadata, agent_command};
use headcount_tests::aws::{Account, Fault, Proxy, sdk_config};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

const ROUNDS: usize = 5;
const JOBS: usize = 400;
const IDLE_WINDOW: Duration = Duration::from_secs(60);
const MONTH: Duration = Duration::from_secs(30 * 86_400);
const DRAINED_WORKERS: u32 = 8;
/// List prices in us-east-1, in dollars for a million. An idle worker's record is well under one write unit.
const PRICES: [(&str, f64); 3] = [("ReceiveMessage", 0.40), ("UpdateItem", 0.625), ("GetItem", 0.125)];
const JOIN: [&str; 9] = ["run", "--pool", "pool", "--state", "dynamodb://state", "--queue", "jobs", "--", "cat"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    time_per_job().await?;
    let moto = Moto::start()?;
    let account = Account::at(moto.url())?;
    account.create_queue("jobs", &[]).await?;
    account.create_table("state").await?;
    drain_time(&moto, &account).await?;
    idle_worker(&moto).await
}

fn median(mut spans: Vec<Duration>) -> Duration {
    spans.sort();
    spans[spans.len() / 2]
}

/// Against a queue that answers at once, since an emulator's own delays would drown the difference.
async fn time_per_job() -> Result<()> {
    let (queue, home, receives) = (Proxy::start(NOWHERE)?, Scratch::new()?, Arc::new(Mutex::new(Vec::new())));
    let (url, noted) = (format!("{}/1/jobs", queue.url()), Arc::clone(&receives));
    queue.intercept(move |call| {
        let reply = match call.action.as_str() {
            "GetQueueAttributes" => json!({ "Attributes": { "VisibilityTimeout": "30" } }),
            "ReceiveMessage" => {
                noted.lock().unwrap().push(Instant::now());
                json!({ "Messages": [{ "MessageId": "1", "ReceiptHandle": "1", "Body": "job" }] })
            }
            _ => json!({}),
        };
        Some(Fault::Reply(reply.to_string()))
    });
    let gaps = || {
        let times = std::mem::take(&mut *receives.lock().unwrap());
        times.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>()
    };
    let (aws, mut bare, mut with_agent) = (Aws::new(sdk_config(queue.url())), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        bare_loop(aws.sqs_client(), &url).await?;
        bare.extend(gaps());
        let agent =
            Process::spawn(agent_command(queue.url(), home.path())?.args(["run", "--queue", &url, "--", "cat"]))?;
        wait_until("the agent's jobs", || receives.lock().unwrap().len() >= JOBS)?;
        drop(agent);
        with_agent.extend(gaps());
    }
    let [bare, agent] = [bare, with_agent].map(|gaps| median(gaps).as_secs_f64() * 1000.0);
    println!("Time per job, median: {agent:.2} ms; a bare receive-run-delete loop: {bare:.2} ms");
    println!("  added: {:.2} ms, {:.2} times the bare loop's time", agent - bare, agent / bare);
    Ok(())
}

async fn bare_loop(sqs: &aws_sdk_sqs::Client, url: &str) -> Result<()> {
    for _ in 0..JOBS {
        let reply = sqs.receive_message().queue_url(url).wait_time_seconds(10).send().await?;
        let message = reply.messages().first().context("no message")?;
        let mut job = tokio::process::Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        job.stdin.take().context("no input")?.write_all(message.body().unwrap_or_default().as_bytes()).await?;
        job.wait().await?;
        sqs.delete_message().queue_url(url).set_receipt_handle(message.receipt_handle.clone()).send().await?;
    }
    Ok(())
}

/// Idle workers whose heartbeats are spread out, and a daemon at its default interval.
async fn drain_time(moto: &Moto, account: &Account) -> Result<()> {
    let (proxy, home) = (Proxy::start(moto.url())?, Scratch::new()?);
    let steps = Arc::new(Mutex::new(BTreeMap::<(&str, String), Instant>::new()));
    let noted = Arc::clone(&steps);
    proxy.intercept(move |call| {
        let (body, mut steps) = (call.json(), noted.lock().unwrap());
        if let Some((_, instance)) = body["Key"]["pk"]["S"].as_str().and_then(|key| key.split_once(":instance/")) {
            let text = body.to_string();
            for phase in ["asked", "confirmed"].into_iter().filter(|phase| text.contains(phase)) {
                steps.entry((phase, instance.to_owned())).or_insert_with(Instant::now);
            }
        } else if call.action == "TerminateInstanceInAutoScalingGroup" {
            steps.insert(("terminated", call.params().remove("InstanceId")?), Instant::now());
        }
        None
    });
    account.create_group("workers", 0, 20).await?;
    let agents = AgentFleet::start(proxy.url(), "workers", &JOIN)?;
    for size in 1..=DRAINED_WORKERS {
        account.set_desired("workers", size.cast_signed()).await?;
        sleep(headcount_agent_loop::HEARTBEAT / DRAINED_WORKERS).await;
    }
    let config = "state = 'dynamodb://state'\n[pools.pool]\nfleet = { kind = 'asg', name = 'workers' }
        queues = [{ kind = 'sqs', url = 'jobs' }]\nworkers = 'agent'\nmin = 0\nrelease = 'when-idle'\nidle_time = '1s'";
    let mut scaler = Command::new(binary("headcount")?);
    scaler.safe_env(proxy.url()).args(["run", "--listen", "127.0.0.1:0", "--config"]);
    Process::spawn(scaler.arg(home.write("headcount.toml", config)?))?
        .wait_until("the fleet to empty", |_| agents.instances().is_empty())?;

    let steps = steps.lock().unwrap();
    for (step, what) in [("confirmed", "confirmation"), ("terminated", "terminate call")] {
        let reached = steps.iter().filter(|((name, _), _)| *name == step);
        let spans: Vec<Duration> =
            reached.map(|((_, instance), &at)| at - steps[&("asked", instance.clone())]).collect();
        let longest = *spans.iter().max().context("no worker was drained")?;
        println!("From a drain request to its {what}: median {:.1?}, longest {longest:.1?}", median(spans));
    }
    Ok(())
}

async fn idle_worker(moto: &Moto) -> Result<()> {
    let (proxy, home, metadata) = (Proxy::start(moto.url())?, Scratch::new()?, MockMetadata::start("i-idle")?);
    let mut command = agent_command(proxy.url(), home.path())?;
    let mut agent = Process::spawn(command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url()).args(JOIN))?;
    agent.wait_for_output("taking jobs")?;
    sleep(headcount_agent_loop::HEARTBEAT / 2).await;
    proxy.take_calls();
    sleep(IDLE_WINDOW).await;

    let monthly = |action| proxy.count(action) as f64 * MONTH.div_duration_f64(IDLE_WINDOW);
    let costs = PRICES.map(|(action, price)| (action, monthly(action) * price / 1e6));
    let parts = costs.map(|(action, cost)| format!("{action} ${cost:.2}")).join(", ");
    println!("AWS cost of an idle worker a month: ${:.2} ({parts})", costs.iter().map(|(_, cost)| cost).sum::<f64>());

    let (table, id) = (Command::new("ps").args(["-A", "-o", "pid=,ppid=,rss="]).read()?, agent.id().to_string());
    let rows = || table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let row = |column: usize| rows().find(|row| row[column] == id).context("ps does not list the agent and its reaper");
    let mut together = Some(0.0);
    for (name, row) in [("agent", row(0)?), ("reaper", row(1)?)] {
        println!("Idle memory of the {name}: {:.1} MB resident", megabytes(row[2]).context("no size")?);
        together = together.zip(proportional_size(row[0])).map(|(sum, size)| sum + size);
    }
    together.iter().for_each(|size| println!("  both, with shared pages counted once: {size:.1} MB"));
    Ok(())
}

fn megabytes(kibibytes: &str) -> Option<f64> {
    Some(kibibytes.trim().parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// Linux alone tells this.
fn proportional_size(pid: &str) -> Option<f64> {
    let sizes = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    megabytes(sizes.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"))?)
}
