//! RQ, with its own library and real workers.

use anyhow::Result;
use headcount_core::QueueReading;
use headcount_tests::contract::QueueDriver;

use super::{Driver, Layout};
use crate::support::*;

#[tokio::test]
async fn a_job_that_outlasts_its_heartbeat_may_still_be_running() -> Result<()> {
    let mut driver = Driver::start(Layout::Rq)?;
    let queue = driver.connect().await?;
    driver.send(1).await?;
    driver.take(1).await?;
    driver.until_a_job_runs().await?;
    read_until(&queue, |reading| reading.longest_running.is_some()).await?;

    driver.tell("age", 0)?;
    let reading = read(&driver.settings()).await?;
    assert!(reading.needs_worker);
    assert_says(&reading.may_be_busy.unwrap_or_default(), "no heartbeat");

    driver.run("ACL SETUSER scaler +pubsub")?;
    driver.tell("clean", 0)?;
    assert_says(&read(&driver.settings()).await?.may_be_busy.unwrap_or_default(), "its record has expired");
    driver.finish().await?;
    read_until(&queue, QueueReading::is_quiet).await.map(drop)
}

#[tokio::test]
async fn a_worker_that_is_busy_on_another_queue_keeps_this_one_from_being_quiet() -> Result<()> {
    let mut driver = Driver::start(Layout::Rq)?;
    let queue = driver.connect().await?;
    driver.tell("stray", 0)?;
    let reading = read_until(&queue, |reading| !reading.is_quiet()).await?;
    assert_says(&reading.may_be_busy.unwrap_or_default(), "busy on another queue");
    assert!(read(&driver.settings().replace("jobs", "unrelated")).await?.is_quiet());
    driver.finish().await?;
    read_until(&queue, QueueReading::is_quiet).await.map(drop)
}
