//! The scaler function, from a burst of jobs to minute 55.

use std::time::{Duration, Instant};

use anyhow::Result;
use headcount_tests::aws::{Fault, unique};
use regex::Regex;
use serde_json::{Value, json};

use crate::world::{World, assert_says};

#[tokio::test]
async fn the_fleet_follows_a_burst_and_is_released_at_minute_55() -> Result<()> {
    let mut world = World::new(1).await?.with_clock().await?;
    let audit = world.account.create_queue(&unique("audit"), &[]).await?;
    world.deploy(&[("AuditQueue", &audit)]).await?;
    world.send(50).await?;
    assert_says(&world.tick().await?, "50 jobs waiting, at 10 a worker, asks for 5 workers");
    assert_eq!(world.desired().await?, 5);

    let jobs = world.account.receive(&world.queue, 50).await?;
    world.account.delete(&world.queue, &jobs).await?;
    for minute in [51, 52, 53, 54] {
        world.move_to_after_launch(minute, 0).await?;
        world.tick().await?;
        assert_eq!(world.desired().await?, 5, "at minute {minute}");
    }
    assert_eq!(world.metric("Surplus").await?, Some(4.0));
    world.move_to_after_launch(55, 5).await?;
    assert_says(&world.tick().await?, "it is surplus at minute 5");
    assert_eq!((world.desired().await?, world.account.instance_ids(&world.name).await?.len()), (1, 1));
    assert_eq!(world.metric("Released").await?, Some(4.0));

    let entries = world.account.receive(&audit, 100).await?;
    let entries: Vec<Value> = entries.iter().map(|it| serde_json::from_str(it.body().unwrap()).unwrap()).collect();
    let count = |action: &str| entries.iter().filter(|entry| entry["action"] == action).count();
    assert_eq!((count("resize"), count("release")), (1, 4));
    Ok(())
}

#[tokio::test]
async fn ten_thousand_jobs_ask_for_a_thousand_workers_in_one_tick() -> Result<()> {
    let world = World::deployed(1, &[("Max", "1000")]).await?;
    // moto would take minutes to hold the messages and to launch the instances.
    let waiting = Regex::new(r#""ApproximateNumberOfMessages": *"0""#)?;
    let flood = move |reply: String| waiting.replace(&reply, r#""ApproximateNumberOfMessages":"10000""#).into_owned();
    world.scaler_calls.inject("GetQueueAttributes", Fault::edit(flood));
    world.scaler_calls.inject("SetDesiredCapacity", Fault::Reply("<SetDesiredCapacityResponse/>".into()));
    world.tick().await?;
    let calls = world.scaler_calls.calls_of("SetDesiredCapacity");
    assert_eq!(calls.iter().map(|call| call.params()["DesiredCapacity"].clone()).collect::<Vec<_>>(), ["1000"]);
    Ok(())
}

#[tokio::test]
async fn two_runs_at_once_make_one_change() -> Result<()> {
    let world = World::deployed(1, &[("Rule", "steps")]).await?;
    world.send(10).await?;
    let twin = world.stack.site.start(&world.stack.template, "ScalerFunction").await?;
    tokio::try_join!(world.stack.scale(), twin.invoke(world.stack.scheduled_event(), Duration::from_secs(58)))?;
    assert_eq!((world.scaler_calls.count("SetDesiredCapacity"), world.desired().await?), (1, 11));
    Ok(())
}

#[tokio::test]
async fn an_unreadable_queue_shrinks_nothing_and_stops_the_heartbeat() -> Result<()> {
    let mut world =
        World::deployed(3, &[("Workers", "interruptible"), ("Release", "when-idle")]).await?.with_clock().await?;
    world.scaler_calls.inject("GetQueueAttributes", Fault::Deny);
    for _ in 0..2 {
        world.wait_minutes(6);
        assert_says(&world.tick().await?, "cannot be read, so nothing is released");
    }
    assert_eq!((world.desired().await?, world.metric("Heartbeat").await?), (3, Some(0.0)));
    Ok(())
}

#[tokio::test]
async fn a_short_interval_loops_within_the_run_and_publishes_once_but_an_alarm_gets_one_tick() -> Result<()> {
    let world = World::deployed(1, &[("Interval", "1s")]).await?;
    world.scaler_calls.take_calls();
    let (began, timeout) = (Instant::now(), Duration::from_secs(20));
    let ticks = world.stack.scale_for(timeout).await?.len();
    assert!((2..=14).contains(&ticks) && began.elapsed() < timeout, "{ticks} ticks in {:?}", began.elapsed());
    assert_eq!(world.scaler_calls.count("PutMetricData"), 1);

    let wake = json!({ "source": "aws.cloudwatch", "alarmData": { "state": { "value": "ALARM" } } });
    world.stack.scaler.invoke(wake, Duration::from_secs(58)).await?;
    assert_eq!(world.stack.decisions().len(), ticks + 1);

    let timeout = world.stack.template.properties("ScalerFunction").unwrap()["Timeout"].as_u64();
    assert!(timeout < Some(60), "one run must end before the next begins");
    Ok(())
}

#[tokio::test]
async fn a_run_that_is_short_of_time_stops_releasing_logs_its_decision_and_gives_up_its_lease() -> Result<()> {
    let parameters = [("Min", "0"), ("Workers", "interruptible"), ("Release", "when-idle"), ("IdleTime", "0s")];
    let world = World::deployed(8, &parameters).await?;
    world.scaler_calls.inject("TerminateInstanceInAutoScalingGroup", Fault::Delay(Duration::from_secs(1)));
    let decisions = world.stack.scale_for(Duration::from_secs(11)).await?;
    assert_says(decisions[0]["action"].as_str().unwrap(), "the tick ran out of time");

    world.scaler_calls.heal();
    let pool =
        world.account.aws.store(&format!("{}-state", world.name)).get(&[format!("pool#asg {}", world.name)]).await?;
    assert_eq!(pool[0].get("lease"), None);
    world.tick().await?;
    assert_eq!(world.desired().await?, 0);
    Ok(())
}

#[tokio::test]
async fn no_event_moves_the_clock_of_the_deployed_scaler() -> Result<()> {
    let world = World::deployed(1, &[]).await?;
    let event = json!({ "source": "aws.events", "clock_ahead_s": 86_400 });
    world.stack.scaler.invoke(event, Duration::from_secs(58)).await?;
    assert_eq!(world.metric("Heartbeat").await?, Some(1.0), "it is published for the present minute");
    Ok(())
}
