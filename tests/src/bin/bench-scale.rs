//! A tick of many pools through the real engine and AWS adapters, against a fake that answers each call after 30 ms.
//!
//! Each size runs in a process of its own, so that its memory and CPU time leave out the fake's.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use headcount_runtime::{Config, Connector};
use headcount_testbed::{SafeEnv, Scratch};
use headcount_tests::aws::steady_estate;
use headcount_tests::memory::megabytes;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

const LATENCY: Duration = Duration::from_millis(30);
const STEADY_TICKS: usize = 5;

#[derive(Parser)]
struct Args {
    /// Be the measured process: tick this many pools for each line of input
    #[arg(long, hide = true, requires = "state")]
    pools: Option<usize>,
    #[arg(long, hide = true)]
    state: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Tick {
    seconds: f64,
    cpu_seconds: f64,
    peak_mb: f64,
    calls: usize,
    rate_limited_calls: usize,
}

fn main() -> Result<()> {
    if let Args { pools: Some(pools), state: Some(state) } = Args::parse() {
        return tokio::runtime::Runtime::new()?.block_on(serve(pools, &state));
    }
    println!("Every call is answered after {LATENCY:?}. A steady tick is the median of {STEADY_TICKS}.");
    println!("The baseline is the least that one call at a time could take: a queue and a group for each pool.");
    for in_table in [false, true] {
        println!("\nState in {}", if in_table { "DynamoDB" } else { "a file" });
        let (small, large) = (measure(100, 10, in_table)?, measure(1000, 10, in_table)?);
        println!(
            "  ten times the size: {:.1}x the time, {:.1}x the CPU, {:.1}x the memory (aims: about 10x at most; 5 s; 100 MB)",
            large.seconds / small.seconds,
            large.cpu_seconds / small.cpu_seconds,
            large.peak_mb / small.peak_mb
        );
    }
    println!("\nSmall pools (aim: at most 10 calls to Auto Scaling and EC2)");
    measure(120, 3, true).map(drop)
}

/// Prints the first tick and a steady one, and returns the steady one.
fn measure(pools: usize, size: usize, in_table: bool) -> Result<Tick> {
    let (fake, scratch) = (steady_estate(size, LATENCY)?, Scratch::new()?);
    let state =
        if in_table { "dynamodb://state".to_owned() } else { scratch.path().join("state").display().to_string() };
    let mut command = Command::new(std::env::current_exe()?);
    command.safe_env(fake.url()).args(["--pools", &pools.to_string(), "--state", &state]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    let (mut lines, mut ticks) = (BufReader::new(output).lines(), Vec::new());
    for _ in 0..=STEADY_TICKS {
        writeln!(input)?;
        let tick: Tick = serde_json::from_str(&lines.next().context("the measured process ended")??)?;
        let calls = fake.take_calls();
        let rate_limited_calls = calls.iter().filter(|call| matches!(&*call.service, "autoscaling" | "ec2")).count();
        ticks.push(Tick { calls: calls.len(), rate_limited_calls, ..tick });
    }
    drop(input);
    child.wait()?;

    let peak_mb = ticks[STEADY_TICKS].peak_mb;
    let first = ticks.remove(0);
    ticks.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let steady = Tick { peak_mb, ..ticks[STEADY_TICKS / 2] };
    println!("  {pools} pools, {} instances: peak memory {peak_mb:.0} MB", pools * size);
    for (name, tick) in [("first", first), ("steady", steady)] {
        let Tick { seconds, cpu_seconds, calls, rate_limited_calls, .. } = tick;
        let ratio = seconds / (2.0 * pools as f64 * LATENCY.as_secs_f64());
        println!(
            "    {name:6} tick {seconds:.2} s ({ratio:.3} of the baseline), CPU {cpu_seconds:.2} s, {calls} calls, \
             {rate_limited_calls} to Auto Scaling and EC2"
        );
    }
    Ok(steady)
}

async fn serve(pools: usize, state: &str) -> Result<()> {
    let pool = |index| {
        let queue = format!("{{ kind = 'sqs', url = 'https://sqs.us-east-1.amazonaws.com/111122223333/q{index}' }}");
        format!(
            "[pools.p{index}]\nworkers = 'unknown'\nfleet = {{ kind = 'asg', name = 'g{index}' }}\nqueues = [{queue}]\n"
        )
    };
    let config = Config::parse(&format!("state = '{state}'\n{}", String::from_iter((0..pools).map(pool))))?;
    // The fake groups all bear this one name, and forget any tag that they are given.
    let engine = Connector::new().engine(&config).await?.with_owner(headcount_core::DAEMON);
    for _ in std::io::stdin().lines() {
        let (started, cpu_before) = (Instant::now(), cpu_seconds()?);
        let reports = engine.tick().await;
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), cpu_seconds()?);
        let peak_mb = megabytes(std::process::id(), "VmHWM")?;
        for report in &reports {
            let is_steady = report.decision.as_ref().is_some_and(|decision| decision.outcomes.is_empty());
            ensure!(is_steady && !report.failed(), "the tick was not a steady one: {report}");
        }
        let tick = Tick { seconds, cpu_seconds: cpu - cpu_before, peak_mb, calls: 0, rate_limited_calls: 0 };
        println!("{}", serde_json::to_string(&tick)?);
    }
    Ok(())
}

fn cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
