//! Reads a trace from CSV.

use std::io::Read;
use std::ops::Range;

use encoding_rs_io::DecodeReaderBytes;
use headcount_core::config::MAX_QUEUES_PER_POOL;
use headcount_core::time::parse_timestamp;
use jiff::Timestamp;

use super::cells::Locale;
use super::{Job, MAX_DAYS, MAX_JOBS, MAX_SECONDS, MAX_TRACE_BYTES, Trace, TraceError, too_many_jobs};

/// Titles and notes may come before the header, within this many bytes.
const HEAD_BYTES: u64 = 64 << 10;
const ARRIVAL: [&str; 7] = ["arrival", "arrivaltime", "arrivedat", "timestamp", "sent", "enqueuedat", "createdat"];
const DURATION: [&str; 3] = ["duration", "runtime", "jobtime"];
/// What may follow a column's name, with its size in seconds.
const UNITS: [(&str, f64); 8] = [
    ("s", 1.0),
    ("", 1.0),
    ("sec", 1.0),
    ("seconds", 1.0),
    ("utc", 1.0),
    ("ms", 1e-3),
    ("min", 60.0),
    ("minutes", 60.0),
];
/// An arrival of this many seconds (31 years) or more is Unix time.
const UNIX_TIME: f64 = 1e9;
/// This century, as a spreadsheet writes dates in a column that has lost its format.
const SERIAL_DATES: Range<f64> = 36_526.0..73_051.0;

impl Trace {
    /// Reads CSV with the columns `arrival_s` and `duration_s`, and optionally `queue`.
    pub fn read(from: impl Read) -> Result<Self, TraceError> {
        let unreadable = |error: std::io::Error| format!("it cannot be read ({error})");
        let (mut from, mut text) = (DecodeReaderBytes::new(from), Vec::new());
        from.by_ref().take(HEAD_BYTES).read_to_end(&mut text).map_err(unreadable)?;
        let (start, header) = (super::recording::start(&text)?, Header::find(&text)?);
        from.take(MAX_TRACE_BYTES + 1 - text.len() as u64).read_to_end(&mut text).map_err(unreadable)?;
        if text.len() as u64 > MAX_TRACE_BYTES {
            return Err(format!("it is larger than {} GiB; replay a shorter part", MAX_TRACE_BYTES >> 30).into());
        }
        let trace = Table { text: &text, header }.read()?;
        Ok(start.into_iter().fold(trace, Self::starting_at))
    }
}

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    unit_s: f64,
    names_unit: bool,
}

struct Header {
    delimiter: u8,
    /// Where the rows begin.
    end: usize,
    width: usize,
    arrival: Column,
    duration: Column,
    queue: Option<usize>,
}

fn reader(text: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

impl Header {
    fn find(text: &[u8]) -> Result<Self, TraceError> {
        let mut end = 0;
        for line in text.split_inclusive(|byte| b"\r\n".contains(byte)) {
            end += line.len();
            if let Some(header) = b",;\t|".iter().find_map(|&delimiter| Self::parse(line, delimiter, end)) {
                return header;
            }
        }
        Err("no row names both an arrival and a duration column; save it as CSV that begins arrival_s,duration_s"
            .to_owned()
            .into())
    }

    fn parse(line: &[u8], delimiter: u8, end: usize) -> Option<Result<Self, TraceError>> {
        let record = reader(line, delimiter).into_byte_records().next()?.ok()?;
        let letters = |cell: &[u8]| cell.iter().filter(|c| c.is_ascii_alphanumeric()).map(|&c| char::from(c)).collect();
        let names: Vec<String> = record.iter().map(letters).map(|name: String| name.to_ascii_lowercase()).collect();
        // The first of `known` that the file has is the column, so an extra `timestamp` does not displace `arrival_s`.
        let columns = |known: &[&str]| {
            known.iter().flat_map(|name| UNITS.map(|unit| (name, unit))).find_map(|(name, (unit, unit_s))| {
                let spelling = format!("{name}{unit}");
                let index = names.iter().position(|name| *name == spelling)?;
                let column = Column { index, unit_s, names_unit: !["", "utc"].contains(&unit) };
                Some((column, names[index + 1..].contains(&spelling)))
            })
        };
        let ((arrival, twice), (duration, also_twice)) = (columns(&ARRIVAL)?, columns(&DURATION)?);
        if twice || also_twice {
            return Some(Err("two columns give the arrival or the duration; remove one".to_owned().into()));
        }
        let queue = names.iter().position(|name| name == "queue");
        Some(Ok(Self { delimiter, end, width: names.len(), arrival, duration, queue }))
    }
}

struct Table<'a> {
    text: &'a [u8],
    header: Header,
}

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    After(f64),
    At(Timestamp),
}

/// The cells of one row.
struct Row<'a> {
    arrival: &'a str,
    duration: &'a str,
    queue: Option<&'a str>,
}

impl Table<'_> {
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
        let is_iso = row.arrival.as_bytes().get(4) == Some(&b'-');
        self.header.delimiter != b';'
            && row.duration.parse::<f64>().is_ok()
            && (is_iso || row.arrival.parse::<f64>().is_ok())
    }

    fn agree(&self, one: Locale, other: Locale) -> Result<(), TraceError> {
        self.each_row(|row| {
            let cell = match () {
                () if self.arrival(row, one) != self.arrival(row, other) => row.arrival,
                () if self.duration(row, one) != self.duration(row, other) => row.duration,
                () => return Ok(()),
            };
            Err(match one.decimal_comma == other.decimal_comma {
                true => format!("in {cell:?} the day or the month could come first; write dates as 2027-01-31"),
                false => format!("in {cell:?} the mark could be decimal or for thousands; save the file with commas between cells, decimal points and no thousands separator"),
            })
        })
    }

    fn read_as(&self, locale: Locale, see: &mut dyn FnMut(&Row)) -> Result<Trace, TraceError> {
        let (mut jobs, mut queues, mut queue_names) = (Vec::new(), Vec::new(), Vec::<String>::new());
        // Times are held as seconds from the first row's until the earliest is known.
        let (mut first, mut earliest, mut latest) = (None, 0.0_f64, 0.0_f64);
        self.each_row(|row| {
            see(row);
            let arrival = self.arrival(row, locale)?;
            let arrival_s = match (*first.get_or_insert(arrival), arrival) {
                (Arrival::After(_), Arrival::After(seconds)) => seconds,
                (Arrival::At(first), Arrival::At(time)) => time.duration_since(first).as_secs_f64(),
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
        let could_be_dates = first.is_some_and(|first| matches!(first, Arrival::After(_)))
            && jobs.iter().all(|job| SERIAL_DATES.contains(&job.arrival_s));
        if could_be_dates && !self.header.arrival.names_unit {
            let fix = "format the column as dates and times, or name it arrival_s";
            return Err(format!("the arrivals could be seconds or a spreadsheet's day numbers; {fix}").into());
        }
        jobs.iter_mut().for_each(|job| job.arrival_s -= earliest);
        let trace = Trace { queues, queue_names, ..Trace::new(jobs)? };
        Ok(match first {
            Some(Arrival::At(first)) => trace.starting_at(first + jiff::SignedDuration::from_secs_f64(earliest)),
            _ => trace,
        })
    }

    fn arrival(&self, row: &Row, locale: Locale) -> Result<Arrival, String> {
        let arrival = match locale.span(row.arrival, self.header.arrival.unit_s) {
            Some(seconds) if seconds >= UNIX_TIME => unix_time(seconds).map(Arrival::At),
            Some(seconds) => (seconds >= 0.0).then_some(Arrival::After(seconds)),
            None => locale.time(row.arrival).map(Arrival::At),
        };
        arrival.ok_or_else(|| {
            format!(
                "the arrival {} is neither seconds from 0 up nor a time like 2027-01-31 14:05:00",
                quoted(row.arrival)
            )
        })
    }

    fn duration(&self, row: &Row, locale: Locale) -> Result<f64, String> {
        locale.span(row.duration, self.header.duration.unit_s).filter(|s| (0.0..=MAX_SECONDS).contains(s)).ok_or_else(
            || {
                format!(
                    "the duration {} is not from 0 to {MAX_DAYS} days; give seconds, as in 12.5",
                    quoted(row.duration)
                )
            },
        )
    }

    /// Skips empty rows and comments. Adds the line number to any error.
    fn each_row(&self, mut take: impl FnMut(&Row) -> Result<(), String>) -> Result<(), TraceError> {
        let Header { delimiter, end, width, arrival, duration, queue } = self.header;
        let (mut rows, mut record) = (reader(&self.text[end..], delimiter), csv::ByteRecord::new());
        while rows.read_byte_record(&mut record).map_err(|error| error.to_string())? {
            let is_blank = |cell: &[u8]| cell.trim_ascii().is_empty();
            if record.iter().all(is_blank) || (record[0].starts_with(b"#") && record.iter().skip(1).all(is_blank)) {
                continue;
            }
            let text = |index| String::from_utf8_lossy(record.get(index).unwrap_or_default());
            let (arrival, duration, queue) = (text(arrival.index), text(duration.index), queue.map(text));
            let row = Row { arrival: tidy(&arrival), duration: tidy(&duration), queue: queue.as_deref().map(tidy) };
            let taken = match record.iter().skip(width).all(is_blank) {
                true => take(&row),
                false => Err(format!("it has more cells than the header's {width}; quote any that hold the separator")),
            };
            if let Err(problem) = taken {
                let start = end + record.position().map_or(0, |position| position.byte() as usize);
                return Err(TraceError { line: Some(line_at(self.text, start)), problem });
            }
        }
        Ok(())
    }
}

fn tidy(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || c == '"')
}

/// To the microsecond, which is all that a float this large holds.
fn unix_time(number: f64) -> Option<Timestamp> {
    parse_timestamp(&number.to_string())?.round(jiff::Unit::Microsecond).ok()
}

/// The line of the first text at or after `offset`, whichever way lines end.
fn line_at(text: &[u8], offset: usize) -> u64 {
    let start = offset + text[offset..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
    let count = |end| text[..start].iter().filter(|&&byte| byte == end).count() as u64;
    1 + if count(b'\n') > 0 { count(b'\n') } else { count(b'\r') }
}

/// The start of a cell, for a message.
fn quoted(cell: &str) -> String {
    format!("{:?}", cell.chars().take(40).collect::<String>())
}
