use headcount_protocol::Tally;

use crate::estimate::meter::{Delta, Meter};

fn after_jobs(jobs: u64) -> Tally {
    Tally { started: jobs + 1, completed: jobs, busy_ms: jobs * 1500, waited_ms: jobs * 250, ..Tally::default() }
}

#[test]
fn two_readings_give_what_happened_between_them() {
    let mut meter = Meter::default();
    assert_eq!(meter.read(Some(&after_jobs(100))), None);
    let expected = Delta { started: 4.0, completed: 4.0, failed: 0.0, busy_s: 6.0, waited_s: 1.0 };
    assert_eq!(meter.read(Some(&after_jobs(104))), Some(expected));
}

#[test]
fn nothing_is_measured_across_a_gap_or_a_fresh_start() {
    for between in [None, Some(after_jobs(500))] {
        let mut meter = Meter::default();
        meter.read(Some(&after_jobs(100)));
        meter.read(between.as_ref());
        assert_eq!(meter.read(Some(&after_jobs(104))), None);
        assert_eq!(meter.read(Some(&after_jobs(105))).unwrap().completed, 1.0);
    }
}
