//! Marathon, against a fake.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use headcount_core::{FailureKind, Victims};
use headcount_engine::Fleet;
use headcount_testbed::NOWHERE;
use headcount_tests::contract::{Fault, FleetDriver, WRONG_SECRET, check_fleet};
use headcount_tests::fakes::Fake;
use headcount_tests::fakes::marathon::{APP, Marathon, TOKEN};

use crate::site::Site;
use crate::support::*;

struct Driver(Fake<Marathon>);

impl Driver {
    /// A fleet of three, and its tasks.
    async fn with_tasks() -> Result<(Self, Arc<dyn Fleet>, Vec<String>)> {
        let driver = Self(Fake::start(Marathon::default())?);
        driver.0.with(|marathon| marathon.instances = 3);
        let fleet = driver.connect().await?;
        let tasks = live(&observe(&fleet).await?);
        Ok((driver, fleet, tasks))
    }

    fn settings(&self) -> String {
        format!(r#"kind = "marathon", url = "{}", app = "{APP}", token = "env:{TOKEN}""#, self.0.url())
    }
}

#[async_trait(?Send)]
impl FleetDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Fleet>> {
        fleet(&self.settings())
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Fleet>>> {
        let (right, wrong) = match fault {
            Fault::Missing => (APP, "/shop/absent"),
            Fault::Unreachable => (self.0.url(), NOWHERE),
            Fault::Denied => (TOKEN, WRONG_SECRET),
        };
        fleet(&self.settings().replace(right, wrong)).map(Some)
    }

    async fn running(&self) -> Result<BTreeSet<String>> {
        Ok(self.0.with(|marathon| marathon.tasks.iter().map(|(id, _)| id.clone()).collect()))
    }

    fn victims(&self) -> Victims {
        Victims::Named
    }
}

#[tokio::test]
async fn an_app_keeps_the_contract() -> Result<()> {
    check_fleet(Driver(Fake::start(Marathon::default())?)).await
}

#[tokio::test]
async fn somebody_elses_deployment_is_waited_out_and_never_forced() -> Result<()> {
    let (driver, fleet, tasks) = Driver::with_tasks().await?;
    driver.0.with(|marathon| marathon.deploying = u32::MAX);
    assert!(observe(&fleet).await?.settling.is_some());
    assert_fails(fleet.resize(9).await, FailureKind::NotYet, "deploying");
    assert_fails(fleet.release(&tasks[0], true).await, FailureKind::NotYet, "deploying");
    assert_eq!(driver.0.with(|marathon| (marathon.instances, marathon.tasks.len())), (3, 3));
    Ok(())
}

#[tokio::test]
async fn one_release_can_follow_another() -> Result<()> {
    let (_driver, fleet, tasks) = Driver::with_tasks().await?;
    fleet.release(&tasks[0], true).await?;
    fleet.release(&tasks[1], true).await?;
    let reading = observe(&fleet).await?;
    assert_eq!((reading.desired, &live(&reading)[..]), (1, &tasks[2..]));
    Ok(())
}

#[test]
fn our_own_deployment_that_finds_no_room_is_replaced_after_the_boot_deadline_and_no_other_is() -> Result<()> {
    let driver = Driver(Fake::start(Marathon::default())?);
    driver.0.with(|marathon| marathon.room = Some(2));
    let site =
        Site::needing(9, &driver.settings().replace(&format!("env:{TOKEN}"), "file:token"), "boot_deadline = '4s'")?;
    site.folder.write("token", TOKEN)?;
    let tick_needing = |workers| {
        site.need(workers)?;
        let said = site.tick()?;
        anyhow::Ok((driver.0.with(|marathon| marathon.instances), said))
    };
    assert_eq!(tick_needing(9)?.0, 9);
    assert_eq!(tick_needing(5)?.0, 9);

    std::thread::sleep(Duration::from_secs(4));
    let (instances, said) = tick_needing(5)?;
    assert_eq!(instances, 5);
    assert_says(&said, "no room");
    assert_eq!(tick_needing(4)?.0, 4);

    driver.0.with(|marathon| marathon.deployment += 1);
    let (instances, said) = tick_needing(3)?;
    assert_eq!(instances, 4);
    assert_says(&said, "deploying");
    Ok(())
}

#[tokio::test]
async fn the_grace_period_is_the_apps_or_else_three_seconds() -> Result<()> {
    let (driver, fleet, _) = Driver::with_tasks().await?;
    assert_eq!(observe(&fleet).await?.grace_period, Some(Duration::from_secs(3)));
    driver.0.with(|marathon| marathon.grace_seconds = Some(120));
    assert_eq!(observe(&fleet).await?.grace_period, Some(Duration::from_secs(120)));
    Ok(())
}
