//! How long a replay takes, from reading the trace to writing the record, and in how much memory.
//!
//! With a folder of traces as its argument, it also times the slowest benchmark case of each.

use std::error::Error;
use std::io::sink;
use std::time::{Duration, Instant};

use headcount_core::Billing;
use headcount_simulator::{Job, Setup, Trace, replay, wait_target_pool};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("{:<28}{:>10}{:>10}{:>14}", "trace", "jobs", "seconds", "peak MB");
    for jobs in [100_000, 1_000_000] {
        measure("generated", &steady(jobs)?, &[(Billing::PerSecond, 120)])?;
    }
    let Some(folder) = std::env::args_os().nth(1) else { return Ok(()) };
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let cases = [Billing::PerSecond, Billing::Hourly].map(|billing| [30, 120, 600].map(|wait_s| (billing, wait_s)));
    for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "csv")) {
        measure(&path.file_stem().unwrap_or_default().to_string_lossy(), &std::fs::read(path)?, cases.as_flattened())?;
    }
    Ok(())
}

/// CSV of one job a second, each of a minute on average.
fn steady(jobs: u32) -> Result<Vec<u8>> {
    let mut dice = fastrand::Rng::with_seed(1);
    let mut seconds = |most_ms| f64::from(dice.u32(..most_ms)) / 1000.0;
    let jobs = (0..jobs).map(|_| Job { arrival_s: seconds(jobs * 1000), duration_s: seconds(120_000) }).collect();
    let mut csv = Vec::new();
    Trace::new(jobs)?.write(&mut csv)?;
    Ok(csv)
}

fn measure(name: &str, csv: &[u8], cases: &[(Billing, u64)]) -> Result<()> {
    // Linux lets a process reset its peak. Elsewhere the column stays empty.
    let _ = std::fs::write("/proc/self/clear_refs", "5");
    let (mut slowest, mut jobs) = (Duration::ZERO, 0);
    for &(billing, wait_s) in cases {
        let started = Instant::now();
        let trace = Trace::read(csv)?;
        let job_time = Duration::from_secs_f64(trace.mean_duration_s());
        let pool = wait_target_pool(Duration::from_secs(wait_s), Some(job_time))?;
        let run = replay(&trace, &pool, &Setup { billing, ..Setup::default() })?;
        run.write_jobs(sink())?;
        run.write_instances(sink())?;
        jobs = run.score().jobs;
        slowest = slowest.max(started.elapsed());
    }
    let peak = peak_kib().map(|kib| format!("{:.0}", kib * 1024.0 / 1e6)).unwrap_or_default();
    println!("{name:<28}{jobs:>10}{:>10.2}{peak:>14}", slowest.as_secs_f64());
    Ok(())
}

fn peak_kib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}
