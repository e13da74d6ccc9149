//! Pools that share a budget, when one of them cannot be seen or steered.

use std::sync::Arc;
use std::time::Duration;

use headcount_core::*;
use headcount_protocol::Report;
use headcount_store::AgentBook;
use tokio::time::sleep;

use crate::rig::{Rig, Throttled};

#[tokio::test(start_paused = true)]
async fn a_higher_priority_grows_only_as_the_lower_gives_workers_up() {
    let low = "budget = 'all'\nworkers = 'interruptible'\n[budgets.all]\nmax = 6";
    let rig = Rig::new(&[("high", 1, "budget = 'all'\npriority = 1"), ("low", 5, low)]);
    ["high", "low"].iter().for_each(|pool| rig.waiting(pool, 900));
    let sizes = || ["high", "low"].map(|pool| rig.site(pool).fleet.desired);
    rig.tick().await;
    assert_eq!(sizes(), [1, 1]);
    rig.tick().await;
    assert_eq!(sizes(), [5, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_cannot_be_read_keeps_the_size_that_it_was_last_given() {
    let rig = Rig::new(&[("a", 1, "budget = 'all'"), ("b", 1, "budget = 'all'\n[budgets.all]\nmax = 6")]);
    rig.waiting("a", 40);
    rig.tick().await;
    rig.site("a").unreadable = true;
    rig.waiting("b", 900);
    rig.tick().await;
    assert_eq!(["a", "b"].map(|pool| rig.site(pool).fleet.desired), [4, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_unknown_evicts_no_other() {
    let settings = "budget = 'all'\nmax = 40\nworkers = 'interruptible'";
    let mut rig = Rig::new(&[("a", 30, settings), ("b", 1, &format!("{settings}\n[budgets.all]\nmax = 40"))]);
    let store = Arc::new(Throttled::default());
    rig.store = store.clone();
    rig.site("a").readings = [Ok(QueueReading::counts(900, 30))].into();
    *store.key.lock().unwrap() = Some("pool#custom b");
    rig.tick().await;
    assert_eq!(rig.site("a").calls, [""; 0]);
    *store.key.lock().unwrap() = None;
    rig.tick().await;
    assert_eq!(rig.site("a").calls, ["resize 39"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_agent_gets_its_stand_in_within_a_budget() {
    let rig = Rig::new(&[("a", 1, "budget = 'all'\nworkers = 'agent'\n[budgets.all]\nmax = 6")]);
    let report = Report { at: rig.clock.now(), slots: 1, busy: Some(0), ..Report::default() };
    AgentBook(rig.store.clone()).report("a/w1", &report).await.unwrap();
    rig.waiting("a", 5);
    for _ in 0..5 {
        rig.tick().await;
    }
    assert_eq!(rig.site("a").calls, ["resize 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_size_that_got_no_answer_counts_until_it_cannot_land() {
    let rig = Rig::new(&[("a", 1, "budget = 'all'"), ("b", 1, "budget = 'all'\n[budgets.all]\nmax = 6")]);
    rig.waiting("a", 50);
    rig.site("a").failure = Some(Failure::uncertain("timed out"));
    rig.tick().await;
    rig.waiting("a", 0);
    rig.waiting("b", 50);
    rig.tick().await;
    assert_eq!(rig.site("b").calls, [""; 0]);
    sleep(Duration::from_secs(5)).await;
    rig.tick().await;
    assert_eq!(rig.site("b").calls, ["resize 5"]);
}

#[tokio::test(start_paused = true)]
async fn a_size_that_was_lately_asked_for_is_not_asked_again_of_an_overdrawn_budget() {
    let rig = Rig::new(&[("a", 1, "budget = 'all'"), ("b", 1, "budget = 'all'\n[budgets.all]\nmax = 6")]);
    rig.waiting("a", 30);
    rig.site("a").failure = Some(Failure::new(FailureKind::Throttled, "slow down"));
    rig.engine().tick().await;
    rig.site("a").failure = None;
    rig.site("b").fleet.desired = 5;
    rig.site("b").readings = [Ok(QueueReading::counts(0, 5))].into();
    rig.engine().tick().await;
    assert_eq!(rig.site("a").fleet.desired, 1);
}
