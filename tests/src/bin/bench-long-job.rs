//! A 400 s job on stock Sidekiq and Celery, while their fleets shrink from 16 workers to 2 under a trickle.
//!
//! It runs in real time, and fails unless every job starts once and ends once.

use std::time::Duration;

use anyhow::Result;
use headcount_tests::frameworks::{App, ScaleIn, ScaleInResult, Stock, side_by_side};

const STOCKS: [Stock; 2] = [Stock::Sidekiq, Stock::CeleryOnRedis];
const SCALE_IN: ScaleIn =
    ScaleIn { from: 16, to: 2, long_job: Duration::from_secs(400), interval: "10s", idle_time: "30s" };

fn main() -> Result<()> {
    let ScaleIn { from, to, interval, idle_time, .. } = SCALE_IN;
    println!("From {from} workers to {to}, with interval {interval} and idle_time {idle_time}.");
    let results = side_by_side(&STOCKS, |stock| SCALE_IN.run(&mut App::start(stock)?))?;
    for (stock, ScaleInResult { shrunk_after, long_job_ran, jobs, .. }) in STOCKS.iter().zip(results) {
        println!(
            "{stock:?}: {to} workers {} s after the burst; the long job ran for {} s; all {jobs} jobs ran once",
            shrunk_after.as_secs(),
            long_job_ran.as_secs()
        );
    }
    Ok(())
}
