//! The two functions as `sam build` makes them: start-up, memory, zip size, calls in a steady minute, and the bill.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use headcount_core::time::MINUTE;
use headcount_stack::cost::{Deployment, monthly};
use headcount_stack::parameters::Parameters;
use headcount_testbed::{NOWHERE, PATIENCE, Run, SafeEnv, Scratch, Tool, target_dir, workspace_root};
use headcount_tests::aws::{Account, Proxy, shared_moto};
use headcount_tests::lambda::{Function, Site, Stack, Template};

const STARTS: usize = 21;
const RUNS: usize = 10;
/// The last runs are a minute apart, as the calls of a run depend on how long ago the last one was.
const STEADY_RUNS: usize = 4;
const WORKERS: i32 = 20;
const MANY_POOLS: usize = 120;

/// The least that a Python function for this job does before its first poll.
const PYTHON_BASELINE: &str = "
import os, urllib.request, boto3
clients = [boto3.client(name) for name in ('sqs', 'autoscaling', 'cloudwatch', 'dynamodb')]
urllib.request.urlopen(f\"http://{os.environ['AWS_LAMBDA_RUNTIME_API']}/2018-06-01/runtime/invocation/next\")
";

#[derive(Parser)]
struct Args {
    /// The folder that `sam build` has made [default: run it]
    built: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (built, scratch) = (Args::parse().built.map_or_else(sam_build, Ok)?, Scratch::new()?);
    let code = |id: &str| built.join(id).join("bootstrap").canonicalize();
    symlink(code("PublisherFunction")?, scratch.path().join("publisher"))?;
    symlink(code("ScalerFunction")?, scratch.path().join("scaler"))?;
    let python = Tool::Moto.install()?.program("python");
    let baseline = scratch.write("baseline", format!("#!{}{PYTHON_BASELINE}", python.display()))?;
    std::fs::set_permissions(&baseline, PermissionsExt::from_mode(0o755))?;

    let account = Account::at(shared_moto())?;
    let queue = account.create_queue("jobs", &[]).await?;
    account.create_group("workers", WORKERS, WORKERS).await?;
    account.send(&queue, 0..10 * WORKERS).await?;
    let parameters = [("Queue", &*queue), ("Group", "workers"), ("Workers", "unknown"), ("Dashboard", "false")];
    let (scaler_calls, publisher_calls) = (Proxy::start(shared_moto())?, Proxy::start(shared_moto())?);
    let site = Site {
        scaler_endpoint: scaler_calls.url().to_owned(),
        publisher_endpoint: publisher_calls.url().to_owned(),
        binaries: scratch.path().to_owned(),
        movable_clock: false,
    };
    let mut stack = Stack::create(site, &account, Template::new("bench", &parameters)?).await?;
    stack.deploy().await?;
    for run in 1..=RUNS {
        let _ = (scaler_calls.take_calls(), publisher_calls.take_calls());
        if run + STEADY_RUNS > RUNS {
            tokio::time::sleep(MINUTE).await;
        }
        stack.scale().await?;
        stack.publish().await?;
    }

    println!(
        "One pool of {WORKERS} workers with jobs waiting, on moto. Start to first poll is the median of {STARTS}."
    );
    let (python_start, python_mb) = cold_start(&baseline, &stack.template).await?;
    println!("baseline, Python with four boto3 clients: first poll {python_start:.0?}, {python_mb:.1} MB by then");
    for (name, function, calls) in
        [("publisher", &stack.publisher, &publisher_calls), ("scaler", &stack.scaler, &scaler_calls)]
    {
        let binary = scratch.path().join(name);
        let (start, _) = cold_start(&binary, &stack.template).await?;
        let (ratio, peak) = (start.div_duration_f64(python_start), peak_mb(function)?);
        println!("\n{name}: first poll {start:.1?} ({ratio:.3} of the baseline; aim: under 50 ms)");
        println!(
            "  peak memory after {RUNS} runs {peak:.1} MB ({:.2} of the baseline; aim: under 40 MB)",
            peak / python_mb
        );
        println!("  zip {:.1} MB", zip_mb(&binary, &python)?);
        println!("  {} calls in a steady minute: {}", calls.calls().len(), tally(calls));
    }

    many_pools(&mut stack, &account, [&publisher_calls, &scaler_calls]).await?;

    for interval in ["60s", "10s"] {
        let given = parameters.into_iter().chain([("Interval", interval)]);
        let config =
            Parameters(given.map(|(name, value)| (name.into(), value.into())).collect()).config("bench", "t")?;
        println!("\nThe bill at {interval}, with no dashboard:\n{}", monthly(&config, Deployment::default()));
    }
    Ok(())
}

/// moto answers one call at a time, so the functions' own work shows in their CPU time, not on the clock.
async fn many_pools(stack: &mut Stack, account: &Account, calls: [&Proxy; 2]) -> Result<()> {
    let mut file = String::new();
    for name in (0..MANY_POOLS).map(|index| format!("pool-{index}")) {
        let url = account.create_queue(&name, &[]).await?;
        account.create_group(&name, 0, 5).await?;
        file += &format!("[pools.{name}]\nmin = 0\nworkers = 'unknown'\nfleet = {{ kind = 'asg', name = '{name}' }}\n");
        file += &format!("queues = [{{ kind = 'sqs', url = '{url}' }}]\n");
    }
    let s3 = account.aws.s3_client();
    s3.create_bucket().bucket("bench").send().await?;
    s3.put_object().bucket("bench").key("pools.toml").body(file.into_bytes().into()).send().await?;
    stack.update(&[("ConfigFile", "s3://bench/pools.toml")]).await?;
    let mut before = [Duration::ZERO; 2];
    for _ in 0..4 {
        let _ = calls.map(Proxy::take_calls);
        before = [cpu_time(&stack.publisher)?, cpu_time(&stack.scaler)?];
        tokio::time::sleep(MINUTE).await;
        stack.scale().await?;
        stack.publish().await?;
    }
    println!("\n{MANY_POOLS} idle pools from a file, in a steady minute:");
    for (index, (name, function)) in
        [("publisher", &stack.publisher), ("scaler", &stack.scaler)].into_iter().enumerate()
    {
        let cpu = cpu_time(function)? - before[index];
        println!("{name}: {cpu:.0?} of CPU, peak memory {:.1} MB; {}", peak_mb(function)?, tally(calls[index]));
    }
    Ok(())
}

fn cpu_time(function: &Function) -> Result<Duration> {
    let counters = std::fs::read_to_string(format!("/proc/{}/schedstat", function.process_id()))?;
    Ok(Duration::from_nanos(counters.split(' ').next().unwrap_or_default().parse()?))
}

fn sam_build() -> Result<PathBuf> {
    let built = target_dir()?.join("sam");
    let mut sam = Tool::Sam.install()?.command("sam");
    sam.safe_env(NOWHERE).current_dir(workspace_root()).args(["build", "--build-dir"]).arg(&built).run()?;
    Ok(built)
}

/// The median time to the first poll, and the memory at that point.
async fn cold_start(binary: &Path, template: &Template) -> Result<(Duration, f64)> {
    let mut starts = Vec::new();
    for _ in 0..STARTS {
        let function = Function::start(binary, &template.environment(), NOWHERE).await?;
        let polled = async {
            loop {
                match function.start_up_time() {
                    Some(time) => return time,
                    None => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        };
        starts.push((tokio::time::timeout(PATIENCE, polled).await?, peak_mb(&function)?));
    }
    starts.sort_by_key(|&(time, _)| time);
    Ok(starts[STARTS / 2])
}

fn peak_mb(function: &Function) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", function.process_id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the kernel gives no VmHWM")?;
    Ok(peak.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

fn zip_mb(binary: &Path, python: &Path) -> Result<f64> {
    let zip = binary.with_extension("zip");
    std::process::Command::new(python).args(["-m", "zipfile", "-c"]).args([&zip, binary]).run()?;
    Ok(zip.metadata()?.len() as f64 / 1e6)
}

fn tally(proxy: &Proxy) -> String {
    let mut counts = BTreeMap::<_, u32>::new();
    for call in proxy.calls() {
        *counts.entry(if call.action.is_empty() { call.service } else { call.action }).or_default() += 1;
    }
    counts.iter().map(|(action, count)| format!("{count} {action}")).collect::<Vec<_>>().join(", ")
}
