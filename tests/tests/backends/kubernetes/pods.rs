//! Which pod goes.

use std::time::Duration;

use anyhow::Result;
use headcount_core::FailureKind;
use headcount_testbed::Signal;
use headcount_tests::contract::FleetDriver;
use reqwest::Method;
use serde_json::{Value, json};

use super::{CLUSTER, CONTROLLERS, Driver};
use crate::site::Site;
use crate::support::*;

#[tokio::test]
async fn while_the_controller_lags_the_replicas_stay() -> Result<()> {
    let mut driver = Driver::start("deployment", "lagging").await?;
    driver.turn = None;
    let _alone = CONTROLLERS.write().await;
    let fleet = driver.connect().await?;
    fleet.resize(3).await?;
    let pods = live(&driver.settle(&fleet, 3).await?);
    driver.set_running(&pods[0], "False").await?;
    driver.kubectl("wait deployment/worker --for=jsonpath={.status.readyReplicas}=2")?;

    CLUSTER.signal_controllers(Signal::SIGSTOP)?;
    let catch_up = async {
        tokio::time::sleep(Duration::from_secs(6)).await;
        let meanwhile = observe(&fleet).await;
        CLUSTER.signal_controllers(Signal::SIGCONT)?;
        anyhow::Ok(meanwhile?.desired)
    };
    let (released, replicas_meanwhile) = futures::join!(fleet.release(&pods[1], true), catch_up);
    assert_eq!(replicas_meanwhile?, 3);
    released?;
    assert_eq!(live(&driver.settle(&fleet, 2).await?), [&*pods[0], &pods[2]]);

    driver.kubectl("wait deployment/worker --for=jsonpath={.status.replicas}=2")?;
    CLUSTER.signal_controllers(Signal::SIGSTOP)?;
    let unseen = fleet.release(&pods[2], true).await;
    CLUSTER.signal_controllers(Signal::SIGCONT)?;
    assert_fails(unseen, FailureKind::Uncertain, "the size stays");
    assert!(live(&driver.settle(&fleet, 2).await?).contains(&pods[0]));
    Ok(())
}

fn container(name: &str, state: Value) -> Value {
    json!({ "name": name, "image": "worker:1", "imageID": "", "ready": false, "restartCount": 3, "state": state })
}

#[tokio::test]
async fn pods_that_cannot_work_say_why_and_go_by_name() -> Result<()> {
    let driver = Driver::start("deployment", "troubled").await?;
    let fleet = driver.connect().await?;
    fleet.resize(5).await?;
    until(async || Ok(observe(&fleet).await?.workers.len() == 5)).await?;
    let pods = live(&observe(&fleet).await?);
    let waiting = |name, reason| container(name, json!({ "waiting": { "reason": reason } }));
    let working = container("worker", json!({ "running": {} }));
    let unplaced = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
    let statuses = [
        json!({ "phase": "Running", "containerStatuses": [working] }),
        json!({ "phase": "Running", "containerStatuses": [working, waiting("sidecar", "CrashLoopBackOff")] }),
        json!({ "phase": "Running", "containerStatuses": [waiting("worker", "CrashLoopBackOff")] }),
        json!({ "containerStatuses": [waiting("worker", "ImagePullBackOff")] }),
        json!({ "conditions": [unplaced] }),
    ];
    for (pod, status) in pods.iter().zip(statuses) {
        driver.call(Method::PATCH, "api/v1", &format!("pods/{pod}/status"), json!({ "status": status })).await?;
    }
    let expected = [None, None, Some("CrashLoopBackOff"), Some("ImagePullBackOff"), Some("Unschedulable")];
    assert_eq!(troubles(&observe(&fleet).await?), expected);

    for gone in 2..5 {
        fleet.release(&pods[gone], true).await?;
        until(async || Ok(live(&observe(&fleet).await?) == [&pods[..2], &pods[gone + 1..]].concat())).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_surplus_takes_the_pods_that_cannot_pull_their_image_first() -> Result<()> {
    let driver = Driver::start("deployment", "pulling").await?;
    let fleet = driver.connect().await?;
    fleet.resize(3).await?;
    let running = live(&driver.settle(&fleet, 3).await?);
    fleet.resize(8).await?;
    driver.kubectl("wait deployment/worker --for=jsonpath={.status.updatedReplicas}=8")?;
    let pulling = container("worker", json!({ "waiting": { "reason": "ImagePullBackOff" } }));
    for pod in live(&observe(&fleet).await?).iter().filter(|pod| !running.contains(pod)) {
        let status = json!({ "status": { "containerStatuses": [pulling] } });
        driver.call(Method::PATCH, "api/v1", &format!("pods/{pod}/status"), status).await?;
    }
    let site = Site::needing(1, &driver.settings(), "")?;
    assert_says(&site.tick()?, "ImagePullBackOff");
    until(async || {
        site.tick()?;
        Ok(observe(&fleet).await?.desired == 1)
    })
    .await?;
    let left = live(&observe(&fleet).await?);
    assert!(left.len() == 1 && running.contains(&left[0]), "{left:?} are left of {running:?}");
    Ok(())
}

#[tokio::test]
async fn a_pod_that_takes_over_a_name_has_a_later_launch() -> Result<()> {
    let driver = Driver::start("statefulset", "lives").await?;
    let fleet = driver.connect().await?;
    fleet.resize(1).await?;
    let first = driver.settle(&fleet, 1).await?.workers[0].launched;
    // Kubernetes keeps its times in whole seconds.
    tokio::time::sleep(Duration::from_secs(1)).await;
    fleet.release("worker-0", false).await?;
    assert!(first.is_some() && driver.settle(&fleet, 1).await?.workers[0].launched > first);
    Ok(())
}

#[tokio::test]
async fn a_pod_on_the_hosts_network_goes_by_its_nodes_name() -> Result<()> {
    let driver = Driver::start("deployment", "hosts").await?;
    let fleet = driver.connect().await?;
    let spec = json!({ "spec": { "template": { "spec": { "hostNetwork": true, "nodeName": "node-1.internal" } } } });
    driver.call(Method::PATCH, "apis/apps/v1", "deployments/worker", spec).await?;
    fleet.resize(1).await?;
    until(async || Ok(observe(&fleet).await?.workers.len() == 1)).await?;
    assert_eq!(observe(&fleet).await?.workers[0].host_names, ["node-1.internal", "node-1"]);
    Ok(())
}

#[tokio::test]
async fn pods_beyond_the_first_page_are_listed() -> Result<()> {
    let driver = Driver::start("deployment", "paged").await?;
    let fleet = driver.connect().await?;
    fleet.resize(110).await?;
    until(async || Ok(observe(&fleet).await?.workers.len() == 110)).await
}
