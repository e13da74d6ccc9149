//! The daemon and the commands: time to the scale call, memory, growth, and each command on a small and a large input.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aws_sdk_cloudwatch::primitives::DateTime;
use aws_sdk_cloudwatch::types::{Dimension, MetricDatum};
use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use clap::{Parser, ValueEnum};
use headcount_testbed::{NOWHERE, PATIENCE, Process, RabbitMq, SafeEnv, Scratch, binary, free_port};
use headcount_tests::aws::{Account, shared_moto};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_secs(1);
const TRIALS: u32 = 20;
const POOLS: usize = 100;
const TICKS: u64 = 100_000;
const WARM_UP_TICKS: u64 = 10_000;

#[derive(Parser)]
struct Args {
    /// The default is all
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Latency,
    Memory,
    Commands,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (parts, stub) = (Args::parse().parts, Stub::start().await?);
    let wanted = |part| parts.is_empty() || parts.contains(&part);
    if wanted(Part::Latency) {
        latency(&stub).await?;
    }
    if wanted(Part::Memory) {
        growth(&stub).await?;
        memory_on_aws().await?;
    }
    if wanted(Part::Commands) {
        commands(&stub).await?;
    }
    Ok(())
}

/// Answers at once as RabbitMQ and Marathon would, so that what is measured is Headcount.
#[derive(Clone)]
struct Stub {
    url: String,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    reads: u64,
    sizes: BTreeMap<String, u64>,
    resizes: u64,
    resized_at: Option<Instant>,
}

impl Stub {
    async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let stub = Self { url: format!("http://{}", listener.local_addr()?), seen: Arc::default() };
        // The load rises and falls, so that fleets are resized and history is written.
        let counts = async |State(stub): State<Self>| {
            let mut seen = stub.seen();
            seen.reads += 1;
            Json(json!({ "messages_ready": seen.reads / 2000 % 4 * 20, "messages_unacknowledged": 0 }))
        };
        let app = async |State(stub): State<Self>, Path(app): Path<String>| {
            Json(json!({ "app": { "instances": stub.seen().sizes.get(&app).unwrap_or(&0) } }))
        };
        let resize = async |State(stub): State<Self>, Path(app): Path<String>, Json(change): Json<Value>| {
            let mut seen = stub.seen();
            seen.sizes.insert(app, change["instances"].as_u64().unwrap_or(0));
            (seen.resizes, seen.resized_at) = (seen.resizes + 1, Some(Instant::now()));
            Json(json!({}))
        };
        let routes = Router::new().route("/api/queues/{vhost}/{name}", get(counts));
        let routes = routes.route("/v2/apps/{app}", get(app).patch(resize)).with_state(stub.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(stub)
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().expect("no handler panics")
    }

    fn pools(&self, count: usize, broker: &str) -> String {
        let pool = |index| {
            format!(
                "[pools.p{index}]\n\
                 queues = [{{ kind = 'rabbitmq', url = '{broker}', name = 'p{index}', password = 'env:PASSWORD' }}]\n\
                 fleet = {{ kind = 'marathon', url = '{}', app = 'p{index}' }}\nmin = 0\nworkers = 'unknown'\n",
                self.url
            )
        };
        (0..count).map(pool).collect()
    }
}

fn headcount(folder: &Scratch, aws: &str, line: &str) -> Result<Command> {
    let mut command = Command::new(binary("headcount")?);
    command.safe_env(aws).env("PASSWORD", "guest").current_dir(folder.path()).args(line.split(' '));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

struct Daemon {
    process: Process,
    port: u16,
    _folder: Scratch,
}

impl Daemon {
    fn start(aws: &str, config: &str) -> Result<Self> {
        let (folder, port) = (Scratch::new()?, free_port()?);
        folder.write("headcount.toml", config)?;
        let mut process =
            Process::spawn_as_is(&mut headcount(&folder, aws, &format!("run --listen 127.0.0.1:{port}"))?)?;
        process.wait_for_port(port)?;
        Ok(Self { process, port, _folder: folder })
    }

    /// Waits until its pools have had this many good ticks between them.
    async fn after_ticks(&self, ticks: u64) -> Result<()> {
        loop {
            let metrics = reqwest::get(format!("http://127.0.0.1:{}/metrics", self.port)).await?.text().await?;
            let sum = |name| {
                let samples = metrics.lines().filter(|line| line.starts_with(name));
                samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as u64
            };
            let (all, failed) = (sum("headcount_ticks_total"), sum("headcount_failed_ticks_total"));
            ensure!(failed < ticks, "the daemon's ticks are failing");
            if all - failed >= ticks {
                return Ok(());
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// A line of `/proc/PID/status`, in MB.
    fn memory(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)).context("Linux has no such figure")?;
        Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? * 1024.0 / 1e6)
    }
}

async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        match probe().await? {
            Some(found) => return Ok(found),
            None => ensure!(started.elapsed() < PATIENCE, "timed out waiting for {what}"),
        }
        sleep(Duration::from_millis(2)).await;
    }
}

async fn latency(stub: &Stub) -> Result<()> {
    let (broker, client) = (RabbitMq::start()?, reqwest::Client::new());
    let api = async |method: &str, path: &str, body: Value| {
        let request = client.request(method.parse()?, format!("{}/api/{path}", broker.management_url()));
        anyhow::Ok(request.basic_auth("guest", Some("guest")).json(&body).send().await?.error_for_status()?)
    };
    api("PUT", "queues/%2F/p0", json!({ "durable": true })).await?;
    let daemon = Daemon::start(NOWHERE, &format!("interval = '1s'\n{}", stub.pools(1, &broker.management_url())))?;
    daemon.after_ticks(2).await?;

    let (mut waits, mut delays) = (Vec::new(), Vec::new());
    for trial in 0..TRIALS {
        // Every other message comes just after a tick has read the queue, which is the worst moment.
        let phase = if trial % 2 == 0 { Duration::from_millis(2) * trial / 2 } else { INTERVAL * trial / TRIALS };
        sleep(INTERVAL - Duration::from_nanos(Timestamp::now().subsec_nanosecond().unsigned_abs().into())).await;
        *stub.seen() = Seen::default();
        sleep(phase).await;
        let sent = Instant::now();
        let message = json!({ "routing_key": "p0", "payload": "job", "payload_encoding": "string", "properties": {} });
        api("POST", "exchanges/%2F/amq.default/publish", message).await?;
        let counted = until("the broker to count it", async || {
            let queue = api("GET", "queues/%2F/p0?disable_stats=true&enable_queue_totals=true", json!({})).await?;
            Ok((queue.json::<Value>().await?["messages_ready"] == 1).then(Instant::now))
        });
        let counted = counted.await?;
        waits.push(until("the scale call", async || Ok(stub.seen().resized_at)).await?.duration_since(counted));
        delays.push(counted - sent);
        api("DELETE", "queues/%2F/p0/contents", json!({})).await?;
    }
    waits.sort();
    delays.sort();
    let (median, worst) = (waits[waits.len() / 2], waits[waits.len() - 1]);
    println!("First message to the scale call, from a real RabbitMQ, at an interval of {INTERVAL:?}, {TRIALS} trials:");
    println!("  the broker's own delay: median {:.0?}", delays[delays.len() / 2]);
    let intervals = worst.div_duration_f64(INTERVAL);
    println!(
        "  beyond it: median {median:.0?}, worst {worst:.3?} = {intervals:.3} intervals (aim: one, plus 100 ms)\n"
    );
    Ok(())
}

async fn growth(stub: &Stub) -> Result<()> {
    *stub.seen() = Seen::default();
    let daemon = Daemon::start(NOWHERE, &format!("interval = '100ms'\n{}", stub.pools(POOLS, &stub.url)))?;
    println!("{POOLS} pools on a stub of RabbitMQ and Marathon, a state file, metrics scraped twice a second:");
    daemon.after_ticks(WARM_UP_TICKS).await?;
    let warm = daemon.memory("VmRSS")?;
    println!("  warm, after {WARM_UP_TICKS} ticks of a pool: {warm:.1} MB");
    for more in [TICKS / 4, TICKS / 2, TICKS * 3 / 4, TICKS] {
        daemon.after_ticks(WARM_UP_TICKS + more).await?;
        let now = daemon.memory("VmRSS")?;
        println!("  {more:>6} ticks later: {now:.1} MB = {:.3} of warm", now / warm);
    }
    println!("  peak {:.1} MB (aim: under 30), with {} resizes\n", daemon.memory("VmHWM")?, stub.seen().resizes);
    Ok(())
}

async fn memory_on_aws() -> Result<()> {
    let (account, mut config) = (Account::at(shared_moto())?, String::new());
    for name in (0..POOLS).map(|index| format!("pool{index}")) {
        account.create_queue(&name, &[]).await?;
        account.create_group(&name, 1, 20).await?;
        config += &format!(
            "[pools.{name}]\nqueues = [{{ kind = 'sqs', url = '{name}' }}]\nfleet = {{ kind = 'asg', name = '{name}' }}\n\
             workers = 'unknown'\n"
        );
    }
    let daemon = Daemon::start(shared_moto(), &config)?;
    daemon.after_ticks(4 * POOLS as u64).await?;
    let (peak, own) = (daemon.memory("VmHWM")?, daemon.memory("RssAnon")?);
    println!("{POOLS} pools of SQS and Auto Scaling on moto, adopted and ticked four times:");
    println!("  peak {peak:.1} MB (aim: under 30); {own:.1} MB is data, and the rest the program's own pages\n");
    Ok(())
}

/// The median of enough runs to fill half a second, and of three at least.
fn time(command: &mut Command) -> Result<Duration> {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || begun.elapsed() < Duration::from_millis(500) {
        let started = Instant::now();
        ensure!(command.status()?.success(), "{:?} failed", command.get_args());
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

async fn commands(stub: &Stub) -> Result<()> {
    let baseline = time(&mut Command::new("true"))?;
    let cell = |took: Duration| {
        format!("{:>8.1} ms {:>7}", took.as_secs_f64() * 1e3, format!("({:.0}x)", took.div_duration_f64(baseline)))
    };
    let mut folders = Vec::new();
    for pools in [1, 100, 1000] {
        let periods =
            "periods = [{ days = 'mon-fri', start = '22:00', end = '6:00' }, { start = '12:00', end = '13:00' }]";
        let profile = |index| format!("[profiles.n{index}]\ntime_zone = 'Europe/London'\n{periods}\n");
        let folder = Scratch::new()?;
        folder.write(
            "headcount.toml",
            stub.pools(pools, &stub.url) + &(0..=pools / 10).map(profile).collect::<String>(),
        )?;
        folders.push(folder);
    }
    println!(
        "Median times, and their ratio to starting `true` ({baseline:.1?}). Aim for the first three: under 20 ms."
    );
    println!("{:<28}{:>19}{:>19}{:>19}", "", "1 pool", "100 pools", "1,000 pools");
    for line in [
        "--help",
        "schedule",
        "check --offline",
        "schedule --at now --json",
        "schema",
        "completions bash",
        "run --once",
        "check",
        "status",
        "explain p0",
        "pause --all",
        "resume --all",
        "uninstall",
    ] {
        let times = folders.iter().map(|folder| time(&mut headcount(folder, NOWHERE, line)?).map(cell));
        println!("{line:<28}{}", times.collect::<Result<String>>()?);
    }

    let account = Account::at(shared_moto())?;
    account.create_group("workers", 1, 20).await?;
    println!("\nOn moto, whose own time is included:");
    for (queue, jobs) in [("small", 1e3), ("large", 1e6)] {
        account.create_queue(queue, &[]).await?;
        let sent = MetricDatum::builder().metric_name("NumberOfMessagesSent").value(jobs);
        let sent = sent.dimensions(Dimension::builder().name("QueueName").value(queue).build());
        let sent = sent.timestamp(DateTime::from_secs(Timestamp::now().as_second() - 600)).build();
        account.aws.cloudwatch_client().put_metric_data().namespace("AWS/SQS").metric_data(sent).send().await?;
        let record =
            time(&mut headcount(&folders[0], shared_moto(), &format!("record --queue {queue} --job-time 5s"))?)?;
        println!("{:<28}{}", format!("record, {jobs} jobs"), cell(record));
    }
    let init = time(&mut headcount(
        &folders[0],
        shared_moto(),
        "init --force --queue small --group workers --workers unknown",
    )?)?;
    println!("{:<28}{}", "init", cell(init));
    Ok(())
}
