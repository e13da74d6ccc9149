use std::time::Duration;

use super::assert_near;
use crate::estimate::boot::BootTime;

const DEADLINE: Duration = Duration::from_secs(900);

fn estimate_after(boots: impl IntoIterator<Item = u64>) -> Option<f64> {
    let mut boot = BootTime::default();
    for seconds in boots {
        boot.record(Duration::from_secs(seconds), DEADLINE);
    }
    boot.estimate().map(|estimate| estimate.as_secs_f64())
}

#[test]
fn the_first_boot_is_believed() {
    assert_eq!(estimate_after([]), None);
    assert_eq!(estimate_after([75]), Some(75.0));
}

#[test]
fn a_boot_that_misses_its_deadline_teaches_nothing() {
    assert_eq!(estimate_after([901]), None);
    assert_eq!(estimate_after([75, 901]), Some(75.0));
}

#[test]
fn about_nine_boots_in_ten_are_over_by_the_estimate() {
    let mut random = fastrand::Rng::with_seed(1);
    let boots: Vec<u64> = (0..400).map(|_| random.u64(30..=90) + random.u64(30..=90)).collect();
    let is_covered = |&index: &usize| estimate_after(boots[..index].to_vec()).unwrap() >= boots[index] as f64;
    assert_near((20..400).filter(is_covered).count() as f64 / 380.0, 0.9, 0.06);
}

#[test]
fn a_new_boot_time_replaces_the_old() {
    let estimate = estimate_after([300; 50].into_iter().chain([60; 60]));
    assert_near(estimate.unwrap(), 60.0, 2.0);
}
