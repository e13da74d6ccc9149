//! A worker that cannot take jobs says why, and costs messages nothing more.

use std::time::Duration;

use headcount_protocol::{FailureKind, Phase};
use tokio::time::Instant;

use crate::grants::{granted, lane};
use crate::world::{ONE, Options, World, pass};

#[tokio::test(start_paused = true)]
async fn a_queue_that_refuses_polls_or_stays_away_is_reported_until_it_answers() {
    for (kind, least, most) in [(FailureKind::Denied, 0, 12), (FailureKind::Uncertain, 60, 95)] {
        let world = World::new();
        world.start(ONE);
        pass(5).await;
        world.state().refused = Some(("receive", kind));
        let took = world.until(async || world.report().await.trouble.is_some()).await;
        assert!((least..most).contains(&took.as_secs()), "{kind:?} {took:?}");
        pass(600).await;
        assert_eq!(world.report().await.trouble.unwrap(), "queue a cannot be polled: not allowed");
        world.state().refused = None;
        assert!(world.until(async || world.report().await.trouble.is_none()).await < Duration::from_secs(45));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shortage_stops_intake_and_the_messages_in_hand_are_kept_and_run() {
    let world = World::new();
    world.state().short_of_files = true;
    world.send("a", 1, 2);
    world.start(Options { slots: 4, ..ONE });
    pass(15).await;
    world.send("a", 1, 8);
    pass(300).await;
    assert_eq!(world.receives(), 2);
    assert!(world.state().messages[0].visible_at > Instant::now());
    assert_eq!(world.report().await.trouble.unwrap(), "too many open files");
    world.state().short_of_files = false;
    pass(20).await;
    assert_eq!((world.done(), world.receives(), world.report().await.trouble), (10, 10, None));
}

#[tokio::test(start_paused = true)]
async fn a_broken_program_gives_its_message_back_unless_that_would_dead_letter_it() {
    for (most_receives, goes_back) in [(5, true), (1, false)] {
        let world = World::new();
        world.state().most_receives = Some(most_receives);
        world.start(Options { slots: 4, ..ONE });
        pass(1).await;
        world.state().broken = true;
        world.send("a", 1, 1);
        pass(300).await;
        assert_eq!((world.receives(), world.state().messages[0].visible_at <= Instant::now()), (1, goes_back));
        assert_eq!(world.report().await.trouble.unwrap(), "the program is gone");
        world.state().broken = false;
        pass(20).await;
        assert_eq!((world.done(), world.report().await.trouble), (1, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_cannot_start_holds_up_neither_a_drain_nor_a_stop() {
    for drain in [true, false] {
        let world = World::new();
        world.state().short_of_files = true;
        world.send("a", 1, 1);
        let agent = world.start(ONE);
        pass(5).await;
        if drain {
            world.ask_drain();
            world.until(async || world.phase().await == Some(Phase::Confirmed)).await;
        } else {
            agent.sigterm.cancel();
            world.until(async || agent.task.is_finished()).await;
        }
        assert!(world.state().messages[0].visible_at <= Instant::now());
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_none_of_whose_queues_is_in_the_pool_names_the_flag() {
    let complaint = "--queue \"z\" is not in the pool, which has a, b; name those";
    for (queues, trouble) in [(&["z"][..], Some(complaint)), (&["z", "a"], None)] {
        let world = granted([lane("a", 1, 1), lane("b", 0, 1)]);
        world.start(Options { queues, ..ONE });
        pass(1).await;
        assert_eq!(world.report().await.trouble.as_deref(), trouble);
    }
}
