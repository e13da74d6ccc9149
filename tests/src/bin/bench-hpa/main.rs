//! Plays one load in real time to stock Sidekiq on a real Kubernetes control plane, under three scalers side by side:
//! the HorizontalPodAutoscaler as KEDA sets it up, the same tuned, and Headcount with no agent. It takes ten minutes.

mod arm;
mod hpa;
mod load;
mod score;

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use headcount_testbed::{Kubernetes, Redis, target_dir};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use arm::Arm;
use load::Load;
use score::{Score, Window, seconds};

const DEPLOYMENT: &str = "worker";
const QUEUE_KEY: &str = "queue:default";
const SLOTS: u32 = 2;
const MAX_WORKERS: u32 = 16;
const TARGET_S: f64 = 30.0;
/// A job that has not ended this long after the load has is taken for lost.
const OVERTIME: Duration = Duration::from_secs(180);

#[derive(Parser)]
struct Args {
    /// Picks the arrivals and the job times. The default gives 222 jobs
    #[arg(long, default_value_t = 280)]
    seed: u64,
    /// Play this share of the load, as in 0.1. Only the whole load gives figures that mean much
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// One more line for Headcount's pool, as in 'boot_time = "5s"'. May be repeated
    #[arg(long, value_name = "LINE")]
    set: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scaler {
    StockHpa,
    TunedHpa,
    Headcount,
}

impl Scaler {
    const ALL: [Self; 3] = [Self::StockHpa, Self::TunedHpa, Self::Headcount];

    /// Also that of its namespace and its folder.
    fn name(self) -> &'static str {
        match self {
            Self::StockHpa => "hpa-stock",
            Self::TunedHpa => "hpa-tuned",
            Self::Headcount => "headcount",
        }
    }

    fn database(self, redis_url: &str) -> String {
        format!("{redis_url}/{}", self as u8)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { seed, scale, set } = Args::parse();
    ensure!(scale > 0.0 && scale <= 1.0, "--scale ({scale}) is no share; give a number above 0, up to 1");
    let load = Load::generate(seed, scale);
    ensure!(!load.jobs.is_empty(), "--scale ({scale}) leaves no job; raise it");
    let work = load.work() / f64::from(SLOTS);
    println!("Seed {seed}: {} jobs in {:.0} s, {work:.0} worker-seconds of work.", load.jobs.len(), load.seconds);
    println!(
        "Workers have {SLOTS} slots, and max is {MAX_WORKERS}. Each HPA keeps at least 1; Headcount starts from 0."
    );
    set.iter().for_each(|line| println!("Headcount is also given: {line}"));

    let out = target_dir()?.join("bench-hpa");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fs::create_dir(&out)?;
    let cluster = Kubernetes::start_with(&["horizontalpodautoscaling"])?;
    let redis = Redis::start()?;
    let _metrics = hpa::Metrics::serve(&cluster, redis.url()).await?;
    let settings = set.join("\n");
    let mut arms =
        try_join_all(Scaler::ALL.map(|scaler| Arm::start(scaler, &cluster, &redis, &out, &settings))).await?;

    let window = play(&load, &mut arms).await?;
    let mut scores = Vec::new();
    for arm in arms {
        scores.push(Score::of(&arm.finish().await?, &load, window));
    }
    report(&scores, window);
    println!("Every job, every pod and Headcount's decisions are in {}", out.display());
    Ok(())
}

/// Returns the time from the load's start until it is over and every arm has ended every job.
async fn play(load: &Load, arms: &mut [Arm]) -> Result<Window> {
    let began = Instant::now();
    let start = seconds(Timestamp::now());
    for job in &load.jobs {
        sleep_until(began + Duration::from_secs_f64(job.arrival_s)).await;
        arms.iter_mut().try_for_each(|arm| arm.enqueue(job))?;
    }
    let over = began + Duration::from_secs_f64(load.seconds);
    sleep_until(over).await;
    for arm in arms {
        while !arm.is_done()? && over.elapsed() < OVERTIME {
            sleep(Duration::from_millis(250)).await;
        }
    }
    Ok(Window { start, end: seconds(Timestamp::now()) })
}

fn report(scores: &[Score], window: Window) {
    let ratio = |score: &Score| score.idle_worker_s / scores[Scaler::TunedHpa as usize].idle_worker_s;
    println!(
        "\nA wait is from a job's enqueueing to its first start. Idle is every pod's time from its creation to its"
    );
    println!(
        "process's end, less the work, over the same {:.0} s for all: until the load is",
        window.end - window.start
    );
    println!(
        "over and the last job of any arm has ended. So boots, shutdowns, empty slots and cut-off runs are idle.\n"
    );
    println!("scaler     p95 wait  longest  idle worker-s  to tuned  cut off  run twice  boots  mean boot");
    for (scaler, score) in Scaler::ALL.into_iter().zip(scores) {
        let Score { p95_wait_s, longest_wait_s, idle_worker_s, cut_off, run_twice, boots, mean_boot_s } = score;
        println!(
            "{}  {p95_wait_s:6.1} s  {longest_wait_s:5.1} s  {idle_worker_s:13.0}  {:8.2}  {cut_off:7}  {run_twice:9}  \
             {boots:5}  {mean_boot_s:7.1} s",
            scaler.name(),
            ratio(score)
        );
    }
    let ours = &scores[Scaler::Headcount as usize];
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    println!(
        "\nAims: p95 within {TARGET_S} s, {}; no job cut off, {}; half the tuned HPA's idle time, {}.",
        verdict(ours.p95_wait_s <= TARGET_S),
        verdict(ours.cut_off == 0),
        verdict(ratio(ours) <= 0.5)
    );
}
