//! Celery, with its own library and real workers.

use anyhow::Result;
use headcount_core::QueueReading;
use headcount_engine::QueueExtras;
use headcount_tests::contract::QueueDriver;

use super::{Driver, Layout};
use crate::support::*;

const SIX_HOURS: u64 = 6 * 3600;

fn stock_settings(driver: &Driver) -> String {
    driver.settings().replace(", acks_late = true", "")
}

fn doubts(reading: &QueueReading, words: &str) -> bool {
    reading.may_be_busy.as_ref().is_some_and(|why| why.contains(words))
}

/// Starts a task, and waits until its worker has acknowledged it.
async fn start_task(driver: &mut Driver) -> Result<()> {
    driver.send(1).await?;
    driver.until_a_job_runs().await?;
    until(async || Ok(driver.run("EXISTS unacked")?.trim() == "0")).await
}

#[tokio::test]
async fn a_task_that_was_acknowledged_early_keeps_the_queue_from_being_quiet() -> Result<()> {
    let mut driver = Driver::start(Layout::Celery)?;
    let queue = queue(&stock_settings(&driver))?;
    assert!(queue.read(QueueExtras::default()).await?.is_quiet());
    // Two workers of the same name, of which one stays idle.
    driver.tell("work", 2)?;
    driver.tell("work", 2)?;
    start_task(&mut driver).await?;
    let reading = read_until(&queue, |reading| doubts(reading, "is running a task")).await?;
    assert_eq!((reading.waiting, reading.running, reading.partial), (0, Some(0), None));
    driver.run("RPUSH may-finish 1")?;
    read_until(&queue, QueueReading::is_quiet).await.map(drop)
}

#[tokio::test]
async fn a_worker_with_a_slow_heartbeat_is_unknown_until_it_is_heard() -> Result<()> {
    let mut driver = Driver::start(Layout::Celery)?;
    driver.tell("work", 12)?;
    start_task(&mut driver).await?;
    let settings = stock_settings(&driver);
    assert!(!read(&settings).await?.is_quiet());
    driver.run("ACL SETUSER scaler -client")?;
    assert!(!read(&settings).await?.is_quiet());
    driver.run("ACL SETUSER scaler +@connection")?;

    driver.run("RPUSH may-finish 1")?;
    let queue = queue(&settings)?;
    read_until(&queue, QueueReading::is_quiet).await?;
    // No heartbeat comes in this reading, so the last one stands.
    assert!(queue.read(QueueExtras::default()).await?.is_quiet());
    Ok(())
}

#[tokio::test]
async fn a_solo_worker_that_is_silent_on_a_task_is_not_hidden_by_an_idle_one() -> Result<()> {
    let mut driver = Driver::start(Layout::Celery)?;
    driver.tell("solo", 0)?;
    driver.send(1).await?;
    driver.until_a_job_runs().await?;
    driver.tell("work", 2)?;
    until(async || Ok(driver.run("SCARD _kombu.binding.celery.pidbox")?.trim() == "2")).await?;
    let queue = queue(&stock_settings(&driver).replace("jobs", "other"))?;
    for _ in 0..3 {
        let reading = queue.read(QueueExtras::default()).await?;
        assert!(doubts(&reading, "no heartbeat"), "{reading:?}");
    }
    driver.run("RPUSH may-finish 1")?;
    read_until(&queue, QueueReading::is_quiet).await.map(drop)
}

#[tokio::test]
async fn the_lists_of_priorities_are_found_whatever_separates_their_names() -> Result<()> {
    let driver = Driver::start(Layout::BareList)?;
    for (name, separator) in [("colon", ":"), ("arrow", "->")] {
        Client::start(&format!("celery {separator}"), &format!("{}/3", driver.server.url()), name)?
            .order("send", 40)?;
        let settings = driver.settings().replace("jobs", name).replace("list", "celery");
        assert_eq!(read(&settings).await?.waiting, 40);
    }
    driver.run("DEL _kombu.binding.colon")?;
    assert_eq!(read(&driver.settings().replace("jobs", "colon").replace("list", "celery")).await?.waiting, 40);
    Ok(())
}

#[tokio::test]
async fn tasks_that_are_not_due_are_delayed_before_and_after_a_worker_takes_them() -> Result<()> {
    let mut driver = Driver::start(Layout::Celery)?;
    (0..120).try_for_each(|_| driver.tell("schedule", SIX_HOURS))?;
    for taken in [0, 120] {
        driver.take(taken).await?;
        let expected = QueueReading { delayed: 120, due_later: 120, needs_worker: true, ..QueueReading::counts(0, 0) };
        assert_eq!(read(&driver.settings()).await?, expected);
    }
    driver.tell("schedule", 100)?;
    driver.tell("schedule", 0)?;
    driver.take(2).await?;
    let reading = read(&driver.settings()).await?;
    assert_eq!((reading.due_soon(), reading.running), (1, Some(1)));
    Ok(())
}

#[tokio::test]
async fn large_unacknowledged_messages_give_a_lower_bound() -> Result<()> {
    let driver = Driver::start(Layout::Celery)?;
    driver.repeat(600, 50_000, "redis.call('HSET', 'unacked', i, cjson.encode({{body = body}, '', 'jobs'}))")?;
    let reading = driver.read_frugally().await?;
    assert!(reading.running > Some(10) && reading.partial.is_some(), "{reading:?}");
    Ok(())
}
