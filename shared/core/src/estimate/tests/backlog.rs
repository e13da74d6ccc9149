use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::estimate::backlog::{Backlog, Cohort};

fn cohort(age_s: f64, jobs: f64) -> Cohort {
    Cohort { age_s, jobs }
}

#[test]
fn the_oldest_jobs_leave_first() {
    let mut backlog = Backlog::default();
    backlog.join(cohort(0.0, 10.0));
    backlog.age_by(60.0);
    backlog.join(cohort(0.0, 5.0));
    backlog.age_by(60.0);

    let mut left = Vec::new();
    backlog.shrink_to(3.0, |cohort| left.push(cohort));

    assert_eq!(left, [cohort(120.0, 10.0), cohort(60.0, 2.0)]);
    assert_eq!(Vec::from_iter(backlog.cohorts()), [cohort(60.0, 3.0)]);
}

#[test]
fn the_queues_own_age_only_makes_the_oldest_older() {
    let mut backlog = Backlog::default();
    backlog.join(cohort(100.0, 1.0));
    backlog.join(cohort(20.0, 4.0));
    backlog.age_oldest_to(50.0);
    assert_eq!(Vec::from_iter(backlog.cohorts()), [cohort(100.0, 1.0), cohort(20.0, 4.0)]);
    backlog.age_oldest_to(300.0);
    assert_eq!(Vec::from_iter(backlog.cohorts()), [cohort(300.0, 1.0), cohort(20.0, 4.0)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_long_backlog_stays_small_loses_no_job_and_understates_no_wait(arrivals in prop::collection::vec(0..50_u32, 1..200)) {
        let mut backlog = Backlog::default();
        let mut waiting = 0.0;
        for &jobs in &arrivals {
            waiting += f64::from(jobs);
            backlog.age_by(10.0);
            backlog.join(cohort(0.0, jobs.into()));
            backlog.shrink_to(waiting, |_| {});
        }
        prop_assert!(backlog.cohorts().count() <= 24);
        prop_assert_eq!(backlog.jobs(), waiting);
        for ticks in 0..arrivals.len() {
            let truly_that_old: u32 = arrivals[..arrivals.len() - ticks].iter().sum();
            prop_assert!(backlog.jobs_aged(|age_s| age_s >= 10.0 * ticks as f64) >= f64::from(truly_that_old));
        }
    }
}
