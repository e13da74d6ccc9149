//! Streams, on the servers that count them differently.

use anyhow::Result;
use headcount_core::FailureKind;
use headcount_testbed::Tool;
use headcount_tests::contract::{QueueDriver, check_queue};

use super::{Driver, Layout};
use crate::support::*;

const ADD: &str = "redis.call('XADD', 'jobs', '*', 'job', body)";

#[tokio::test]
async fn a_stream_whose_lag_is_unknown_is_counted() -> Result<()> {
    let driver = Driver::start(Layout::Stream)?;
    (1..=5).try_for_each(|id| driver.run(&format!("XADD jobs {id}-0 job 1")).map(drop))?;
    driver.run("XDEL jobs 3-0")?;
    let reading = read(&driver.settings()).await?;
    assert_eq!((reading.waiting, reading.age), (4, None));
    assert_fails(read(&driver.settings().replace("workers", "others")).await, FailureKind::Missing, "no group");
    Ok(())
}

#[tokio::test]
async fn a_server_with_no_lag_keeps_the_contract() -> Result<()> {
    check_queue(Driver::start_on(Tool::OldRedis, Layout::Stream)?).await
}

#[tokio::test]
async fn large_entries_are_counted_within_a_budget_and_with_the_ranges_of_redis_6_0() -> Result<()> {
    let mut driver = Driver::start_on(Tool::OldRedis, Layout::Stream)?;
    driver.repeat(9000, 4000, ADD)?;
    driver.run("CONFIG SET slowlog-log-slower-than 0")?;
    assert_eq!(driver.read_frugally().await?.waiting, 9000);
    driver.take(1).await?;
    let reading = driver.read_frugally().await?;
    assert!((500..9000).contains(&reading.waiting) && reading.partial.is_some(), "{reading:?}");
    let commands = driver.run("SLOWLOG GET 100")?;
    assert!(commands.contains("XRANGE") && !commands.contains("jobs\n("), "{commands}");

    driver.run("XTRIM jobs MAXLEN 0")?;
    driver.repeat(1, 20_000_000, ADD)?;
    let reading = read(&driver.settings()).await?;
    assert!(reading.waiting == 1 && reading.partial.is_some(), "{reading:?}");
    Ok(())
}

#[tokio::test]
async fn entries_that_have_been_trimmed_away_are_not_waiting() -> Result<()> {
    for tool in [Tool::Valkey, Tool::Redis, Tool::OldRedis] {
        let mut driver = Driver::start_on(tool, Layout::Stream)?;
        driver.repeat(101, 1, ADD)?;
        driver.take(1).await?;
        for left in [30, 0] {
            driver.run(&format!("XTRIM jobs MAXLEN {left}"))?;
            assert_eq!(read(&driver.settings()).await?.waiting, left, "{tool:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn consumers_that_never_acknowledge_are_pointed_out() -> Result<()> {
    let mut driver = Driver::start(Layout::Stream)?;
    driver.send(2).await?;
    driver.run("XREADGROUP GROUP workers one COUNT 1 NOACK STREAMS jobs >")?;
    assert_says(&queue_advice(&driver.settings()).await?, "NOACK");
    driver.take(1).await?;
    assert_eq!(queue_advice(&driver.settings()).await?, "");
    Ok(())
}

#[tokio::test]
async fn finished_and_long_running_entries_are_counted() -> Result<()> {
    for (tool, finished) in [(Tool::Redis, Some(3)), (Tool::Valkey, Some(3)), (Tool::OldRedis, None)] {
        let mut driver = Driver::start_on(tool, Layout::Stream)?;
        driver.repeat(9, 1, "redis.call('XADD', 'jobs', i .. '-0', 'job', body)")?;
        driver.take(3).await?;
        driver.finish().await?;
        let reading = read(&driver.settings()).await?;
        assert_eq!((reading.finished, reading.longest_running), (finished, None), "{tool:?}");

        driver.take(2).await?;
        driver.run("XCLAIM jobs workers two 0 5-0 IDLE 3600000")?;
        driver.run("XTRIM jobs MAXLEN 6")?;
        let reading = read(&driver.settings()).await?;
        let hours = reading.longest_running.map(|ran| ran.as_secs() / 3600);
        assert_eq!((reading.finished, hours), (finished, Some(1)), "{tool:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_group_that_joins_midway_has_no_count_of_finished_entries_until_it_catches_up() -> Result<()> {
    let mut driver = Driver::start(Layout::Stream)?;
    driver.repeat(5, 1, "redis.call('XADD', 'jobs', i .. '-0', 'job', body)")?;
    driver.run("XGROUP SETID jobs workers 2-0")?;
    driver.take(1).await?;
    assert_eq!(read(&driver.settings()).await?.finished, None);
    driver.take(2).await?;
    assert_eq!(read(&driver.settings()).await?.finished, Some(2));
    Ok(())
}
