//! Marathon, against a fake.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use headcount_core::{FailureKind, Victims};
use headcount_engine::Fleet;
use headcount_testbed::NOWHERE;
use headcount_tests::contract::{Fault, FleetDriver, WRONG_SECRET, check_fleet};
use headcount_tests::fakes::Fake;
use headcount_tests::fakes::marathon::{APP, Marathon, TOKEN};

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
    assert_fails(fleet.resize(9).await, FailureKind::Refused, "deploying");
    assert_fails(fleet.release(&tasks[0], true).await, FailureKind::Refused, "deploying");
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
