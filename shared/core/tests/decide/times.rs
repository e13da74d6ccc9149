//! Durations and timestamps, as people write them.

use headcount_core::time::{parse_duration, parse_timestamp};

use crate::world::t0;

#[test]
fn durations_and_timestamps_are_read_as_people_write_them() {
    for (text, seconds) in
        [("90s", 90), ("2m", 120), ("1h 30m", 5400), ("1h30m", 5400), ("5 Minutes", 300), ("1.5h", 5400)]
    {
        assert_eq!(parse_duration(text).unwrap().as_secs(), seconds, "{text}");
    }
    assert!(["", "90", "-1m", "1 month"].iter().all(|text| parse_duration(text).is_err()));
    for text in [
        "2027-01-04 12:00:00 UTC",
        "2027-01-04T13:00:00+01:00",
        "2027-01-04 07:00:00 -0500",
        "2027/01/04 12:00:00",
        "Mon, 04 Jan 2027 12:00:00 GMT",
        "1799064000",
        "1799064000000",
    ] {
        assert_eq!(parse_timestamp(text), Some(t0()), "{text}");
    }
}
