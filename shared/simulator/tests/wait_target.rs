//! Whole loads through the wait-target rule.

use std::time::Duration;

use headcount_core::Billing;
use headcount_core::spec::{Pool, WorkerMode};
use headcount_simulator::workload::{KINDS, Workload};
use headcount_simulator::{Setup, Trace, replay, replay_watched, wait_target_pool};

/// A day of a named kind of load.
fn load(kind: &str) -> Trace {
    let (_, workload) = KINDS.into_iter().find(|(name, _)| *name == kind).unwrap();
    let span = 24.0 * 3600.0;
    Workload { span, jobs: workload.jobs * span / workload.span, ..workload }.generate(3).unwrap()
}

fn pool(wait_s: u64, job_time_s: Option<f64>) -> Pool {
    wait_target_pool(Duration::from_secs(wait_s), job_time_s.map(Duration::from_secs_f64)).unwrap()
}

#[track_caller]
fn assert_meets(case: &str, trace: &Trace, pool: &Pool, setup: &Setup, wait_s: u64, most_idle: f64) {
    let (score, wait_s) = (replay(trace, pool, setup).unwrap().score(), wait_s as f64);
    let is_met = score.p95_s <= wait_s && score.p99_s <= 2.0 * (wait_s + setup.boot.as_secs_f64());
    assert!(is_met && score.idle_share <= most_idle, "{case}: {score:?}");
}

#[test]
fn it_meets_each_target_under_both_kinds_of_billing() {
    let trace = load("web-busy");
    for (billing, most_idle) in [(Billing::PerSecond, [0.3, 0.1, 0.04]), (Billing::Hourly, [0.45, 0.3, 0.2])] {
        for (wait_s, most_idle) in [30, 120, 600].into_iter().zip(most_idle) {
            let (pool, setup) = (pool(wait_s, Some(trace.mean_duration_s())), Setup { billing, ..Setup::default() });
            assert_meets(&format!("{billing:?} {wait_s} s"), &trace, &pool, &setup, wait_s, most_idle);
        }
    }
}

#[test]
fn it_neither_misses_nor_runs_away_with_a_handicap() {
    let trace = load("web-busy");
    let (mean, setup) = (trace.mean_duration_s(), Setup::default());
    let right = || pool(120, Some(mean));
    for (case, pool, setup) in [
        ("no guess", pool(120, None), setup),
        ("high guess", pool(120, Some(mean * 10.0)), setup),
        ("low guess", pool(120, Some(mean / 10.0)), setup),
        ("late counts", right(), Setup { counts_late: Duration::from_secs(60), ..setup }),
        ("no agents", right().edited(|it| it.workers = WorkerMode::SelfProtecting).unwrap(), setup),
        ("eight slots", right().edited(|it| it.slots = headcount_core::Slots(8)).unwrap(), setup),
        ("a tick a minute", right().edited(|it| it.interval = Duration::from_secs(60)).unwrap(), setup),
        ("slow boot", right(), Setup { boot: Duration::from_secs(240), ..setup }),
    ] {
        assert_meets(case, &trace, &pool, &setup, 120, 0.35);
    }
}

#[test]
fn late_counts_are_learned_and_launches_move_earlier() {
    let (trace, setup) = (load("ci"), Setup { counts_late: Duration::from_secs(60), ..Setup::default() });
    let score = replay(&trace, &pool(300, Some(trace.mean_duration_s())), &setup).unwrap().score();
    // Launches at the last chance, by the counts, would start their jobs after 360 s.
    assert!(score.p95_s < 315.0 && score.idle_share < 0.25, "{score:?}");
}

#[test]
fn its_memory_stays_small() {
    for workers in [WorkerMode::Agent, WorkerMode::SelfProtecting] {
        let (pool, mut largest) = (pool(600, None).edited(|it| it.workers = workers).unwrap(), 0);
        replay_watched(&load("queries"), &pool, &Setup::default(), &mut |decision| {
            largest = largest.max(serde_json::to_string(&decision.plan.memory).unwrap().len());
        })
        .unwrap();
        assert!(largest < 3000, "{workers:?}: {largest} bytes");
    }
}

#[test]
fn a_generated_load_has_the_size_and_job_time_asked_for() {
    let (_, web) = KINDS[0];
    let trace = web.generate(1).unwrap();
    assert!((trace.jobs().len() as f64 / web.jobs - 1.0).abs() < 0.02);
    assert!((trace.mean_duration_s() / web.job_time - 1.0).abs() < 0.02);
    assert!(trace == web.generate(1).unwrap() && trace != web.generate(2).unwrap());
}
