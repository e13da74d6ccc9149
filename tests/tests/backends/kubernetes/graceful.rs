//! `workers = "graceful"`: the daemon, and stock RQ workers in pods that a stand-in kubelet runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use headcount_core::WorkerState;
use headcount_engine::Fleet;
use headcount_testbed::{Process, Redis, Run, Tool, wait_until};
use headcount_tests::contract::FleetDriver;
use headcount_tests::kubernetes::Kubelet;
use reqwest::Method;
use serde_json::json;

use super::Driver;
use crate::site::Site;
use crate::support::*;

const PODS: u32 = 3;

struct Rig {
    fleet: Arc<dyn Fleet>,
    kubelet: Kubelet,
    daemon: Process,
    redis: Redis,
    _site: Site,
    _driver: Driver,
}

impl Rig {
    /// The daemon starts once the jobs run. They go on until the test lets them finish.
    async fn start(namespace: &'static str, grace_seconds: u32, jobs: u64, settings: &str) -> Result<Self> {
        let driver = Driver::start_with_grace("deployment", namespace, grace_seconds).await?;
        let redis = Redis::start()?;
        let tool = Tool::PythonQueues.install()?;
        let url = redis.url();
        let kubelet = Kubelet::start(&driver.api, Duration::from_secs(1), move |_| {
            let mut rq = tool.command("rq");
            rq.current_dir(here()).env("PYTHONDONTWRITEBYTECODE", "1").args(["worker", "--url", &url, "jobs"]);
            rq
        });
        let fleet = driver.connect().await?;
        fleet.resize(PODS).await?;
        wait_until("the workers", || count(&redis, "SCARD rq:workers") == Some(PODS.into()))?;
        Client::start("rq", &redis.url(), "jobs")?.order("send", jobs)?;
        wait_until("the jobs to start", || count(&redis, "ZCARD rq:wip:jobs") == Some(jobs))?;

        let site = Site::new(&format!(
            "interval = '500ms'\n[pools.jobs]\nfleet = {{ {} }}\nworkers = 'graceful'\nmin = 1\n{settings}\n\
             queues = [{{ kind = 'redis', url = '{}', layout = 'rq', name = 'jobs' }}]",
            driver.settings(),
            redis.url()
        ))?;
        let daemon = Process::spawn(&mut site.headcount("run")?)?;
        Ok(Self { fleet, kubelet, daemon, redis, _site: site, _driver: driver })
    }

    fn finish(&self, jobs: u64) -> Result<()> {
        for _ in 0..jobs {
            self.redis.cli().args(["RPUSH", "may-finish", "1"]).read()?;
        }
        wait_until("the jobs to finish", || count(&self.redis, "ZCARD rq:finished:jobs") == Some(jobs))
    }
}

fn count(redis: &Redis, command: &str) -> Option<u64> {
    redis.cli().args(command.split(' ')).read().ok()?.trim().parse().ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_fleet_shrinks_and_its_released_pods_finish_their_jobs() -> Result<()> {
    // Every pod has a job, and by these slots one pod is enough for them all.
    let mut rig = Rig::start("graceful", 600, PODS.into(), "slots = 3\nidle_time = '0s'").await?;
    until(async || {
        let reading = observe(&rig.fleet).await?;
        let leaving = reading.workers.iter().filter(|worker| worker.state == WorkerState::Out).count();
        Ok((reading.desired, reading.workers.len(), leaving) == (1, 3, 2))
    })
    .await
    .map_err(|error| error.context(rig.daemon.output()))?;
    assert_eq!(count(&rig.redis, "ZCARD rq:wip:jobs"), Some(PODS.into()));

    rig.finish(PODS.into())?;
    until(async || Ok(observe(&rig.fleet).await?.workers.len() == 1)).await?;
    let pods = rig.kubelet.lives().await?;
    assert!(pods.values().all(|pod| !pod.was_killed && pod.restarts == 0), "{pods:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fleet_holds_once_a_job_has_outlasted_the_pods_grace_period() -> Result<()> {
    let mut rig = Rig::start("outlasted", 1, 1, "idle_time = '10s'").await?;
    rig.daemon.wait_for_output("or more and the grace period is 1s")?;
    // For longer than the surplus must last.
    tokio::time::sleep(Duration::from_secs(12)).await;
    assert_eq!(live(&observe(&rig.fleet).await?).len(), 3, "{}", rig.daemon.output());
    assert!(rig.kubelet.lives().await?.values().all(|pod| pod.deleted.is_none()));
    rig.finish(1)
}

#[tokio::test]
async fn the_grace_period_is_the_shortest_that_a_pod_has_or_will_have() -> Result<()> {
    let driver = Driver::start_with_grace("statefulset", "grace", 45).await?;
    let fleet = driver.connect().await?;
    assert_eq!(observe(&fleet).await?.grace_period, Some(Duration::from_secs(45)));
    fleet.resize(1).await?;
    driver.settle(&fleet, 1).await?;

    let template = json!({ "spec": { "terminationGracePeriodSeconds": 600 } });
    let change =
        json!({ "spec": { "template": template, "updateStrategy": { "type": "OnDelete", "rollingUpdate": null } } });
    driver.call(Method::PATCH, "apis/apps/v1", "statefulsets/worker", change).await?;
    assert_eq!(observe(&fleet).await?.grace_period, Some(Duration::from_secs(45)));
    Ok(())
}

#[tokio::test]
async fn an_evicted_pod_is_not_taken_for_one_that_is_finishing() -> Result<()> {
    let driver = Driver::start("deployment", "evicted").await?;
    let fleet = driver.connect().await?;
    fleet.resize(1).await?;
    let pod = live(&driver.settle(&fleet, 1).await?).remove(0);
    let status = json!({ "status": { "phase": "Failed", "reason": "Evicted" } });
    driver.call(Method::PATCH, "api/v1", &format!("pods/{pod}/status"), status).await?;
    assert!(observe(&fleet).await?.workers.iter().all(|worker| *worker.id != *pod));
    Ok(())
}
