//! `target/debug/bench-faults --seed 17` replays a seed that fails here, and tells its story.

use headcount_faults::{Handshake, run, run_all};

#[test]
fn no_seed_breaks_a_promise() {
    let found = run_all(0..200, Handshake::On);
    assert!(found.violations.is_empty(), "{}", found.violations.join("\n"));
    for event in
        ["release", "replacement", "eviction", "drain cancelled", "hook let go", "job under a profile", "scaler crash"]
    {
        assert!(found.events.get(event).is_some_and(|&count| count >= 20), "too few of {event:?}: {:?}", found.events);
    }
}

#[test]
fn seeds_that_once_found_a_fault_stay_clean() {
    for seed in [680, 747, 1595, 3574, 7077, 7757] {
        assert_eq!(run(seed, Handshake::On, false).violations, [""; 0]);
    }
}

#[test]
fn without_the_handshake_the_race_is_found() {
    let found = run_all(0..10, Handshake::Off);
    assert!(found.violations.iter().any(|violation| violation.contains("we ended a busy worker")), "{found:?}");
}

#[test]
fn a_seed_always_runs_the_same() {
    assert_eq!(run(7, Handshake::On, false), run(7, Handshake::On, false));
}
