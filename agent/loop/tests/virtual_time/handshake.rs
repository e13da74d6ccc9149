//! Reports and drains.

use std::time::Duration;

use headcount_protocol::{DRAIN_EXPIRY, Drain, FailureKind, Phase, SETTLE_TIME};
use tokio::time::sleep;

use crate::world::{ONE, Options, World, pass};

#[tokio::test(start_paused = true)]
async fn whenever_a_message_comes_a_drain_is_confirmed_only_with_no_job_and_burns_no_receive() {
    for half_seconds in 0..30 {
        let world = World::new();
        let agent = world.start(ONE);
        pass(3).await;
        world.ask_drain();
        sleep(Duration::from_millis(500 * half_seconds + 100)).await;
        world.send("a", 20, 1);
        world.until(async || world.phase().await == Some(Phase::Confirmed)).await;
        let at_confirmation = world.done();
        pass(40).await;
        assert_eq!([world.done(), world.started("a"), world.receives() as usize], [at_confirmation; 3]);
        agent.task.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_worker_confirms_within_a_heartbeat_and_a_half_and_resumes_soon_after_a_cancel() {
    let world = World::new();
    world.start(ONE);
    for offset in 20..40 {
        pass(offset).await;
        world.ask_drain();
        let took = world.until(async || world.phase().await == Some(Phase::Confirmed)).await;
        assert!(took < Duration::from_millis(11_500), "{took:?}");
        world.send("a", 0, 1);
        world.set("drain", None::<Drain>);
        let done = world.done();
        assert!(world.until(async || world.done() > done).await < Duration::from_millis(2_500));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_to_the_store_do_not_grow_with_the_job_rate_and_an_idle_worker_polls_once_a_heartbeat() {
    for jobs in [0, 3000] {
        let world = World::new();
        world.send("a", 0, jobs);
        world.start(Options { slots: 4, ..ONE });
        pass(295).await;
        assert_eq!(world.done(), jobs);
        assert_eq!(world.state().writes, 30);
        assert!(jobs > 0 || world.state().polls <= 32);
    }
}

#[tokio::test(start_paused = true)]
async fn no_job_is_taken_before_the_first_report() {
    let world = World::new();
    world.state().store_fault = Some(FailureKind::Denied);
    world.send("a", 1, 1);
    world.start(ONE);
    pass(600).await;
    assert_eq!(world.receives(), 0);
    world.state().store_fault = None;
    pass(15).await;
    assert_eq!(world.done(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_agent_carries_its_tally_on_and_honours_a_commit() {
    let world = World::new();
    world.send("a", 1, 3);
    let first = world.start(ONE);
    pass(15).await;
    let ready_at = world.report().await.ready_at;
    first.task.abort();
    world.set("drain", Some(Drain::committed(world.now())));
    world.send("a", 1, 2);
    world.start(ONE);
    pass(1000).await;
    assert_eq!(world.done(), 3);
    world.set("drain", None::<Drain>);
    pass(30).await;
    let report = world.report().await;
    assert_eq!((report.tally.completed, report.ready_at), (5, ready_at));
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_nobody_commits_expires() {
    let world = World::new();
    world.ask_drain();
    world.send("a", 0, 1);
    world.start(ONE);
    let took = world.until(async || world.done() == 1).await;
    assert!((DRAIN_EXPIRY..DRAIN_EXPIRY + Duration::from_secs(15)).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn with_no_table_it_works_and_joins_once_there_is_one() {
    let world = World::new();
    world.state().store_fault = Some(FailureKind::Missing);
    world.send("a", 1, 2);
    world.start(ONE);
    pass(200).await;
    assert_eq!(world.done(), 2);
    world.state().store_fault = None;
    pass(11).await;
    assert_eq!(world.report().await.tally.completed, 2);
}

#[tokio::test(start_paused = true)]
async fn a_commit_outlasts_any_outage_but_not_the_table_or_the_scaler() {
    for (fault, least) in [(Some(FailureKind::Missing), SETTLE_TIME), (None, Duration::ZERO)] {
        let world = World::new();
        world.set("drain", Some(Drain::committed(world.now())));
        world.send("a", 0, 1);
        world.start(ONE);
        pass(5).await;
        world.state().store_fault = Some(FailureKind::Uncertain);
        pass(2000).await;
        assert_eq!(world.receives(), 0);
        world.state().store_fault = fault;
        world.set_terms(None);
        let took = world.until(async || world.done() == 1).await;
        assert!((least..least + Duration::from_secs(25)).contains(&took), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_worker_offers_to_retire_and_waits_longer_after_a_refusal() {
    let world = World::new();
    world.send("a", 100, 1);
    world.start(Options { retire_after: Some(Duration::from_secs(60)), ..ONE });
    for least in [160, 120] {
        let took = world.until(async || world.phase().await == Some(Phase::Confirmed)).await;
        assert!((least..least + 20).contains(&took.as_secs()), "{took:?}");
        assert!(world.record().await.drain.unwrap().volunteer);
        world.set("drain", None::<Drain>);
    }
}

#[tokio::test(start_paused = true)]
async fn a_marked_worker_or_one_with_no_scaler_makes_no_offer() {
    for exempt in [true, false] {
        let world = World::new();
        world.state().host.exempt = exempt;
        world.set_terms(exempt.then_some(false));
        world.start(Options { retire_after: Some(Duration::from_secs(60)), ..ONE });
        pass(200).await;
        assert_eq!((world.phase().await, world.report().await.exempt), (None, exempt));
    }
}

#[tokio::test(start_paused = true)]
async fn a_marked_worker_turns_a_drain_down() {
    let world = World::new();
    world.state().host.exempt = true;
    world.ask_drain();
    world.start(ONE);
    pass(1).await;
    assert_eq!(world.phase().await, None);
}
