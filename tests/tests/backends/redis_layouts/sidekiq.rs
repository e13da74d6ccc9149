//! Sidekiq, whose records are written here as its processes write them.

use anyhow::Result;
use serde_json::json;

use super::{Driver, Layout, sidekiq_job};
use crate::support::*;

#[tokio::test]
async fn a_process_of_this_queue_that_is_busy_on_another_keeps_it_from_being_quiet() -> Result<()> {
    let driver = Driver::start(Layout::Sidekiq)?;
    driver.run("SADD processes host:1")?;
    driver.run(&format!("HSET host:1:workers thread {}", sidekiq_job("reports")))?;
    driver.run(&format!("HSET host:1 busy 1 info {}", json!({ "queues": ["reports"] })))?;
    assert!(read(&driver.settings()).await?.is_quiet());

    driver.run(&format!("HSET host:1 info {}", json!({ "queues": ["jobs", "reports"] })))?;
    let reading = read(&driver.settings()).await?;
    assert_eq!((reading.running, reading.partial), (Some(0), None));
    assert_says(&reading.may_be_busy.unwrap_or_default(), "busy on queue reports");

    driver.run("DEL host:1:workers")?;
    assert!(!read(&driver.settings()).await?.is_quiet());
    driver.run("HSET host:1 busy 0")?;
    assert!(read(&driver.settings()).await?.is_quiet());
    Ok(())
}

#[tokio::test]
async fn it_times_jobs_up_to_the_last_beat_and_counts_them_while_no_other_queue_is_served() -> Result<()> {
    let driver = Driver::start(Layout::Sidekiq)?;
    driver.run("SADD processes host:1")?;
    driver.run("SET stat:processed 9")?;
    driver.run(&format!("HSET host:1:work thread {}", json!({ "queue": "jobs", "run_at": 1_700_000_000 })))?;
    driver.run(&format!("HSET host:1 busy 1 beat 1700000040.0 info {}", json!({ "queues": ["jobs"] })))?;
    let reading = read(&driver.settings()).await?;
    assert_eq!((reading.longest_running.map(|ran| ran.as_secs()), reading.finished), (Some(40), Some(9)));

    driver.run(&format!("HSET host:1 info {}", json!({ "queues": ["jobs", "reports"] })))?;
    assert_eq!(read(&driver.settings()).await?.finished, None);
    Ok(())
}

#[tokio::test]
async fn large_retries_give_a_lower_bound() -> Result<()> {
    let driver = Driver::start(Layout::Sidekiq)?;
    driver.repeat(
        9000,
        4000,
        "redis.call('ZADD', 'retry', i, cjson.encode({queue = 'jobs', jid = i, args = body}))",
    )?;
    let reading = driver.read_frugally().await?;
    assert!(reading.waiting > 500 && reading.partial.is_some(), "{reading:?}");
    Ok(())
}
