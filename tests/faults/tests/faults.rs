//! `target/debug/bench-faults --seed 17` replays a seed that fails here, and tells its story.
//!
//! Any change of the product re-rolls every seed, so what a seed once found is scripted in the tests of the core and
//! the engine.

use headcount_faults::{Handshake, Mode, Promise, Violation, run, run_all};

#[test]
fn no_seed_breaks_a_promise() {
    let found = run_all(0..600, Handshake::On);
    let violations: Vec<String> = found.violations.iter().map(Violation::to_string).collect();
    assert!(violations.is_empty(), "{}", violations.join("\n"));
    assert_eq!(found.seeds.len(), 37, "every mode runs on every platform that it can: {:?}", found.seeds);
    for event in [
        "release",
        "batch of releases",
        "replacement",
        "size lowered",
        "refused size",
        "eviction",
        "drain cancelled",
        "hook let go",
        "job under a profile",
        "job acknowledged first",
        "job abandoned",
        "job failed",
        "delayed job",
        "id that comes back",
        "clocks set back",
        "tick with the clock a day ahead",
        "tick of a second daemon",
        "call that landed very late",
        "scaler crash",
        "job through the proxy",
        "proxied worker stopped",
        "process told to stop",
        "process told to resume",
        "process exited at our word",
        "busy worker stopped, with its grace period",
    ] {
        assert!(found.events.get(event).is_some_and(|&count| count >= 20), "too few of {event:?}: {:?}", found.events);
    }
}

#[test]
fn without_the_handshake_the_race_is_found_in_each_mode_that_has_one() {
    let found = run_all(0..100, Handshake::Off);
    for mode in [Mode::Run, Mode::Guard, Mode::Proxy, Mode::Sidekiq, Mode::Celery] {
        let is_race = |violation: &Violation| violation.mode == mode && violation.promise == Promise::BusyWorker;
        assert!(found.violations.iter().any(is_race), "{mode:?}: {:?}", found.violations);
    }
}

#[test]
fn a_seed_always_runs_the_same() {
    for seed in 5..10 {
        assert_eq!(run(seed, Handshake::On, false), run(seed, Handshake::On, false));
    }
}
