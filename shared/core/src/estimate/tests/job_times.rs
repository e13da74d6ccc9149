use super::assert_near;
use crate::estimate::traffic::job_times::{JobTimeLearner, JobTimes};
use crate::estimate::traffic::occupancy::Occupancy;
use crate::estimate::traffic::timing::Timing;

const TIMING: Timing =
    Timing { target: 120.0, limit: 420.0, boot: 90.0, elapsed: 10.0, tick: 10.0, job_time_guess: 60.0 };

/// Keeps this many slots busy with jobs of one length.
fn work(learner: &mut JobTimeLearner, slots: f64, job_time: f64, ticks: u32) {
    let busy = Occupancy { ready: slots, young: slots, ..Occupancy::default() };
    for _ in 0..ticks {
        learner.observe(&busy, Some(slots * TIMING.elapsed / job_time), &TIMING);
    }
}

#[test]
fn the_guess_stands_until_jobs_have_ended() {
    let learner = JobTimeLearner::default();
    assert!(!learner.is_measured());
    assert_eq!(learner.estimate(&TIMING).mean, 60.0);
}

#[test]
fn a_job_time_far_from_the_guess_is_learned() {
    for job_time in [0.05, 5.0, 120.0] {
        let mut learner = JobTimeLearner::default();
        work(&mut learner, 20.0, job_time, 360);
        let learned = learner.estimate(&TIMING);
        assert!(learner.is_measured());
        assert_near(learned.mean / job_time, 1.0, 0.05);
        assert_near(learned.young / job_time, 1.0, 0.05);
    }
}

#[test]
fn a_change_shows_in_minutes_while_the_mean_keeps_the_day() {
    let mut learner = JobTimeLearner::default();
    work(&mut learner, 100.0, 5.0, 3600);
    work(&mut learner, 100.0, 20.0, 90);
    let learned = learner.estimate(&TIMING);
    assert_near(learned.young, 20.0, 2.0);
    assert_near(learned.mean, 5.0, 0.3);
}

#[test]
fn an_idle_week_or_a_gap_in_the_reports_changes_no_job_time() {
    let mut learner = JobTimeLearner::default();
    work(&mut learner, 20.0, 5.0, 360);
    learner.observe(&Occupancy { young: 20.0, ..Occupancy::default() }, None, &TIMING);
    work(&mut learner, 0.0, 5.0, 7 * 8640);
    assert!(learner.is_measured());
    assert_near(learner.estimate(&TIMING).young, 5.0, 0.05);
}

#[test]
fn like_jobs_end_at_the_rate_of_slots_over_job_time() {
    assert_near(JobTimes::alike(30.0).endings(10.0, 0.0, 300.0), 100.0, 1e-9);
    assert_near(JobTimes::alike(30.0).endings(4.0, 6.0, 300.0), 100.0, 1e-9);
}
