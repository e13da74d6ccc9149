//! Batches: few calls for short jobs, at no cost to the handshake, to order or to a message's receives.

use std::time::Duration;

use headcount_protocol::Phase;
use tokio::time::Instant;

use crate::world::{ONE, Options, World, pass};

const WIDE: Options = Options { slots: 16, ..ONE };
const SHORT: f64 = 0.01;

#[tokio::test(start_paused = true)]
async fn short_jobs_share_their_calls_and_outrun_a_batch_consumer() {
    for groups in [None, Some(25)] {
        let world = World::new();
        match groups {
            Some(groups) => (0..groups).for_each(|group| world.send_in(group, SHORT, 200)),
            None => world.send("a", SHORT, 5000),
        }
        world.start(WIDE);
        world.until(async || world.done() >= 1000).await;
        let (done, calls) = (world.done(), world.calls());
        pass(2).await;
        let (done, calls) = (world.done() - done, world.calls() - calls);
        // That one's 16 slots each do ten jobs in two round trips of 25 ms and the jobs' own 100 ms.
        assert!(done > 2 * 1067 && (calls as f64) < 0.21 * done as f64, "{groups:?}: {done} jobs in {calls} calls");
        assert!(world.state().most_running <= 16);
    }
}

#[tokio::test(start_paused = true)]
async fn the_renewals_of_one_receive_share_a_call() {
    let world = World::new();
    world.send("a", 100, 20);
    world.start(Options { slots: 20, ..ONE });
    pass(15).await;
    assert_eq!(world.state().batches, [10, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_is_confirmed_only_once_every_message_on_hand_is_run_and_deleted() {
    let world = World::new();
    world.send("a", 0.05, 1000);
    world.start(WIDE);
    pass(2).await;
    world.state().queue_down = true;
    world.ask_drain();
    pass(25).await;
    assert_eq!((world.running("a"), world.phase().await), (0, Some(Phase::Asked)));
    assert!(world.done() < world.started("a"));
    world.state().queue_down = false;
    world.until(async || world.phase().await == Some(Phase::Confirmed)).await;
    assert_eq!(world.done(), world.receives() as usize);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_cannot_delete_stops_taking_jobs() {
    let world = World::new();
    world.state().refused = Some(("delete", headcount_protocol::FailureKind::Throttled));
    world.send("a", 2, 100);
    world.start(ONE);
    pass(200).await;
    assert_eq!(world.started("a"), 2);
}

#[tokio::test(start_paused = true)]
async fn messages_behind_long_jobs_go_back_unless_that_costs_a_receive() {
    for most_receives in [None, Some(5)] {
        let world = World::new();
        world.state().most_receives = most_receives;
        world.send("a", SHORT, 205);
        world.send("a", 100, 100);
        world.start(WIDE);
        pass(45).await;
        let now = Instant::now();
        let hidden = world.state().messages.iter().filter(|it| !it.deleted && it.visible_at > now).count();
        assert!(world.receives() > 205 + 16 && world.running("a") == 16);
        let kept = world.receives() as usize - 205;
        assert_eq!(hidden, if most_receives.is_some() { kept } else { 16 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_fifo_group_stops_at_a_failed_job_and_none_behind_it_loses_a_receive_that_counts() {
    for most_receives in [None, Some(5)] {
        let world = World::new();
        world.state().most_receives = most_receives;
        world.send_in(0, SHORT, 21);
        world.send_in(0, "fail", 1);
        world.send_in(0, SHORT, 20);
        (1..4).for_each(|group| world.send_in(group, SHORT, 30));
        world.start(WIDE);
        pass(40).await;
        let state = world.state();
        let runs_of =
            |group| Vec::from_iter(state.order.iter().copied().filter(|&id| state.messages[id].group == Some(group)));
        assert_eq!(runs_of(0), Vec::from_iter((0..21).chain([21; 2])));
        assert!((1..4).all(|group| runs_of(group).len() == 30 && runs_of(group).is_sorted()));
        assert_eq!(state.messages[22].receives == 0, most_receives.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn fifo_groups_are_polled_side_by_side_even_where_receives_count() {
    let world = World::new();
    world.state().most_receives = Some(5);
    (0..50).for_each(|group| world.send_in(group, SHORT, 20));
    world.start(WIDE);
    pass(2).await;
    // One poll at a time would do 40 a second.
    assert!(world.done() > 2 * 300, "{}", world.done());
}

#[tokio::test(start_paused = true)]
async fn a_wait_runs_from_when_the_job_could_first_be_taken() {
    let world = World::new();
    world.state().delay = Duration::from_secs(15);
    world.send("a", 20, 2);
    world.start(ONE);
    pass(100).await;
    // The second waited for the first, and for nothing else.
    assert_eq!(world.report().await.tally.waited_ms / 1000, 20);

    // Its own delay is not told, and its retries are no waits.
    world.send("a", "fail", 1);
    world.state().messages[2].visible_at += Duration::from_secs(303);
    pass(400).await;
    let tally = world.report().await.tally;
    assert!(tally.started > 4 && tally.waited_ms < 22_000, "{tally:?}");
    assert_eq!(tally.waits.0.iter().sum::<u64>(), 3);
}
