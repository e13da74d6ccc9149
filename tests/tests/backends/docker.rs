//! Docker's containers and Swarm services, against a fake.
//!
//! With HEADCOUNT_TEST_DOCKER set to the unix:// or http:// address of an engine that is a Swarm manager, the two
//! contract tests run on that engine instead.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use headcount_core::{Control, FailureKind, Owner, Victims, WorkerState};
use headcount_engine::Fleet;
use headcount_testbed::Scratch;
use headcount_tests::contract::{Fault, FleetDriver, check_fleet};
use headcount_tests::fakes::Fake;
use headcount_tests::fakes::docker::Docker;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::*;

#[derive(Clone)]
struct Driver {
    host: String,
    name: String,
    swarm: bool,
}

impl Driver {
    async fn start(host: &str, swarm: bool) -> Result<Self> {
        let driver = Self { host: host.to_owned(), name: format!("test-{}", fastrand::u32(..)), swarm };
        if swarm {
            let spec = json!({
                "Name": driver.name,
                "TaskTemplate": { "ContainerSpec": { "Image": "busybox", "Command": ["sleep", "600"], "Init": true } },
                "Mode": { "Replicated": { "Replicas": 0 } },
            });
            driver.call(Method::POST, "services/create")?.json(&spec).send().await?.error_for_status()?;
        }
        Ok(driver)
    }

    fn call(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Ok(match self.host.strip_prefix("unix://") {
            Some(socket) => client.unix_socket(socket).build()?.request(method, format!("http://localhost/{path}")),
            None => client.build()?.request(method, format!("{}/{path}", self.host)),
        })
    }

    fn settings(&self) -> String {
        let Self { host, name, .. } = self;
        match self.swarm {
            true => format!(r#"kind = "swarm", host = "{host}", service = "{name}""#),
            false => format!(
                r#"kind = "docker", host = "{host}", name = "{name}", image = "busybox", command = ["sleep", "600"]"#
            ),
        }
    }
}

#[async_trait(?Send)]
impl FleetDriver for Driver {
    async fn connect(&self) -> Result<Arc<dyn Fleet>> {
        fleet(&self.settings())
    }

    async fn connect_with(&self, fault: Fault) -> Result<Option<Arc<dyn Fleet>>> {
        match fault {
            Fault::Missing if self.swarm => fleet(&self.settings().replace(&self.name, "headcount-absent")).map(Some),
            Fault::Unreachable => fleet(&self.settings().replace(&self.host, "tcp://127.0.0.1:9")).map(Some),
            _ => Ok(None),
        }
    }

    async fn running(&self) -> Result<BTreeSet<String>> {
        let (path, filters, id) = match self.swarm {
            true => ("tasks", json!({ "service": [self.name], "desired-state": ["running"] }), "/ID"),
            false => ("containers/json", json!({ "label": [format!("headcount.fleet={}", self.name)] }), "/Names/0"),
        };
        let call = self.call(Method::GET, path)?.query(&[("filters", filters.to_string())]);
        let listed: Vec<Value> = call.send().await?.error_for_status()?.json().await?;
        let names = listed.iter().filter_map(|it| it.pointer(id)?.as_str());
        Ok(names.map(|name| name.trim_start_matches('/').trim_end_matches("-unowned").to_owned()).collect())
    }

    fn has_exclusive_mark(&self) -> bool {
        true
    }

    fn victims(&self) -> Victims {
        if self.swarm { Victims::Any } else { Victims::Named }
    }
}

async fn check(swarm: bool) -> Result<()> {
    let folder = Scratch::new()?;
    let fake = Fake::start_on_socket(Docker::default(), &folder.path().join("docker.sock"))?;
    let host = std::env::var("HEADCOUNT_TEST_DOCKER").unwrap_or_else(|_| fake.url().to_owned());
    let driver = Driver::start(&host, swarm).await?;
    let result = check_fleet(driver.clone()).await;
    if swarm {
        driver.call(Method::DELETE, &format!("services/{}", driver.name))?.send().await?;
    } else {
        driver.connect().await?.resize(0).await?;
    }
    result
}

#[tokio::test]
async fn containers_keep_the_contract() -> Result<()> {
    check(false).await
}

#[tokio::test]
async fn a_service_keeps_the_contract() -> Result<()> {
    check(true).await
}

async fn on_fake(swarm: bool) -> Result<(Fake<Docker>, Driver, Arc<dyn Fleet>)> {
    let fake = Fake::start(Docker::default())?;
    let driver = Driver::start(fake.url(), swarm).await?;
    let fleet = driver.connect().await?;
    Ok((fake, driver, fleet))
}

#[tokio::test]
async fn a_container_that_is_finishing_a_job_gets_one_signal_and_is_never_killed() -> Result<()> {
    let (fake, _, fleet) = on_fake(false).await?;
    fake.with(|docker| docker.busy = true);
    fleet.resize(1).await?;
    let worker = live(&observe(&fleet).await?).remove(0);
    fleet.release(&worker, true).await?;
    assert_fails(fleet.release(&worker, true).await, FailureKind::Missing, &worker);
    fleet.resize(0).await?;
    let reading = observe(&fleet).await?;
    assert_eq!((reading.desired, &*reading.workers[0].id, reading.workers[0].state), (0, &*worker, WorkerState::Out));
    assert_eq!(fake.with(|docker| docker.containers[0].signals.clone()), ["SIGTERM"]);

    fake.with(|docker| docker.containers[0].state = "exited");
    fleet.resize(0).await?;
    assert_eq!(fake.with(|docker| docker.containers.len()), 0);
    Ok(())
}

#[tokio::test]
async fn a_container_gets_its_settings_and_leaves_other_fleets_alone() -> Result<()> {
    let (fake, driver, other) = on_fake(false).await?;
    other.resize(1).await?;
    let more = r#"env = { A = "1" }, secrets = { B = "env:2" }, network = "jobs", volumes = ["/a:/b"]"#;
    let fleet = fleet(&format!("{}, {more}", driver.settings().replace(&driver.name, "ours")))?;
    fleet.resize(1).await?;
    let (spec, id) = fake.with(|docker| (docker.containers[1].spec.clone(), docker.containers[1].name.clone()));
    assert_eq!(spec["Env"], json!(["A=1", "B=2", "HEADCOUNT_POOL=jobs", format!("HEADCOUNT_WORKER_ID={id}")]));
    assert_eq!(spec["HostConfig"], json!({ "Init": true, "Binds": ["/a:/b"], "NetworkMode": "jobs" }));
    fleet.resize(0).await?;
    assert_eq!(observe(&other).await?.desired, 1);
    Ok(())
}

#[tokio::test]
async fn a_container_that_fails_at_once_is_explained_and_replaced_after_a_rest() -> Result<()> {
    let (fake, _, fleet) = on_fake(false).await?;
    fleet.resize(1).await?;
    fake.with(|docker| (docker.containers[0].state, docker.containers[0].exit_code) = ("exited", 1));
    fleet.resize(1).await?;
    let reading = observe(&fleet).await?;
    assert_eq!((reading.desired, reading.workers.len()), (1, 0));
    assert_says(&reading.launch_failure.unwrap_or_default(), "Exited (1)");

    fake.with(|docker| docker.containers[0].created -= 60);
    assert_eq!(observe(&fleet).await?.desired, 0);
    fleet.resize(1).await?;
    assert_eq!(fake.with(|docker| docker.containers.iter().map(|it| it.state).collect::<Vec<_>>()), ["running"]);
    Ok(())
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_is_a_refusal() -> Result<()> {
    let (_fake, driver, _) = on_fake(false).await?;
    let settings = driver.settings().replace("busybox", "registry.test:5000/shop/worker");
    assert_says(&fleet_advice(&settings).await?, "lacks the image");
    assert_fails(fleet(&settings)?.resize(3).await, FailureKind::Refused, "cannot be pulled: no such manifest");
    Ok(())
}

#[tokio::test]
async fn scaling_a_service_keeps_all_of_its_spec_and_survives_a_lost_race() -> Result<()> {
    let (fake, _, fleet) = on_fake(true).await?;
    let mut spec = fake.with(|docker| {
        docker.races = 1;
        docker.services[0].spec["NotYetInvented"] = json!({ "Nanoseconds": i64::MAX, "Nothing": null });
        docker.services[0].spec.clone()
    });
    fleet.resize(5).await?;
    spec["Mode"]["Replicated"]["Replicas"] = 5.into();
    assert_eq!(fake.with(|docker| docker.services[0].spec.clone()), spec);

    fake.with(|docker| docker.races = u32::MAX);
    assert_fails(fleet.resize(6).await, FailureKind::NotYet, "keeps updating");
    fake.with(|docker| docker.services[0].update_state = Some("updating"));
    assert!(observe(&fleet).await?.settling.is_some());
    fake.with(|docker| docker.services[0].spec["Mode"] = json!({ "Global": {} }));
    assert_fails(observe(&fleet).await, FailureKind::Refused, "no replicas");
    Ok(())
}

#[tokio::test]
async fn a_service_shows_its_grace_period_and_the_tasks_that_are_using_it() -> Result<()> {
    let (fake, _, fleet) = on_fake(true).await?;
    assert_eq!(observe(&fleet).await?.grace_period.map(|grace| grace.as_secs()), Some(10));
    fake.with(|docker| {
        docker.services[0].spec["TaskTemplate"]["ContainerSpec"]["StopGracePeriod"] = 90_000_000_000_u64.into();
        docker.removed_tasks = vec!["running", "shutdown"];
    });
    let reading = observe(&fleet).await?;
    assert_eq!(reading.grace_period.map(|grace| grace.as_secs()), Some(90));
    assert_eq!(Vec::from_iter(reading.workers.iter().map(|worker| worker.state)), [WorkerState::Out]);
    Ok(())
}

#[tokio::test]
async fn a_rollout_that_has_paused_on_failure_is_left_paused() -> Result<()> {
    let (fake, _, fleet) = on_fake(true).await?;
    for state in ["paused", "rollback_paused"] {
        fake.with(|docker| docker.services[0].update_state = Some(state));
        assert_says(&observe(&fleet).await?.settling.unwrap_or_default(), "paused");
        assert_fails(fleet.resize(2).await, FailureKind::NotYet, "paused");
        assert_fails(fleet.configure(&Control::Owner(Some("us".into()))).await, FailureKind::NotYet, "paused");
        assert_eq!(fake.with(|docker| docker.services[0].update_state), Some(state));
    }
    assert_eq!(observe(&fleet).await?.owner, Owner::Nobody);
    Ok(())
}

#[tokio::test]
async fn tasks_that_crash_or_fit_nowhere_are_in_trouble() -> Result<()> {
    let (fake, _, fleet) = on_fake(true).await?;
    fleet.resize(3).await?;
    fake.with(|docker| (docker.crashing_slot, docker.unplaceable_slot) = (Some(2), Some(3)));
    assert_eq!(troubles(&observe(&fleet).await?), [None, Some("task: non-zero exit (1)"), Some("no suitable node")]);
    Ok(())
}

#[tokio::test]
async fn a_service_that_may_not_be_marked_is_not_tried_again() -> Result<()> {
    let (fake, _, fleet) = on_fake(true).await?;
    fake.with(|docker| docker.forbids_updates = true);
    assert_fails(fleet.configure(&Control::Owner(Some("us".into()))).await, FailureKind::NotYet, "denied");
    assert_eq!(observe(&fleet).await?.owner, Owner::Unmarkable);
    Ok(())
}
