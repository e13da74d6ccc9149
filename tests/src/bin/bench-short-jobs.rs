//! Measures `headcount-agent run` on short jobs, beside a boto3 batch consumer with as many slots and the same command.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use headcount_testbed::{Process, SafeEnv, Scratch, Tool, workspace_root};
use headcount_tests::agents::agent_command;
use headcount_tests::fakes::sqs::{EndlessQueue, Shape};

const ROUND_TRIP: Duration = Duration::from_millis(20);
const SLOTS: [u32; 2] = [16, 64];
/// With the first the processors are the limit, and with the second the slots are.
const JOBS: [&str; 2] = ["true", "sleep 0.1"];
/// Each slot does this many jobs before the measuring begins.
const WARM_UP_JOBS: u64 = 15;
const WINDOW: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
enum Consumer {
    Boto3,
    Agent { has_dead_letter_queue: bool },
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("At a round trip of {ROUND_TRIP:?}: jobs a second, and calls a job");
    println!("{:<28}{:>16}{:>16}{:>24}", "", "boto3", "run", "run, with dead letters");
    for is_fifo in [false, true] {
        for job in JOBS {
            for slots in SLOTS {
                let kind = if is_fifo { "FIFO" } else { "standard" };
                let boto3 = measure(Consumer::Boto3, is_fifo, slots, job).await?;
                let plain = measure(Consumer::Agent { has_dead_letter_queue: false }, is_fifo, slots, job).await?;
                let careful = measure(Consumer::Agent { has_dead_letter_queue: true }, is_fifo, slots, job).await?;
                println!("{kind:<9}{slots} slots {job:<10}{boto3:>16}{plain:>16}{careful:>24}");
            }
        }
    }
    Ok(())
}

async fn measure(consumer: Consumer, is_fifo: bool, slots: u32, job: &str) -> Result<String> {
    let has_dead_letter_queue = matches!(consumer, Consumer::Agent { has_dead_letter_queue: true });
    let queue = EndlessQueue::start(Shape { is_fifo, has_dead_letter_queue, round_trip: ROUND_TRIP }).await?;
    let home = Scratch::new()?;
    let mut worker = Process::spawn(command(consumer, &queue, slots, &home)?.args(job.split(' ')))?;
    worker.wait_until("the warm-up", |_| queue.counts().deleted >= WARM_UP_JOBS * u64::from(slots))?;

    let before = queue.counts();
    let began = Instant::now();
    tokio::time::sleep(WINDOW).await;
    let after = queue.counts();
    let jobs = (after.deleted - before.deleted) as f64;
    Ok(format!("{:.0}  {:.2}", jobs / began.elapsed().as_secs_f64(), (after.calls - before.calls) as f64 / jobs))
}

/// The job's own words follow.
fn command(consumer: Consumer, queue: &EndlessQueue, slots: u32, home: &Scratch) -> Result<Command> {
    let slots = slots.to_string();
    let mut command;
    match consumer {
        Consumer::Boto3 => {
            command = Tool::PythonWorkers.install()?.command("python");
            command.safe_env(&queue.endpoint).arg(workspace_root().join("tests/src/bin/batch_consumer.py"));
            command.args([&queue.url, &slots]);
        }
        Consumer::Agent { .. } => {
            command = agent_command(&queue.endpoint, home.path())?;
            command.args(["run", "--queue", &queue.url, "--slots", &slots, "--"]);
        }
    }
    Ok(command)
}
