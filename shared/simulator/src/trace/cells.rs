//! Numbers, durations and times as spreadsheets write them.

use headcount_core::time::{parse_duration, parse_timestamp};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;

/// No time or duration takes more bytes to write.
const LONGEST_CELL: usize = 100;

/// The two habits in which a cell can be ambiguous.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Locale {
    pub decimal_comma: bool,
    pub day_first: bool,
}

impl Locale {
    /// The plainest first.
    pub const ALL: [Self; 4] = [
        Self { decimal_comma: false, day_first: false },
        Self { decimal_comma: false, day_first: true },
        Self { decimal_comma: true, day_first: false },
        Self { decimal_comma: true, day_first: true },
    ];

    pub fn number(self, cell: &str) -> Option<f64> {
        let (point, group) = if self.decimal_comma { (',', '.') } else { ('.', ',') };
        let plain = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite()).map(|number| number + 0.0);
        if let Some(number) = plain(cell).filter(|_| !self.decimal_comma) {
            return Some(number);
        }
        let (whole, fraction) = cell.split_once(point).unwrap_or((cell, ""));
        let groups: Vec<&str> = whole.split([group, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
        let (first, rest) = groups.split_first()?;
        let is_grouped =
            (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(|it| it.len() == 3);
        if !rest.is_empty() && !is_grouped {
            return None;
        }
        plain(&if fraction.is_empty() { groups.concat() } else { format!("{}.{fraction}", groups.concat()) })
    }

    /// Seconds, from a number of `unit_s`, from `1:02:03` or `2 days 01:02:03`, or from `1h 30m` or `PT90S`.
    pub fn span(self, cell: &str, unit_s: f64) -> Option<f64> {
        if cell.len() > LONGEST_CELL {
            return None;
        } else if let Some(number) = self.number(cell) {
            return Some(number * unit_s);
        }
        // As Postgres writes an interval in its verbose style, and as its Java driver does.
        let cell = cell.trim_start_matches("@ ").trim_start_matches("0 years 0 mons ");
        match cell.split(':').collect::<Vec<_>>()[..] {
            [hours, minutes, seconds] => {
                let seconds: f64 = seconds.replace(',', ".").parse().ok().filter(|it| (0.0..1e9).contains(it))?;
                Some(days_and_hours(hours)? + f64::from(minutes.parse::<u32>().ok()?) * 60.0 + seconds)
            }
            // In `1,500 ms` the comma is no decimal mark, though the duration parser would take it for one.
            [_] => {
                let unit = cell.find(char::is_alphabetic)?;
                let one = parse_duration(&format!("1{}", cell[unit..].replace('\u{3bc}', "u"))).ok();
                match cell[unit..].contains(|c: char| c.is_ascii_digit()) {
                    true => parse_duration(cell).ok().map(|span| span.as_secs_f64()),
                    false => Some(self.number(cell[..unit].trim())? * one?.as_secs_f64()),
                }
            }
            _ => None,
        }
    }

    /// A date and time of day. With no offset it is UTC.
    pub fn time(self, cell: &str) -> Option<Timestamp> {
        if cell.len() > LONGEST_CELL {
            return None;
        }
        // Kibana puts an @ between the date and the time.
        let cell = cell.replace(['\u{a0}', '\u{202f}'], " ").replace(" @ ", " ");
        // A number that does not fit this locale must not pass as Unix time.
        if cell.parse::<f64>().is_ok() {
            return None;
        }
        let year_first = cell.get(..4).is_some_and(|year| year.bytes().all(|byte| byte.is_ascii_digit()));
        if let Some(time) =
            (year_first || cell.starts_with(char::is_alphabetic)).then(|| parse_timestamp(&cell)).flatten()
        {
            return Some(time);
        }
        let (date, clock) = cell.split_at(cell[..cell.find(':')?].rfind(' ')?);
        let (date, clock) = (self.date(date.trim_end_matches([' ', ',']))?, clock.trim().trim_end_matches(" UTC"));
        let clock = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"]
            .iter()
            .find_map(|format| Time::strptime(format, clock.replace(',', ".")).ok())?;
        Offset::UTC.to_timestamp(date.to_datetime(clock)).ok()
    }

    fn date(self, text: &str) -> Option<Date> {
        let either = if self.day_first { ["%d/%m/", "%d-%m-"] } else { ["%m/%d/", "%m-%d-"] };
        let before_year = either.into_iter().chain(["%d.%m.", "%d %b ", "%d-%b-", "%d %B ", "%b %d, ", "%B %d, "]);
        let year_last = before_year.flat_map(|start| [format!("{start}%Y"), format!("{start}%y")]);
        let mut formats = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"].map(String::from).into_iter().chain(year_last);
        formats.find_map(|format| Date::strptime(format, text).ok().filter(|date| date.year() >= 1970))
    }
}

/// In seconds, what comes before a clock's first colon: `5`; pandas' and Postgres' `2 days 05`; Python's `2 days, 5`;
/// SQL's `+2 05`; or .NET's `2.05`.
fn days_and_hours(text: &str) -> Option<f64> {
    let (days, hours) = text.rsplit_once([' ', '.']).unwrap_or(("0", text));
    let days = days.trim_end_matches(',').trim_end_matches("days").trim_end_matches("day").trim_end();
    // A larger number is a date, as in 20270131.
    let days = days.parse::<u16>().ok().filter(|days| *days < 1000)?;
    Some(f64::from(days) * 86_400.0 + f64::from(hours.parse::<u32>().ok()?) * 3600.0)
}
