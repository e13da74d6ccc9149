//! Each estimator alone, fed numbers whose answer is known.

mod backlog;
mod boot;
mod forecast;
mod job_times;
mod meter;
mod swings;
mod waits;

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not within {tolerance} of {expected}");
}
