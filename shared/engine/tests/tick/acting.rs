//! The checks between a decision and its calls.

use std::time::Duration;

use headcount_core::*;
use headcount_protocol::{Drain, Phase, Report, Swap};
use headcount_store::AgentBook;
use tokio::time::{sleep, timeout};

use crate::rig::Rig;

#[tokio::test(start_paused = true)]
async fn two_runs_at_once_make_one_change() {
    let rig = Rig::new(&[("p", 1, "rule = { kind = 'steps' }")]);
    rig.waiting("p", 5);
    let (one, other) = (rig.engine(), rig.engine());
    let (first, second) = tokio::join!(one.tick(), other.tick());
    assert_eq!(rig.site("p").calls, ["resize 2"]);
    assert!(first[0].is_heartbeat() && !second[0].is_heartbeat() && !second[0].failed());
}

#[tokio::test(start_paused = true)]
async fn the_lease_of_a_run_that_died_ends_within_a_minute() {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.waiting("p", 50);
    assert!(timeout(Duration::from_millis(1), rig.engine().tick()).await.is_err());
    assert_eq!(rig.tick().await.decision, None);
    rig.tick().await;
    assert_eq!(rig.site("p").calls, ["resize 5"]);
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_read_again_before_each_release() {
    let (quiet, job) = (Ok(QueueReading::counts(0, 0)), Ok(QueueReading::counts(0, 1)));
    for (last, fails) in [(job, false), (Err(Failure::new(FailureKind::Throttled, "slow down")), true)] {
        let rig = Rig::new(&[("p", 4, "")]).nearly_quiet().await;
        rig.site("p").readings = [quiet.clone(), quiet.clone(), last, quiet.clone()].into();
        assert_eq!(rig.tick().await.failed(), fails);
        assert_eq!(rig.site("p").calls, ["release w1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_seen_at_the_last_moment_restarts_the_quiet_time() {
    let rig = Rig::new(&[("p", 2, "")]).nearly_quiet().await;
    rig.site("p").readings = [0, 1, 0].map(|running| Ok(QueueReading::counts(0, running))).into();
    rig.tick().await;
    let rig = rig.nearly_quiet().await;
    assert_eq!(rig.site("p").calls, [""; 0]);
    rig.tick().await;
    assert_eq!(rig.site("p").calls, ["release w1"]);
}

#[tokio::test(start_paused = true)]
async fn cpu_use_or_a_failure_to_read_it_stops_a_release_and_no_data_does_not() {
    for (cpu, releases) in
        [(None, 1), (Some(Ok(2.0)), 1), (Some(Ok(60.0)), 0), (Some(Err(Failure::uncertain("timed out"))), 0)]
    {
        let rig = Rig::new(&[("p", 2, "")]).nearly_quiet().await;
        rig.site("p").cpu = cpu;
        assert_eq!(rig.tick().await.decision.unwrap().released(), releases);
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_timed_out_is_not_repeated_or_followed_by_another() {
    let rig = Rig::new(&[("p", 3, "workers = 'interruptible'")]);
    rig.site("p").failure = Some(Failure::uncertain("timed out"));
    assert!(rig.tick().await.failed());
    rig.tick().await;
    assert_eq!(rig.site("p").calls, ["release w1"]);
}

async fn drained_worker(rig: &Rig) -> AgentBook {
    let (book, now) = (AgentBook(rig.store.clone()), rig.clock.now());
    book.report("p/w1", &Report { at: now, slots: 1, busy: Some(0), ..Report::default() }).await.unwrap();
    let confirmed = Drain { phase: Phase::Confirmed, ..Drain::asked(now) };
    book.swap("p/w1", Swap { from: None, to: Some(confirmed) }).await.unwrap();
    book
}

#[tokio::test(start_paused = true)]
async fn a_refused_termination_sends_the_worker_back_and_an_uncertain_one_does_not() {
    for (failure, phase) in
        [(Failure::refused("min size"), None), (Failure::uncertain("timed out"), Some(Phase::Committed))]
    {
        let rig = Rig::new(&[("p", 1, "workers = 'agent'\nmin = 0")]);
        let book = drained_worker(&rig).await;
        rig.site("p").failure = Some(failure);
        rig.tick().await;
        assert_eq!(book.read(&["p/w1".into()]).await.unwrap()[0].drain.map(|drain| drain.phase), phase);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_hangs_delays_no_other() {
    let rig = Rig::new(&[("a", 1, ""), ("b", 1, "")]);
    rig.site("a").hangs = true;
    rig.waiting("b", 50);
    let engine = rig.engine();
    let (reports, calls_soon) = tokio::join!(engine.tick(), async {
        sleep(Duration::from_millis(100)).await;
        rig.site("b").calls.clone()
    });
    assert_eq!(calls_soon, ["resize 5"]);
    assert!(reports[0].to_string().contains("no answer within 12s") && reports[1].is_heartbeat());
}

#[tokio::test(start_paused = true)]
async fn every_action_is_audited_with_what_was_seen_and_why() {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.waiting("p", 50);
    let rig = rig.nearly_quiet().await;
    let entries = serde_json::to_value(&rig.site("p").audit).unwrap();
    let [entry] = &entries.as_array().unwrap()[..] else { panic!("{entries}") };
    assert_eq!((&entry["pool"], &entry["seen"]["waiting"]), (&"p".into(), &50.into()));
    assert_eq!((&entry["action"], &entry["to"], &entry["result"]), (&"resize".into(), &5.into(), &"done".into()));
    assert_eq!(entry["reason"], "50 jobs waiting, at 10 a worker, asks for 5 workers");
}

#[tokio::test(start_paused = true)]
async fn a_servers_words_cannot_start_a_log_line() {
    let rig = Rig::new(&[("p", 1, "")]);
    rig.site("p").readings = [Err(Failure::refused("no\n\u{1b}[2Jforged"))].into();
    assert!(rig.tick().await.to_string().ends_with("no  [2Jforged)"));
}
