//! Running jobs, and stopping for causes of the worker's own.

use std::time::Duration;

use headcount_agent_loop::Lifecycle;
use headcount_protocol::FailureKind;
use jiff::SignedDuration;
use tokio::time::Instant;

use crate::world::{ONE, Options, World, pass};

#[tokio::test(start_paused = true)]
async fn a_long_job_stays_hidden_through_a_brief_outage_and_is_delivered_once() {
    let world = World::new();
    world.send("a", 600, 1);
    world.start(Options { slots: 2, ..ONE });
    pass(99).await;
    world.state().queue_down = true;
    pass(15).await;
    world.state().queue_down = false;
    pass(500).await;
    assert_eq!((world.done(), world.receives()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn only_free_slots_are_polled_for() {
    let world = World::new();
    world.send("a", 100, 50);
    world.start(Options { slots: 23, ..ONE });
    pass(50).await;
    assert_eq!((world.running("a"), world.receives()), (23, 23));
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_retried_until_it_lands() {
    let world = World::new();
    world.send("a", 5, 1);
    world.start(ONE);
    pass(2).await;
    world.state().queue_down = true;
    pass(60).await;
    world.state().queue_down = false;
    pass(20).await;
    assert_eq!((world.done(), world.started("a")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn failing_polls_and_failing_jobs_are_backed_off() {
    let world = World::new();
    world.state().queue_down = true;
    world.start(ONE);
    pass(120).await;
    assert!((6..20).contains(&world.state().polls));
    world.state().queue_down = false;
    world.send("a", "fail", 1000);
    pass(80).await;
    assert!((20..60).contains(&world.started("a")), "{}", world.started("a"));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_times_out_is_not_deleted_even_if_it_then_exits_well() {
    let world = World::new();
    world.send("a", 100, 1);
    world.start(Options { job_timeout: Some(Duration::from_secs(5)), ..ONE });
    pass(15).await;
    assert_eq!((world.done(), world.running("a"), world.report().await.tally.failed), (0, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn after_sigterm_a_late_message_goes_back_unless_that_would_dead_letter_it() {
    for (most_receives, done) in [(5, 0), (1, 1)] {
        let world = World::new();
        world.state().most_receives = Some(most_receives);
        let agent = world.start(ONE);
        pass(3).await;
        agent.sigterm.cancel();
        pass(1).await;
        world.send("a", 5, 1);
        agent.task.await.unwrap().unwrap();
        assert_eq!((world.done(), world.started("a")), (done, done));
        assert!(done == 1 || world.state().messages[0].visible_at <= Instant::now());
        assert!(world.report().await.stopping);
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_spot_notice_a_job_with_time_to_finish_does_and_a_longer_one_goes_back_before_the_end() {
    let world = World::new();
    world.send("a", 96, 1);
    world.send("a", 900, 1);
    world.start(Options { slots: 2, ..ONE });
    pass(1).await;
    world.state().host.ends_at = Some(world.now() + Duration::from_secs(120));
    world.send("a", 1, 5);
    pass(110).await;
    assert_eq!((world.done(), world.started("a"), world.running("a")), (1, 2, 0));
    assert!(world.state().messages[1].visible_at <= Instant::now());
}

#[tokio::test(start_paused = true)]
async fn a_warm_instance_takes_nothing_and_is_ready_only_once_in_service() {
    let world = World::new();
    world.state().host.lifecycle = Lifecycle::Warm;
    world.send("a", 1, 1);
    world.start(ONE);
    pass(300).await;
    assert_eq!((world.receives(), world.record().await.report), (0, None));
    world.state().host.lifecycle = Lifecycle::InService;
    let entered = world.now();
    pass(10).await;
    assert!(world.done() == 1 && world.report().await.ready_at >= entered);
}

#[tokio::test(start_paused = true)]
async fn a_delete_a_renewal_or_a_hand_back_that_is_refused_for_good_is_not_tried_again() {
    for kind in [FailureKind::Denied, FailureKind::Refused, FailureKind::Missing] {
        for (call, seconds, jobs, spot_notice) in
            [("delete", 1, 3, false), ("hide", 25, 1, false), ("hide", 25, 1, true)]
        {
            let world = World::new();
            world.state().refused = Some((call, kind));
            world.send("a", seconds, jobs);
            world.start(ONE);
            pass(1).await;
            world.state().host.ends_at = spot_notice.then(|| world.now());
            pass(27).await;
            assert_eq!((world.started("a"), world.state().refusals as usize), (jobs, jobs), "{call} {kind:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn setting_the_wall_clock_moves_no_timer() {
    for hours in [-24, 24] {
        let world = World::new();
        world.send("a", 90, 1);
        world.send("a", 900, 1);
        world.start(Options { slots: 3, job_timeout: Some(Duration::from_secs(600)), ..ONE });
        pass(1).await;
        world.state().host.ends_at = Some(world.now() + Duration::from_secs(120));
        pass(10).await;
        world.state().clock_error = SignedDuration::from_hours(hours);
        let writes = world.state().writes;
        pass(85).await;
        assert_eq!((world.done(), world.running("a"), world.receives()), (1, 1, 2), "{hours}");
        assert!(world.state().messages[1].visible_at > Instant::now());
        assert_eq!(world.state().writes - writes, 8);
        pass(15).await;
        assert_eq!(world.running("a"), 0, "{hours}");
    }
}
