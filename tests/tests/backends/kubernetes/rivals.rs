//! Others that set a workload's size.

use anyhow::Result;
use headcount_core::{Control, FailureKind, Owner};
use headcount_testbed::Run;
use headcount_tests::contract::{FleetDriver, eventually};
use serde_json::{Value, json};

use super::Driver;
use crate::site::Site;
use crate::support::*;

#[tokio::test]
async fn beside_an_autoscaler_only_a_dry_run_reads() -> Result<()> {
    let driver = Driver::start("deployment", "rivals").await?;
    driver.kubectl("autoscale deployment worker --name=rival --max=5")?;
    let fleet = driver.connect().await?;
    assert_fails(observe(&fleet).await, FailureKind::Refused, r#"HorizontalPodAutoscaler "rival""#);
    assert_fails(fleet.resize(2).await, FailureKind::Refused, "HorizontalPodAutoscaler");
    for (setting, arguments) in [("dry_run = true", "run --once"), ("", "run --once --dry-run")] {
        let site = Site::needing(3, &driver.settings(), setting)?;
        assert_says(&site.headcount(arguments)?.read()?, "would resize from 0 to 3");
    }
    Ok(())
}

fn manifest(name: &str) -> Value {
    let labels = json!({ "app": name });
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "a", "image": "a" }] } });
    let spec = json!({ "replicas": 2, "selector": { "matchLabels": labels }, "template": template });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec })
}

#[tokio::test]
async fn whoever_manages_the_replicas_is_named_with_a_way_out_that_keeps_the_pods() -> Result<()> {
    let driver = Driver::start("deployment", "managers").await?;
    for (name, flags, problem, fix) in [
        ("applied", "", "states replicas", "edit-last-applied"),
        ("flux", "--server-side --field-manager=kustomize-controller ", "kustomize-controller", "has resized it"),
    ] {
        let mut manifest = manifest(name);
        driver.apply(flags, &manifest)?;
        let settings = driver.settings().replace(r#""worker""#, &format!("{name:?}"));
        let (fleet, pool) = (fleet(&settings)?, pool_with_fleet(&settings)?);
        let advice = fleet.inspect(&pool).await;
        assert!(advice.len() == 1 && advice[0].problem.contains(problem) && advice[0].fix.contains(fix), "{advice:?}");

        fleet.resize(8).await?;
        manifest["spec"].as_object_mut().and_then(|spec| spec.remove("replicas"));
        if flags.is_empty() {
            // What `edit-last-applied` does, without the editor.
            driver.apply("set-last-applied ", &manifest)?;
        }
        driver.apply(flags, &manifest)?;
        assert_eq!((observe(&fleet).await?.desired, fleet.inspect(&pool).await), (8, Vec::new()));
    }
    Ok(())
}

#[tokio::test]
async fn a_role_that_may_not_mark_the_workload_still_steers_it_and_heeds_anothers_mark() -> Result<()> {
    let driver = Driver::start("deployment", "unmarked").await?;
    for (role, rule) in [
        ("read", "--verb=get,list --resource=deployments,pods,horizontalpodautoscalers"),
        ("scale", "--verb=get,patch --resource=deployments/scale"),
    ] {
        driver.kubectl(&format!("create role {role} {rule}"))?;
        driver.kubectl(&format!("create rolebinding {role} --role={role} --serviceaccount=unmarked:default"))?;
    }
    let fleet = fleet(&driver.settings_with_token(driver.kubectl("create token default")?.trim()))?;
    assert_eq!(eventually(async || Ok(observe(&fleet).await?)).await?.owner, Owner::Nobody);
    assert_fails(fleet.configure(&Control::Owner(Some("us".into()))).await, FailureKind::NotYet, "cannot patch");
    assert_eq!(observe(&fleet).await?.owner, Owner::Unmarkable);
    fleet.resize(1).await?;

    driver.connect().await?.configure(&Control::Owner(Some("them".into()))).await?;
    assert_eq!(observe(&fleet).await?.owner.name(), Some("them"));
    Ok(())
}

#[tokio::test]
async fn a_second_daemon_leaves_the_workload_alone_until_the_first_hands_it_back() -> Result<()> {
    let driver = Driver::start("deployment", "owners").await?;
    let first = Site::needing(3, &driver.settings(), "")?;
    let second = Site::needing(5, &driver.settings_with_token("ADMIN").replace("env:ADMIN", "file:token"), "")?;
    second.folder.write("token", headcount_testbed::Kubernetes::TOKEN)?;
    let fleet = driver.connect().await?;
    first.tick()?;
    let owner = observe(&fleet).await?.owner;
    assert_says(&second.tick()?, owner.name().unwrap_or("an owner"));
    assert_eq!(observe(&fleet).await?.desired, 3);

    first.headcount("uninstall")?.read()?;
    second.tick()?;
    assert_eq!(observe(&fleet).await?.desired, 5);
    Ok(())
}
