//! Heroku, against a fake.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use headcount_core::{FailureKind, Victims};
use headcount_engine::Fleet;
use headcount_testbed::NOWHERE;
use headcount_tests::contract::{Fault, FleetDriver, WRONG_SECRET, check_fleet};
use headcount_tests::fakes::Fake;
use headcount_tests::fakes::heroku::{API_KEY, APP, Heroku};

use crate::support::*;

struct Driver(Fake<Heroku>);

impl Driver {
    fn start(quantity: u32) -> Result<Self> {
        let driver = Self(Fake::start(Heroku::new(&["mailer", "worker"]))?);
        driver.scale("mailer", 2);
        driver.scale("worker", quantity);
        Ok(driver)
    }

    fn scale(&self, process: &str, quantity: u32) {
        self.0.with(|heroku| heroku.formation.insert(process.to_owned(), quantity));
    }

    fn settings(&self, process: &str) -> String {
        let url = self.0.url();
        format!(
            r#"kind = "heroku", app = "{APP}", process = "{process}", api_key = "env:{API_KEY}", api_url = "{url}""#
        )
    }
}

#[async_trait(?Send)]
impl FleetDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Fleet>> {
        fleet(&self.settings("worker"))
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Fleet>>> {
        fleet(&match fault {
            Fault::Missing => self.settings("absent"),
            Fault::Unreachable => self.settings("worker").replace(self.0.url(), NOWHERE),
            Fault::Denied => self.settings("worker").replace(API_KEY, WRONG_SECRET),
        })
        .map(Some)
    }

    async fn running(&self) -> Result<BTreeSet<String>> {
        Ok(self.0.with(|heroku| heroku.dynos("worker")).into_iter().collect())
    }

    fn victims(&self) -> Victims {
        if self.0.with(|heroku| heroku.fir) { Victims::Any } else { Victims::Last }
    }
}

#[tokio::test]
async fn numbered_and_unnumbered_dynos_keep_the_contract() -> Result<()> {
    for fir in [false, true] {
        let driver = Driver::start(0)?;
        driver.0.with(|heroku| (heroku.fir, heroku.page) = (fir, 2));
        check_fleet(driver).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_last_dyno_is_the_one_with_the_highest_number() -> Result<()> {
    let driver = Driver::start(11)?;
    let fleet = driver.connect().await?;
    assert_eq!(live(&observe(&fleet).await?)[8..], ["worker.9", "worker.10", "worker.11"]);
    fleet.release("worker.4", false).await?;
    assert_eq!(
        driver.0.with(|heroku| (heroku.restarted.clone(), heroku.formation["worker"])),
        (vec!["worker.4".into()], 11)
    );
    Ok(())
}

#[tokio::test]
async fn however_often_pools_tick_an_account_is_read_once_a_second_at_most() -> Result<()> {
    let (driver, context, started) = (Driver::start(1)?, stateless(), Instant::now());
    let fleets = [fleet_in(&context, &driver.settings("worker"))?, fleet_in(&context, &driver.settings("mailer"))?];
    for _ in 0..100 {
        assert_eq!((observe(&fleets[0]).await?.desired, observe(&fleets[1]).await?.desired), (1, 2));
    }
    assert!(driver.0.received().len() as u64 <= 2 + started.elapsed().as_secs());
    Ok(())
}

#[tokio::test]
async fn once_over_the_limit_the_whole_account_rests() -> Result<()> {
    let (driver, context) = (Driver::start(1)?, stateless());
    driver.0.with(|heroku| heroku.tokens = 0);
    let fleets = [fleet_in(&context, &driver.settings("worker"))?, fleet_in(&context, &driver.settings("mailer"))?];
    for fleet in &fleets {
        assert_fails(fleet.resize(3).await, FailureKind::Throttled, "Heroku");
    }
    assert_eq!(driver.0.received().len(), 1);
    Ok(())
}

#[tokio::test]
async fn growth_decided_on_an_old_reading_never_removes_dynos() -> Result<()> {
    let driver = Driver::start(2)?;
    let fleet = driver.connect().await?;
    observe(&fleet).await?;
    driver.scale("worker", 9);
    assert_fails(fleet.resize(3).await, FailureKind::NotYet, "raised to 9");
    assert_eq!(observe(&fleet).await?.desired, 9);
    Ok(())
}

#[tokio::test]
async fn a_crashed_dyno_is_in_trouble_and_a_restarted_one_is_a_new_worker() -> Result<()> {
    let driver = Driver::start(2)?;
    driver.0.with(|heroku| heroku.crashed.push("worker.2".to_owned()));
    let fleet = driver.connect().await?;
    let before = observe(&fleet).await?;
    assert_eq!(troubles(&before), [None, Some("crashed")]);
    fleet.release("worker.2", false).await?;
    let after = observe(&fleet).await?;
    assert_eq!(after.workers[0].launched, before.workers[0].launched);
    assert!(after.workers[1].launched > before.workers[1].launched);
    Ok(())
}

#[tokio::test]
async fn herokus_own_limits_are_passed_on() -> Result<()> {
    let driver = Driver::start(1)?;
    assert_fails(driver.connect().await?.resize(101).await, FailureKind::Refused, "may have 100 dynos");
    driver.0.with(|heroku| heroku.size = "Basic");
    assert_eq!(observe(&driver.connect().await?).await?.max, Some(1));
    assert_says(&fleet_advice(&driver.settings("worker")).await?, "allows one");
    Ok(())
}

#[test]
fn check_warns_a_graceful_pool_of_what_would_cut_off_a_job() -> Result<()> {
    let driver = Driver::start(1)?;
    let check = |counts: &str, grace_period: &str| {
        let site = crate::site::Site::new(&format!(
            "[pools.jobs]\nqueues = [{{ kind = 'command', command = ['echo', '{counts}'] }}]\n\
             fleet = {{ kind = 'heroku', app = '{APP}', process = 'worker', api_url = '{}', api_key = 'env:HEROKU_API_KEY' }}\n\
             workers = 'graceful'\ngrace_period = '{grace_period}'",
            driver.0.url()
        ))?;
        headcount_testbed::Run::read(&mut site.headcount("check")?)
    };
    let said = check(r#"{"waiting": 0}"#, "2m")?;
    assert_says(&said, "grace_period is 2m, but the fleet ends a worker after 30s");
    assert_says(&said, "shows no running jobs");
    let said = check(r#"{"waiting": 0, "running": 0}"#, "25s")?;
    assert!(!said.contains("cut off"), "{said}");
    Ok(())
}
