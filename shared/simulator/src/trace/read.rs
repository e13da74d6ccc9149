//! Reads a trace from CSV.

use std::io::Read;
use std::ops::Range;

use headcount_core::redact::quoted;
use headcount_core::spec::MAX_QUEUES_PER_POOL;
use headcount_core::time::parse_timestamp;
use jiff::Timestamp;

use super::cells::Locale;
use super::header::{Column, Layout};
use super::rows::{Row, Rows};
use super::{Job, MAX_DAYS, MAX_JOBS, MAX_SECONDS, Trace, TraceError, too_many_jobs};

/// A time of this many seconds (31 years) or more is Unix time.
const UNIX_TIME: f64 = 1e9;
/// This century, as a spreadsheet writes dates in a column that has lost its format.
const SERIAL_DATES: Range<f64> = 36_526.0..73_051.0;
/// How databases, pandas and spreadsheets write that there is no value.
const NO_VALUE: [&str; 10] = ["", "-", "null", "\\n", "none", "nan", "nat", "na", "n/a", "#n/a"];

impl Trace {
    /// Reads CSV with the columns `arrival_s` and `duration_s`, and optionally `queue`; or their other usual names.
    pub fn read(from: impl Read) -> Result<Self, TraceError> {
        Self::read_with(from, &Layout::default())
    }

    /// As [`Trace::read`], for a file with its own names or units.
    pub fn read_with(from: impl Read, layout: &Layout) -> Result<Self, TraceError> {
        let rows = Rows::load(from, layout)?;
        Ok(rows.start.into_iter().fold(rows.read()?, Self::starting_at))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Moment {
    After(f64),
    At(Timestamp),
}

impl Rows {
    /// One locale must fit every row. If two do, and they read a cell differently, the file is ambiguous.
    fn read(&self) -> Result<Trace, TraceError> {
        let mut plain = true;
        let first = self.read_as(Locale::ALL[0], &mut |row| plain &= self.is_plain(row));
        if plain && first.is_ok() {
            return first;
        }
        // Where none fits, the one that got furthest names the fault.
        let reach = |error: &TraceError| error.line.unwrap_or(u64::MAX);
        let mut best = (Locale::ALL[0], first);
        for locale in Locale::ALL.into_iter().skip(1) {
            match (&best.1, self.read_as(locale, &mut |_| {})) {
                (Ok(trace), Ok(other)) if *trace != other => self.agree(best.0, locale)?,
                (Err(error), Err(other)) if reach(&other) > reach(error) => best = (locale, Err(other)),
                (Err(_), Ok(other)) => best = (locale, Ok(other)),
                _ => {}
            }
        }
        best.1
    }

    /// Whether the row is as programs write it, so that no other locale need be tried.
    fn is_plain(&self, row: &Row) -> bool {
        let is_plain_time = |cell: &str| cell.as_bytes().get(4) == Some(&b'-') || cell.parse::<f64>().is_ok();
        let is_plain_length = match row.start {
            Some(start) => is_plain_time(start) && is_plain_time(row.length),
            None => {
                !row.length.contains([',', '\'', '’'])
                    && (!row.length.contains(char::is_whitespace) || row.length.contains(char::is_alphabetic))
            }
        };
        self.header.delimiter != b';' && is_plain_time(row.arrival) && is_plain_length
    }

    fn agree(&self, one: Locale, other: Locale) -> Result<(), TraceError> {
        let arrival = &self.header.arrival;
        self.each(|row| {
            let cell = if moment("arrival", row.arrival, arrival, one) != moment("arrival", row.arrival, arrival, other) {
                row.arrival
            } else if self.duration(row, one) != self.duration(row, other) {
                row.length
            } else {
                return Ok(());
            };
            Err(match one.decimal_comma == other.decimal_comma {
                true => format!("in {cell:?} the day or the month could come first; write dates as 2027-01-31"),
                false => format!("in {cell:?} the mark could be decimal or for thousands; save the file with commas between cells, decimal points and no thousands separator"),
            })
        })
    }

    fn read_as(&self, locale: Locale, see: &mut dyn FnMut(&Row)) -> Result<Trace, TraceError> {
        let header = &self.header;
        let (mut jobs, mut queues, mut queue_names) = (Vec::new(), Vec::new(), Vec::<String>::new());
        // Times are held as seconds from the first row's until the earliest is known.
        let (mut first, mut earliest, mut latest) = (None, 0.0_f64, 0.0_f64);
        let mut unfinished = 0;
        self.each(|row| {
            if self.skip_unfinished && has_no_value(row.length) {
                unfinished += 1;
                return Ok(());
            }
            see(row);
            // A job that never began has no arrival either, where its start stands in for that.
            if header.arrives_at_start && has_no_value(row.length) {
                return Err(self.unfinished(row));
            }
            let arrival = moment("arrival", row.arrival, &header.arrival, locale)?;
            let arrival_s = match (*first.get_or_insert(arrival), arrival) {
                (Moment::After(_), Moment::After(seconds)) => seconds,
                (Moment::At(first), Moment::At(time)) => time.duration_since(first).as_secs_f64(),
                _ => return Err(format!("the arrival {:?} mixes seconds and clock times; use one kind", row.arrival)),
            };
            (earliest, latest) = (earliest.min(arrival_s), latest.max(arrival_s));
            if latest - earliest > MAX_SECONDS {
                return Err(format!(
                    "the arrival {:?} makes the trace longer than {MAX_DAYS} days; cut it",
                    row.arrival
                ));
            } else if jobs.len() == MAX_JOBS {
                return Err(too_many_jobs());
            }
            jobs.push(Job { arrival_s, duration_s: self.duration(row, locale)? });
            if let Some(name) = row.queue {
                let index = queue_names.iter().position(|known| known == name).unwrap_or(queue_names.len());
                if index == MAX_QUEUES_PER_POOL {
                    return Err(format!("it names more than {MAX_QUEUES_PER_POOL} queues; keep those of one pool"));
                }
                queue_names.extend((index == queue_names.len()).then(|| name.to_owned()));
                queues.push(index as u16);
            }
            Ok(())
        })?;
        let could_be_dates = first.is_some_and(|first| matches!(first, Moment::After(_)))
            && jobs.iter().all(|job| SERIAL_DATES.contains(&job.arrival_s));
        if could_be_dates && header.arrival.unit.is_none() {
            let fix = "format the column as dates and times, or name it arrival_s";
            return Err(format!("the arrivals could be seconds or a spreadsheet's day numbers; {fix}").into());
        }
        jobs.iter_mut().for_each(|job| job.arrival_s -= earliest);
        let trace = Trace { queues, queue_names, notes: self.notes(unfinished), ..Trace::new(jobs)? };
        Ok(match first {
            Some(Moment::At(first)) => trace.starting_at(first + jiff::SignedDuration::from_secs_f64(earliest)),
            _ => trace,
        })
    }

    fn notes(&self, unfinished: usize) -> Vec<String> {
        let header = &self.header;
        let mut notes = Vec::new();
        if header.arrives_at_start {
            let start = header.arrival.shown();
            notes.push(format!("jobs arrive at their {start}, as no arrival was found; --arrival-column names one"));
        }
        if unfinished > 0 {
            notes.push(format!("unfinished jobs left out: {unfinished}"));
        }
        notes
    }

    fn duration(&self, row: &Row, locale: Locale) -> Result<f64, String> {
        let header = &self.header;
        let (cell, column) = (|| quoted(row.length), || header.length.shown());
        if has_no_value(row.length) {
            return Err(self.unfinished(row));
        }
        let seconds = match row.start.zip(header.start.as_ref()) {
            Some((start, start_column)) => {
                match (
                    moment("start", start, start_column, locale)?,
                    moment("end", row.length, &header.length, locale)?,
                ) {
                    // The difference of two floats is rounded, so that it is what was written.
                    (Moment::After(start), Moment::After(end)) => ((end - start) * 1e6).round() / 1e6,
                    (Moment::At(start), Moment::At(end)) => end.duration_since(start).as_secs_f64(),
                    _ => return Err("the start and the end mix seconds and clock times; use one kind".to_owned()),
                }
            }
            None if header.lacks_unit && locale.number(row.length).is_some() => {
                return Err(format!(
                    "column {} names no unit, and logs differ in it; give --duration-unit ms, or another",
                    column()
                ));
            }
            None => locale.span(row.length, header.length.unit_s()).ok_or_else(|| {
                format!(
                    "the duration {} in column {} cannot be read; write it as in 12.5, 0:01:30 or 1m 30s",
                    cell(),
                    column()
                )
            })?,
        };
        match seconds {
            0.0..=MAX_SECONDS => Ok(seconds),
            ..0.0 if row.start.is_some() => Err(format!("the end {} is before the start; correct the row", cell())),
            ..0.0 => Err(format!("the duration {} is negative; correct the row", cell())),
            _ if row.start.is_some() => {
                Err(format!("the end {} is over {MAX_DAYS} days after the start; correct the row", cell()))
            }
            _ => Err(format!(
                "the duration {} is over {MAX_DAYS} days; if its unit is wrong, give --duration-unit",
                cell()
            )),
        }
    }

    fn unfinished(&self, row: &Row) -> String {
        format!(
            "the {} {:?} in column {} has no value, as for an unfinished job; give --skip-unfinished to leave such jobs out",
            if row.start.is_some() { "end" } else { "duration" },
            row.length,
            self.header.length.shown()
        )
    }
}

fn has_no_value(cell: &str) -> bool {
    NO_VALUE.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// `what` is what the column stands for.
fn moment(what: &str, cell: &str, column: &Column, locale: Locale) -> Result<Moment, String> {
    let moment = match locale.span(cell, column.unit_s()) {
        Some(seconds) if seconds >= UNIX_TIME => unix_time(seconds).map(Moment::At),
        Some(seconds) => (seconds >= 0.0).then_some(Moment::After(seconds)),
        None => locale.time(cell).map(Moment::At),
    };
    moment.ok_or_else(|| {
        let (cell, column) = (quoted(cell), column.shown());
        format!("the {what} {cell} in column {column} is neither seconds from 0 up nor a time like 2027-01-31 14:05:00")
    })
}

/// To the microsecond, which is all that a float this large holds.
fn unix_time(number: f64) -> Option<Timestamp> {
    parse_timestamp(&number.to_string())?.round(jiff::Unit::Microsecond).ok()
}
