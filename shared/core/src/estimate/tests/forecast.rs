use super::assert_near;
use crate::estimate::traffic::forecast::{Arrivals, Forecast};

const TICK: f64 = 10.0;
const TICKS_AN_HOUR: usize = 360;

/// The arrivals of each tick, where every second has this chance of a batch of this size.
fn at_random(hours: usize, chance: f64, batch: f64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut one_tick = || (0..TICK as u32).filter(|_| random.f64() < chance).count() as f64 * batch;
    (0..hours * TICKS_AN_HOUR).map(|_| one_tick()).collect()
}

fn forecast_after(ticks: &[f64]) -> Arrivals {
    let mut forecast = Forecast::default();
    for &arrived in ticks {
        forecast.observe(arrived, TICK, 60.0);
    }
    forecast.arrivals()
}

#[test]
fn jobs_that_come_singly_have_their_rate_and_a_dispersion_near_one() {
    let arrivals = forecast_after(&at_random(12, 0.1, 1.0));
    assert_near(arrivals.rate, 0.1, 0.015);
    assert_near(arrivals.dispersion, 1.5, 0.6);
}

#[test]
fn jobs_that_come_in_batches_have_a_dispersion_near_the_batchs_size() {
    let arrivals = forecast_after(&at_random(12, 0.05, 20.0));
    assert_near(arrivals.rate, 1.0, 0.25);
    assert_near(arrivals.dispersion, 20.0, 8.0);
}

#[test]
fn a_lone_batch_is_no_rate() {
    let arrivals = forecast_after(&[0.0, 10_000.0, 0.0]);
    assert_near(arrivals.rate, 0.0, 1e-3);
}

#[test]
fn after_hours_of_one_rate_a_new_one_is_followed_slowly() {
    let after = |hours| forecast_after(&[vec![10.0; 6 * TICKS_AN_HOUR], vec![50.0; hours * TICKS_AN_HOUR]].concat());
    assert_near(after(0).rate, 1.0, 0.05);
    assert!(after(1).rate > 2.0);
    assert_near(after(12).rate, 5.0, 0.75);
}

#[test]
fn after_a_silence_jobs_are_unlikely_but_not_ruled_out() {
    let ticks = [vec![10.0; 2 * TICKS_AN_HOUR], vec![0.0; 6 * TICKS_AN_HOUR]].concat();
    let rate = forecast_after(&ticks).rate;
    assert!((1e-4..0.05).contains(&rate), "{rate}");
}
