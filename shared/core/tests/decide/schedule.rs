//! Which period is in force, at the edges and across daylight saving changes.

use headcount_config::simulated::Config;
use headcount_core::Timestamp;
use headcount_core::spec::Profile;

use crate::world::*;

fn profile(zone: &str, periods: &str) -> std::sync::Arc<Profile> {
    let text = format!("[profiles.p]\ntime_zone = '{zone}'\nperiods = [{periods}]");
    Config::parse(&text).unwrap_or_else(|error| panic!("{error}")).profiles.remove("p").unwrap()
}

fn at(text: &str) -> Timestamp {
    format!("2027-{text}Z").parse().unwrap()
}

#[track_caller]
fn assert_open(profile: &Profile, cases: &[(&str, bool)]) {
    for &(time, open) in cases {
        assert_eq!(profile.at(at(time)).open, open, "at {time}");
    }
}

#[test]
fn a_period_holds_from_its_start_to_just_before_its_end() {
    let day = profile("Europe/Berlin", "{ start = '15:00', end = '15:30' }");
    assert_open(
        &day,
        &[("01-04T13:59:59", false), ("01-04T14:00", true), ("01-04T14:29:59", true), ("01-04T14:30", false)],
    );
}

#[test]
fn an_end_that_is_not_after_the_start_runs_into_the_next_day() {
    let night = profile("UTC", "{ days = ['sun'], start = '22:00', end = '06:00' }");
    assert_open(
        &night,
        &[("01-03T05:00", false), ("01-03T22:00", true), ("01-04T05:59", true), ("01-04T22:00", false)],
    );
    let whole = profile("UTC", "{ days = 'mon', start = '9:00', end = '9:00' }");
    assert_open(&whole, &[("01-04T08:59", false), ("01-05T08:59", true), ("01-05T09:00", false)]);
    let monday = profile("UTC", "{ days = 'mon', start = '0:00', end = '24:00' }");
    assert_open(&monday, &[("01-04T00:00", true), ("01-04T23:59:59", true), ("01-05T00:00", false)]);
}

#[test]
fn the_first_period_that_matches_wins() {
    let both = "{ start = '9:00', end = '10:00', max_node_threads = 1 }, { start = '8:00', end = '12:00' }";
    let caps = ["01-04T08:30", "01-04T09:30"].map(|time| profile("UTC", both).at(at(time)).max_node_threads);
    assert_eq!(caps, [None, Some(1)]);
}

#[test]
fn a_skipped_hour_does_not_happen_and_a_repeated_one_happens_twice() {
    // London's clocks go from 01:00 to 02:00 on 28 March 2027, and from 02:00 to 01:00 on 31 October.
    let inside = profile("Europe/London", "{ days = 'sun', start = '1:15', end = '1:45' }");
    assert_eq!(inside.next_change(at("03-27T12:00")), Some(at("04-04T00:15")));
    assert_open(&inside, &[("10-31T00:30", true), ("10-31T01:00", false), ("10-31T01:30", true)]);
    assert_eq!(inside.next_change(at("10-31T00:50")), Some(at("10-31T01:15")));

    let across = profile("Europe/London", "{ start = '1:30', end = '3:00' }");
    assert_eq!(across.next_change(at("03-28T00:00")), Some(at("03-28T01:00")));
    assert_eq!(across.next_change(at("03-28T01:00")), Some(at("03-28T02:00")));
}

#[test]
fn days_times_and_zones_are_read_as_people_write_them() {
    let open_days = |days: &str| {
        let noon = profile("europe/london", &format!("{{ days = {days}, start = '9am', end = 17:00:00 }}"));
        (4..11).map(|day| if noon.at(at(&format!("01-{day:02}T12:00"))).open { 'x' } else { '.' }).collect::<String>()
    };
    for (days, week) in [
        ("['Mon', 'tuesday', 'THURS']", "xx.x..."),
        ("'mon-fri'", "xxxxx.."),
        ("['Fri - Mon']", "x...xxx"),
        ("'tues, weds'", ".xx...."),
        ("'weekends'", ".....xx"),
    ] {
        assert_eq!(open_days(days), week, "{days}");
    }
}

#[test]
fn a_scheduled_floor_is_ready_when_its_period_opens() {
    let schedule = "schedule = { periods = [{ start = '13:00', end = '14:00', min = 6 }, { start = '14:00', end = '15:00', max = 2 }] }";
    let mut world = World::new(&format!("{schedule}\nworkers = 'interruptible'\nrelease = 'when-idle'"), 1);
    world.run(3600 - 110, 10);
    assert_eq!(world.desired(), 1);
    assert_says(&world.run(20, 10), "the scheduled min raises 0 to 6 workers");
    world.run(3600, 10);
    assert_eq!(world.desired(), 6);
    assert_says(&world.after(100).jobs(900, 0).run(600, 10), "the scheduled max caps 90 at 2 workers");
    assert_eq!(world.desired(), 2);
}
