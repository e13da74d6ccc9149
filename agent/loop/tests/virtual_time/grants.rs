//! Profiles' limits and fair shares.

use std::sync::Arc;
use std::time::Duration;

use headcount_protocol::{FailureKind, Grant, LaneGrant};
use tokio::time::Instant;

use crate::world::{ONE, Options, World, pass};

const TWO: Options = Options { queues: &["a", "b"], slots: 4, ..ONE };

pub fn lane(queue: &str, share: u32, limit: u32) -> LaneGrant {
    LaneGrant { name: queue.into(), queues: vec![queue.into()], share, limit, until: None, reserved: None }
}

pub fn granted(lanes: impl Into<Vec<LaneGrant>>) -> Arc<World> {
    let world = World::new();
    world.set_terms(Some(true));
    world.set("grant", Some(Grant { serial: 1, lanes: lanes.into() }));
    world
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_without_a_grant_and_a_new_one_is_acknowledged_at_once() {
    let world = World::new();
    world.set_terms(Some(true));
    world.send("a", 100, 9);
    world.send("b", 100, 9);
    world.start(TWO);
    pass(55).await;
    assert_eq!(world.receives(), 0);
    world.set("grant", Some(Grant { serial: 7, lanes: vec![lane("a", 1, 3)] }));
    pass(6).await;
    let report = world.report().await;
    assert_eq!((report.grant, report.in_use["a"], world.running("a"), world.receives()), (7, 3, 3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_flood_borrows_an_unused_share_and_gives_it_back_as_slots_come_free() {
    let world = granted([lane("a", 1, 4), lane("b", 3, 4)]);
    world.send("a", 20, 1000);
    world.start(TWO);
    world.until(async || world.running("a") == 4).await;
    world.send("b", 20, 1000);
    pass(25).await;
    let before = (world.started("a"), world.started("b"));
    pass(200).await;
    assert_eq!((world.started("a") - before.0, world.started("b") - before.1), (10, 30));
}

#[tokio::test(start_paused = true)]
async fn an_empty_queue_costs_a_flooded_one_little() {
    for slots in [1, 4] {
        let world = World::new();
        world.send("a", 1, 1000);
        world.start(Options { slots, ..TWO });
        pass(100).await;
        assert!(world.done() as u32 >= 83 * slots, "{} jobs on {slots} slots", world.done());
    }
}

#[tokio::test(start_paused = true)]
async fn one_queues_poll_does_not_hold_up_anothers_share() {
    for (slots, share) in [(1, 1), (4, 4), (4, 2)] {
        for offset in 20..30 {
            let world = granted([lane("a", slots - share, slots), lane("b", share, slots)]);
            let agent = world.start(Options { slots, ..TWO });
            pass(offset).await;
            world.send("b", 100, 9);
            let took = world.until(async || world.running("b") >= share as usize).await;
            assert!(took < Duration::from_millis(2_500), "{took:?} for {share} of {slots}");
            agent.task.abort();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_grant_two_flooded_queues_take_turns_on_one_slot() {
    let world = World::new();
    world.send("a", 1, 500);
    world.send("b", 1, 500);
    world.start(Options { slots: 1, ..TWO });
    pass(100).await;
    assert!(world.started("b") > 40 && world.started("a").abs_diff(world.started("b")) <= 1);
}

#[tokio::test(start_paused = true)]
async fn queues_of_one_lane_share_its_limit_and_are_both_served() {
    let world = granted([LaneGrant { queues: vec!["a".into(), "b".into()], ..lane("both", 1, 1) }]);
    world.start(TWO);
    pass(25).await;
    world.send("a", 3, 5);
    world.send("b", 3, 5);
    let all_done = async || {
        assert!(world.state().running.len() <= 1);
        world.done() == 10
    };
    assert!(world.until(all_done).await < Duration::from_secs(40));
}

#[tokio::test(start_paused = true)]
async fn when_a_period_ends_running_jobs_finish_and_no_poll_outlasts_it() {
    let world = granted([]);
    let until = Some(world.now() + Duration::from_secs(14));
    world.set("grant", Some(Grant { serial: 2, lanes: vec![LaneGrant { until, ..lane("a", 4, 4) }] }));
    world.send("a", 60, 1);
    world.start(TWO);
    pass(16).await;
    world.send("a", 1, 1);
    pass(100).await;
    assert_eq!((world.done(), world.receives()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_message_received_after_its_lane_closed_goes_back_at_once() {
    let world = granted([lane("a", 4, 4)]);
    world.start(TWO);
    pass(5).await;
    world.set("grant", Some(Grant { serial: 2, lanes: vec![] }));
    world.until(async || world.report().await.grant == 2).await;
    assert_eq!(world.report().await.in_use["a"], 4);
    world.send("a", 1, 1);
    pass(1).await;
    assert_eq!((world.receives(), world.started("a")), (1, 0));
    assert!(world.state().messages[0].visible_at <= Instant::now());
}

#[tokio::test(start_paused = true)]
async fn a_limit_holds_through_errors_and_a_cluster_cap_lapses_when_out_of_touch() {
    for (fault, reserved, running) in
        [(FailureKind::Missing, None, 2), (FailureKind::Throttled, None, 2), (FailureKind::Throttled, Some(2), 0)]
    {
        let world = granted([LaneGrant { reserved, ..lane("a", 2, 2) }]);
        world.send("a", 7, 500);
        world.start(TWO);
        pass(5).await;
        world.state().store_fault = Some(fault);
        pass(105).await;
        assert_eq!(world.running("a"), running, "{fault:?}");
    }
}
