//! What every queue must do.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use headcount_core::{OldestAge, QueueReading};
use headcount_engine::{Queue, QueueExtras};

use super::{Fault, eventually};

/// Plays the publisher and the workers of one queue, which starts empty.
#[async_trait(?Send)]
pub trait QueueDriver {
    /// The back end under test.
    async fn connect(&self) -> Result<Arc<dyn Queue>>;

    /// The same, set up wrongly. `None` where the service cannot show that fault.
    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Queue>>>;

    async fn send(&mut self, jobs: u64) -> Result<()>;

    /// Starts this many of the waiting jobs, and leaves them running.
    async fn take(&mut self, jobs: u64) -> Result<()>;

    /// Completes every running job.
    async fn finish(&mut self) -> Result<()>;

    /// Whether the back end can count running jobs.
    fn sees_running(&self) -> bool {
        true
    }

    /// Whether the back end gives the age of the oldest of these jobs.
    fn sees_age(&self) -> bool {
        false
    }
}

/// All that a run which must not disturb the queue may ask for.
const EXTRAS: QueueExtras = QueueExtras { age: true, running_age: false, rates: true, sample: false };

pub async fn check_queue(mut driver: impl QueueDriver) -> Result<()> {
    let started = std::time::Instant::now();
    let (queue, sees_running) = (driver.connect().await?, driver.sees_running());
    let shows = async |waiting: u64, running: u64| -> Result<QueueReading> {
        let reading = queue.read(EXTRAS).await?;
        let expected = (waiting, sees_running.then_some(running), 0, &None, false);
        let found = (reading.waiting, reading.running, reading.delayed, &reading.partial, reading.paused);
        ensure!(found == expected, "expected {waiting} waiting and {running} running, but read {reading:?}");
        Ok(reading)
    };
    ensure!(eventually(|| shows(0, 0)).await.context("an empty queue")?.is_quiet());

    driver.send(7).await?;
    eventually(|| shows(7, 0)).await.context("after sending")?;
    for _ in 0..3 {
        shows(7, 0).await.context("a reading must disturb nothing")?;
    }
    if driver.sees_age() {
        let age = eventually(async || shows(7, 0).await?.age.context("no age was given")).await?;
        let (OldestAge::Exact(age) | OldestAge::AtMost(age)) = age;
        ensure!(age.as_secs() <= started.elapsed().as_secs() + 2, "the oldest job cannot be {age:?} old");
    }

    driver.take(3).await?;
    eventually(|| shows(4, 3)).await.context("with some jobs running")?;
    driver.finish().await?;
    eventually(|| shows(4, 0)).await.context("with those jobs done")?;
    driver.take(4).await?;
    let reading = eventually(|| shows(0, 4)).await.context("with every job running")?;
    ensure!(!sees_running || !reading.is_quiet(), "a queue with running jobs is not quiet");
    driver.finish().await?;
    ensure!(eventually(|| shows(0, 0)).await.context("with every job done")?.is_quiet());

    for fault in Fault::ALL {
        if let Some(queue) = driver.connect_with(fault).await.context("connecting must outlast an outage")? {
            fault.explains(queue.read(QueueExtras::default()).await, false)?;
        }
    }
    Ok(())
}
