use headcount_protocol::Tally;

use crate::estimate::meter::{Delta, Meter};
use crate::model::Jobs;
use crate::observe::JobSignal;

fn after_jobs(jobs: u64) -> Tally {
    Tally { started: jobs + 1, completed: jobs, busy_ms: jobs * 1500, waited_ms: jobs * 250, ..Tally::default() }
}

#[test]
fn two_readings_give_what_happened_between_them() {
    let mut meter = Meter::default();
    assert_eq!(meter.read(JobSignal::Reported(&after_jobs(100)), Jobs::ONE), None);
    let expected = Delta { started: 4.0, completed: 4.0, failed: 0.0, busy_s: 6.0, waited_s: 1.0 };
    assert_eq!(meter.read(JobSignal::Reported(&after_jobs(104)), Jobs::ONE), Some(expected));
}

#[test]
fn nothing_is_measured_across_a_gap_or_a_fresh_start() {
    for between in [None, Some(after_jobs(500))] {
        let mut meter = Meter::default();
        meter.read(JobSignal::Reported(&after_jobs(100)), Jobs::ONE);
        meter.read(between.as_ref().map_or(JobSignal::ReportsMissing, JobSignal::Reported), Jobs::ONE);
        assert_eq!(meter.read(JobSignal::Reported(&after_jobs(104)), Jobs::ONE), None);
        assert_eq!(meter.read(JobSignal::Reported(&after_jobs(105)), Jobs::ONE).unwrap().completed, 1.0);
    }
}

#[test]
fn a_counter_of_endings_gives_the_starts_too() {
    let mut meter = Meter::default();
    meter.read(JobSignal::Counters(100), Jobs(2));
    let mut meter: Meter = serde_json::from_str(&serde_json::to_string(&meter).unwrap()).unwrap();
    let expected = Delta { started: 13.0, completed: 10.0, ..Delta::default() };
    assert_eq!(meter.read(JobSignal::Counters(110), Jobs(5)), Some(expected));
    assert_eq!(meter.read(JobSignal::Counters(3), Jobs(5)), None, "the broker was restarted");
    assert_eq!(meter.read(JobSignal::Reported(&after_jobs(100)), Jobs(5)), None, "agents were installed");
}
