//! What is learned is what was measured, and a figure that was not says so.

use std::time::Duration;

use crate::world::*;

const WAIT_TARGET: &str = "rule = { kind = 'wait-target', wait = '2m' }\nmin = 1\nmax = 50";

#[test]
fn a_brokers_counter_gives_the_job_time_that_steady_counts_hide() {
    let mut world = World::new(&format!("{WAIT_TARGET}\nworkers = 'graceful'"), 1);
    // One job of a second in each second.
    for tick in 0..180 {
        world.jobs(0, 1).queue().finished = Some(10 * tick);
        world.after(10).tick();
    }
    world.jobs(100, 1).queue().finished = Some(1800);
    let service = world.after(10).tick().summary.service.unwrap();
    assert!((service.job_time_s.unwrap() - 1.0).abs() < 0.1, "{service:?}");
    assert!(!service.job_time_is_estimated && service.waits_are_estimated);
    assert!(world.desired() <= 2, "{} workers for 100 s of work", world.desired());
}

#[test]
fn figures_are_estimates_without_a_counter_and_exact_with_agents() {
    for (workers, is_estimate) in [("unknown", true), ("agent", false)] {
        let service = World::new(&format!("{WAIT_TARGET}\nworkers = '{workers}'"), 1).tick().summary.service.unwrap();
        assert_eq!((service.job_time_is_estimated, service.waits_are_estimated), (is_estimate, is_estimate));
    }
}

#[test]
fn the_wait_that_was_asked_for_is_the_one_that_is_aimed_at() {
    let mut world = World::new("rule = { kind = 'wait-target', wait = '119s' }\nworkers = 'agent'", 1);
    assert_says(&world.jobs(30, 1).tick(), "within 1m 59s");
}

#[test]
fn only_a_boot_that_was_seen_whole_is_learned() {
    for (case, launched_ago, reports_after, busy, expected) in [
        ("a new worker", 0, 40, Some(0), 40),
        ("an agent that was installed later", 720, 10, Some(0), 90),
        ("a guard, whose program has yet to load", 0, 1, None, 90),
    ] {
        let mut world = World::new("workers = 'agent'", 1);
        world.worker("w1").launched = Some(t0() - Duration::from_secs(launched_ago));
        let report = world.worker("w1").agent.report.take().unwrap();
        world.tick();
        let ready_at = world.after(reports_after).now;
        world.worker("w1").agent.report = Some(headcount_protocol::Report { ready_at, busy, ..report });
        world.tick();
        assert_eq!(world.memory.estimate.boot_time(&world.pool).as_secs(), expected, "{case}");
    }
}
