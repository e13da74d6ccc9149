//! What every fleet must do.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use headcount_core::{Control, FleetReading, Owner, Timestamp, Victims, WorkerState};
use headcount_engine::{Fleet, FleetExtras};

use super::{Fault, eventually};

/// Plays the platform of one fleet, which starts with no workers and may have at least four.
#[async_trait(?Send)]
pub trait FleetDriver {
    /// The back end under test, connected afresh as after a restart.
    async fn connect(&self) -> Result<Arc<dyn Fleet>>;

    /// The same, set up wrongly. `None` where the service cannot show that fault.
    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Fleet>>>;

    /// The ids of the workers that are up, learnt without the back end. It is called over and over while the fleet
    /// changes, so it may also do what an emulator leaves undone, such as starting a pod.
    async fn running(&self) -> Result<BTreeSet<String>>;

    /// Who the back end must say picks the worker that goes.
    fn victims(&self) -> Victims;

    /// Whether the fleet bears its owner's mark, and the back end will not write over another's.
    fn has_exclusive_mark(&self) -> bool {
        false
    }

    /// Whether a release that keeps the size brings a new worker. It does not in a Spot Fleet's emulator, say.
    fn replaces(&self) -> bool {
        true
    }
}

pub async fn check_fleet(driver: impl FleetDriver) -> Result<()> {
    let (driver, fleet) = (&driver, &*driver.connect().await?);
    settled(driver, fleet, 0).await.context("a new fleet")?;

    fleet.resize(4).await?;
    let four = ids(&settled(driver, fleet, 4).await.context("after growing")?);
    fleet.resize(4).await?;
    ensure!(ids(&settled(driver, fleet, 4).await?) == four, "repeating a resize changed the workers");

    let fleet = &*driver.connect().await?;
    let reading = settled(driver, fleet, 4).await.context("after a restart")?;
    ensure!(ids(&reading) == four, "a restart or a reading changed the workers");
    ensure!(reading.victims == driver.victims(), "the victims are {:?}", reading.victims);
    for worker in reading.workers.iter().filter(|worker| worker.is_live()) {
        let age = worker.launched.map_or(0, |launched| Timestamp::now().as_second() - launched.as_second());
        ensure!((-2..3600).contains(&age), "{} cannot have been launched {age}s ago", worker.id);
    }
    if driver.has_exclusive_mark() {
        check_owner(driver, fleet).await?;
    }
    let reading = settled(driver, fleet, 4).await?;
    if reading.victims != Victims::Any {
        check_release(driver, fleet, &reading).await?;
    }

    fleet.resize(1).await?;
    settled(driver, fleet, 1).await.context("after shrinking")?;
    fleet.resize(0).await?;
    settled(driver, fleet, 0).await.context("after shrinking to zero")?;

    for fault in Fault::ALL {
        if let Some(fleet) = driver.connect_with(fault).await.context("connecting must outlast an outage")? {
            fault.explains(fleet.observe(FleetExtras::default()).await, false)?;
            fault.explains(fleet.resize(1).await, true)?;
        }
    }
    settled(driver, fleet, 0).await.context("after calls that failed").map(drop)
}

/// The mark shows to another run, replaces no worker, and can be taken off.
async fn check_owner(driver: &impl FleetDriver, fleet: &dyn Fleet) -> Result<()> {
    let before = ids(&settled(driver, fleet, 4).await?);
    fleet.configure(&Control::Owner(Some("first".to_owned()))).await?;
    ensure!(ids(&settled(driver, fleet, 4).await?) == before, "marking the fleet changed its workers");
    // Some fleets bear the mark only on the workers that start after it.
    fleet.resize(3).await?;
    settled(driver, fleet, 3).await?;
    fleet.resize(4).await?;

    let second = &*driver.connect().await?;
    let marked = settled(driver, second, 4).await?;
    ensure!(marked.owner.name() == Some("first"), "the owner is {:?}", marked.owner);
    let taken = second.configure(&Control::Owner(Some("second".to_owned()))).await;
    ensure!(taken.is_err(), "a second owner took the fleet");

    fleet.configure(&Control::Owner(None)).await?;
    let freed = settled(driver, second, 4).await?;
    ensure!(freed.owner == Owner::Nobody && ids(&freed) == ids(&marked), "handing it back left {freed:?}");
    Ok(())
}

/// The worker that is named goes, and no other.
async fn check_release(driver: &impl FleetDriver, fleet: &dyn Fleet, reading: &FleetReading) -> Result<()> {
    let live: Vec<&str> = reading.workers.iter().filter(|worker| worker.is_live()).map(|worker| &*worker.id).collect();
    let (victim, other) = if reading.victims == Victims::Last { (live[3], live[0]) } else { (live[1], live[2]) };
    let mut refused = vec!["i-0000000000000dead"];
    refused.extend((reading.victims == Victims::Last).then_some(other));
    for worker in refused {
        let result = fleet.release(worker, true).await;
        ensure!(result.as_ref().is_err_and(|it| !it.may_have_taken_effect()), "releasing {worker} gave {result:?}");
    }
    ensure!(ids(&settled(driver, fleet, 4).await?) == ids(reading), "a refused release changed the workers");

    fleet.release(victim, true).await?;
    let mut kept = ids(reading);
    kept.remove(victim);
    let left = ids(&settled(driver, fleet, 3).await.context("after a release")?);
    ensure!(left == kept, "releasing {victim} left {left:?}");

    if driver.replaces() {
        fleet.release(other, false).await?;
        kept.remove(other);
        eventually(async || {
            let now = ids(&settled(driver, fleet, 3).await?);
            // A fleet that numbers its workers gives the new one the same id.
            let replaced = reading.victims == Victims::Last || !now.contains(other);
            ensure!(replaced && now.is_superset(&kept), "replacing {other} left {now:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Waits until the back end and the platform agree on `size` workers in service.
async fn settled(driver: &impl FleetDriver, fleet: &dyn Fleet, size: u32) -> Result<FleetReading> {
    eventually(async || {
        let (running, reading) = (driver.running().await?, fleet.observe(FleetExtras::default()).await?);
        let booting = reading.workers.iter().any(|worker| worker.state == WorkerState::Booting);
        let agreed = reading.desired == size && running.len() == size as usize && ids(&reading) == running;
        ensure!(
            agreed && !booting && reading.settling.is_none(),
            "expected {size} workers; {running:?} run: {reading:?}"
        );
        Ok(reading)
    })
    .await
}

fn ids(reading: &FleetReading) -> BTreeSet<String> {
    reading.workers.iter().filter(|worker| worker.is_live()).map(|worker| worker.id.to_string()).collect()
}
