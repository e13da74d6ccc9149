//! Which period of a week is in force.
//!
//! A period matches whenever the local clock reads a time inside it. So the part of a period in an hour that daylight
//! saving skips does not happen, and the part in a repeated hour happens twice.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{ClockTime, Days, Zone};
use crate::model::time::{MINUTE, after};

const MINUTES_PER_DAY: u32 = 24 * 60;
pub const MINUTES_PER_WEEK: u32 = 7 * MINUTES_PER_DAY;

/// The hours of the week that a period covers.
#[derive(Debug, Clone, Copy)]
pub struct Hours {
    pub days: Days,
    pub start: ClockTime,
    pub end: ClockTime,
}

impl Hours {
    /// Its length in minutes. An end that is not after the start is on the next day.
    fn length(&self) -> u32 {
        let start = self.start.minutes % MINUTES_PER_DAY;
        let end = self.end.minutes;
        if end > start { end - start } else { end + MINUTES_PER_DAY - start }
    }

    fn covers(&self, minute: u32) -> bool {
        let from_start = minute + MINUTES_PER_WEEK - self.start.minutes;
        self.days.contains(from_start / MINUTES_PER_DAY) && from_start % MINUTES_PER_DAY < self.length()
    }

    fn edges(self) -> impl Iterator<Item = u32> {
        let starts = (0..7).filter(move |&day| self.days.contains(day));
        let starts = starts.map(move |day| day * MINUTES_PER_DAY + self.start.minutes);
        starts.flat_map(move |start| [start, start + self.length()]).map(|minute| minute % MINUTES_PER_WEEK)
    }
}

/// The first period that covers this minute of the week, counted from Monday 00:00.
pub fn period_at_minute<'a, P>(periods: &'a [P], minute: u32) -> Option<usize>
where
    &'a P: Into<Hours>,
{
    periods.iter().position(|period| period.into().covers(minute))
}

pub fn period_at<'a, P>(periods: &'a [P], zone: &Zone, now: Timestamp) -> Option<usize>
where
    &'a P: Into<Hours>,
{
    period_at_minute(periods, into_week(zone, now).as_secs() as u32 / 60)
}

fn into_week(zone: &Zone, now: Timestamp) -> Duration {
    let local = zone.0.to_datetime(now);
    let hours = local.weekday().to_monday_zero_offset() as u64 * 24 + local.hour() as u64;
    Duration::new(hours * 3600 + local.minute() as u64 * 60 + local.second() as u64, local.subsec_nanosecond() as u32)
}

fn edges<'a, P>(periods: &'a [P]) -> BTreeSet<u32>
where
    &'a P: Into<Hours>,
{
    periods.iter().flat_map(|period| period.into().edges()).chain([0]).collect()
}

/// The periods that are in force at some time, with `None` if there are hours that none covers.
pub(super) fn periods_in_force<'a, P>(periods: &'a [P]) -> BTreeSet<Option<usize>>
where
    &'a P: Into<Hours>,
{
    edges(periods).into_iter().map(|minute| period_at_minute(periods, minute)).collect()
}

/// The periods that earlier ones cover completely.
pub fn hidden_periods<'a, P>(periods: &'a [P]) -> Vec<usize>
where
    &'a P: Into<Hours>,
{
    let in_force = periods_in_force(periods);
    (0..periods.len()).filter(|&index| !in_force.contains(&Some(index))).collect()
}

/// The first instant after `now` at which the period in force is one that `wanted` accepts.
pub(super) fn next_time<'a, P>(
    periods: &'a [P],
    zone: &Zone,
    now: Timestamp,
    wanted: impl Fn(Option<usize>) -> bool,
) -> Option<Timestamp>
where
    &'a P: Into<Hours>,
{
    let edges = edges(periods);
    // Two weeks, as daylight saving may skip a weekly period once.
    let horizon = after(now, Duration::from_secs(15 * 86_400));
    let mut at = now;
    while at < horizon {
        let position = into_week(zone, at);
        let minute = position.as_secs() as u32 / 60;
        let next_edge = *edges.range(minute + 1..).next().unwrap_or(&MINUTES_PER_WEEK);
        let edge_at = after(at, next_edge * MINUTE - position);
        // A change of the zone's offset moves the local clock, so look again there.
        at = zone.0.following(at).next().map_or(edge_at, |shift| shift.timestamp().min(edge_at));
        if wanted(period_at(periods, zone, at)) {
            return Some(at);
        }
    }
    None
}
