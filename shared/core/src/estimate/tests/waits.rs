use headcount_protocol::bucket_of;

use super::assert_near;
use crate::estimate::traffic::waits::{RecentWaits, share_above};

#[test]
fn the_percentile_lies_in_the_bucket_of_the_95th_job() {
    for (slow_jobs, p95) in [(4.0, 2.0), (6.0, 200.0)] {
        let mut waits = RecentWaits::default();
        waits.record(bucket_of(2.0), 100.0 - slow_jobs, 0.0);
        waits.record(bucket_of(200.0), slow_jobs, slow_jobs);
        assert_eq!(bucket_of(waits.p95().unwrap()), bucket_of(p95));
        assert_near(waits.on_target().unwrap(), 1.0 - slow_jobs / 100.0, 1e-6);
    }
}

#[test]
fn old_jobs_count_for_less_and_are_then_forgotten() {
    let mut waits = RecentWaits::default();
    waits.record(bucket_of(200.0), 100.0, 100.0);
    waits.decay(900.0);
    waits.record(bucket_of(2.0), 100.0, 0.0);
    assert_near(waits.on_target().unwrap(), 2.0 / 3.0, 1e-6);

    for _ in 0..240 {
        waits.decay(60.0);
    }
    assert_eq!((waits.p95(), waits.on_target()), (None, None));
    assert_eq!(waits, RecentWaits::default());
}

#[test]
fn a_target_inside_a_bucket_makes_part_of_it_late() {
    for (wait, target, late) in [(110.0, 120.0, 0.0), (110.0, 119.0, 0.05), (110.0, 100.0, 1.0), (1e6, 120.0, 1.0)] {
        assert_near(share_above(bucket_of(wait), target), late, 1e-9);
    }
}
