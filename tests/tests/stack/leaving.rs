//! Handing a group back while the drain hook holds a worker whose job outlasts the deploy.

use std::time::Duration;

use anyhow::Result;
use headcount_tests::aws::HeldInstance;
use headcount_tests::lambda::{Template, text_of};

use crate::world::{World, assert_says, pool_toml, set};

const HEARTBEAT: &str = "RecordLifecycleActionHeartbeat";

/// The scheduled runs keep the worker held for as long as its job runs, and then hand the group back.
async fn assert_scaler_sees_it_out(world: &mut World, held: HeldInstance) -> Result<()> {
    for _ in 0..2 {
        world.wait_minutes(3);
        held.report_busy(world.stack.now()).await?;
        let before = world.scaler_calls.count(HEARTBEAT);
        world.stack.scale().await?;
        assert_eq!(world.scaler_calls.count(HEARTBEAT), before + 1);
    }
    assert!(world.marks(&world.name).await?.contains("headcount-drain"));
    held.finish_job(world.stack.now()).await?;
    world.stack.scale().await?;
    // moto still has the instance that was held.
    assert_eq!(world.marks(&world.name).await?, set(["1 protected"]));
    Ok(())
}

#[tokio::test]
async fn a_deletion_says_what_it_waits_for_and_succeeds_once_the_job_has_ended() -> Result<()> {
    let mut world = World::deployed(1, &[("Workers", "agent")]).await?.with_clock().await?;
    world.tick().await?;
    let held = world.hold_busy_instance().await?;
    world.stack.setup_timeout = Duration::from_secs(24);
    let reason = world.stack.delete().await.unwrap_err().to_string();
    assert_says(&reason, &format!("{} until its jobs have ended", held.id));
    assert_says(&reason, "delete the stack again");
    assert_scaler_sees_it_out(&mut world, held).await?;
    world.stack.delete().await
}

#[test]
fn the_schedule_is_deleted_only_after_the_fleets_have_been_handed_back() -> Result<()> {
    let resources = &Template::new("stack", &[])?.document["Resources"];
    assert_says(&text_of(&resources["Adoption"]["DependsOn"]), "ScheduleRunsScaler");
    assert_says(&text_of(&resources["ScheduleRunsScaler"]["Properties"]), "EveryMinute");
    Ok(())
}

#[tokio::test]
async fn a_dry_run_begins_at_once_and_warns_of_the_worker_that_is_still_held() -> Result<()> {
    let mut world = World::deployed(1, &[("Workers", "agent")]).await?.with_clock().await?;
    world.tick().await?;
    let held = world.hold_busy_instance().await?;
    world.deploy(&[("Workers", "agent"), ("DryRun", "true")]).await?;
    assert_says(&world.stack.template.value_of("Adoption.Warnings"), &held.id);
    assert_scaler_sees_it_out(&mut world, held).await
}

#[tokio::test]
async fn a_removed_pool_that_waits_for_a_job_is_no_broken_configuration() -> Result<()> {
    let (mut world, other) = (World::new(1).await?.with_clock().await?, World::new(1).await?);
    let location = world.write_file(&pool_toml("a", &world.name, "workers = 'agent'")).await?;
    world.stack.update(&[("ConfigFile", &location)]).await?;
    world.tick().await?;
    let held = world.hold_busy_instance().await?;
    world.write_file(&pool_toml("b", &other.name, "")).await?;
    world.stack.scale().await?;
    assert_eq!(world.metric_of(None, "ConfigError").await?, Some(0.0));
    assert_scaler_sees_it_out(&mut world, held).await
}
