//! Finds a trace's header, and in it the columns that matter and their units.

use std::str::FromStr;

use headcount_core::redact::{HIDDEN, quoted};

use super::rows::{is_break, reader};

/// Titles and notes may come before the header, within this many bytes and lines.
pub(super) const HEAD_BYTES: usize = 64 << 10;
const HEAD_LINES: usize = 1000;
const DELIMITERS: [u8; 4] = *b",;\t|";
const NAMES_LISTED: usize = 30;

// The first of each list that the file has is the column, so an extra `timestamp` does not displace `arrival_s`.
const ARRIVAL: [&str; 16] = [
    "arrival",
    "arrivaltime",
    "arrivedat",
    "timestamp",
    "sent",
    "enqueuedat",
    "createdat",
    "enqueued",
    "enqueuetime",
    "queuedat",
    "submittedat",
    "submittime",
    "sentat",
    "insertedat",
    "createdon",
    "created",
];
const DURATION: [&str; 3] = ["duration", "runtime", "jobtime"];
const START: [&str; 5] = ["start", "starttime", "startedat", "startedon", "started"];
const END: [&str; 10] = [
    "end",
    "endtime",
    "endedat",
    "ended",
    "finishedat",
    "finishedon",
    "finishtime",
    "finished",
    "completedat",
    "completedon",
];
/// Each unit's size in seconds, and its spellings.
const UNITS: [(f64, &[&str]); 7] = [
    (1.0, &["s", "sec", "secs", "second", "seconds"]),
    (1e-3, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
    (1e-6, &["us", "usec", "micros", "microsecond", "microseconds"]),
    (1e-9, &["ns", "nsec", "nanos", "nanosecond", "nanoseconds"]),
    (60.0, &["min", "mins", "minute", "minutes"]),
    (3600.0, &["h", "hr", "hrs", "hour", "hours"]),
    (86_400.0, &["days"]),
];
const MILLISECOND: Unit = Unit(1e-3);

/// What a bare number counts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Unit(f64);

impl Unit {
    fn spelt(word: &str) -> Option<Self> {
        UNITS.iter().find(|(_, spellings)| spellings.contains(&word)).map(|&(seconds, _)| Self(seconds))
    }
}

impl FromStr for Unit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::spelt(&words(text).concat()).ok_or("use ns, us, ms, s, min, h or days")
    }
}

/// How to read a trace whose header does not say it all. A column that is not named is looked for by its usual names.
///
/// These are the flags of `headcount simulate` that the reader's errors name.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "The trace's columns (by default, found by their usual names)")]
pub struct Layout {
    /// When each job joined the queue
    #[arg(long = "arrival-column", value_name = "NAME", requires = "trace")]
    pub arrival: Option<String>,
    /// How long it ran
    #[arg(long = "duration-column", value_name = "NAME", requires = "trace", conflicts_with = "end")]
    pub duration: Option<String>,
    /// What a duration's bare number counts: ns, us, ms, s, min, h or days [default: as the column's name says, or s]
    #[arg(long, value_name = "UNIT", requires = "trace", conflicts_with = "end")]
    pub duration_unit: Option<Unit>,
    /// When it began to run; with an end, in place of a duration
    #[arg(id = "start_column", long = "start-column", value_name = "NAME", requires = "trace")]
    pub start: Option<String>,
    /// When it ended
    #[arg(long = "end-column", value_name = "NAME", requires = "trace")]
    pub end: Option<String>,
    /// Which of the pool's queues it went to
    #[arg(long = "queue-column", value_name = "NAME", requires = "trace")]
    pub queue: Option<String>,
    /// Leave out jobs that have no duration or no end, instead of refusing the trace
    #[arg(long, requires = "trace")]
    pub skip_unfinished: bool,
}

#[derive(Clone)]
pub(super) struct Column {
    pub index: usize,
    /// As the file has it.
    pub name: String,
    pub unit: Option<Unit>,
}

impl Column {
    pub fn shown(&self) -> String {
        shown(&self.name)
    }

    pub fn unit_s(&self) -> f64 {
        self.unit.map_or(1.0, |Unit(seconds)| seconds)
    }
}

pub(super) struct Header {
    pub delimiter: u8,
    /// Where the rows begin.
    pub end: usize,
    pub width: usize,
    pub arrival: Column,
    /// If there is one, `length` is the job's end.
    pub start: Option<Column>,
    /// The job's duration, or its end.
    pub length: Column,
    /// Its bare numbers could be in any unit.
    pub lacks_unit: bool,
    pub queue: Option<usize>,
    /// No column gives the arrivals, so the starts stand in for them.
    pub arrives_at_start: bool,
}

impl Header {
    /// `head` is the text's first [`HEAD_BYTES`].
    pub fn find(head: &[u8], layout: &Layout) -> Result<Self, String> {
        let (mut end, mut lines) = (0, 0);
        let mut likeliest: Option<Names> = None;
        for line in head.split_inclusive(is_break) {
            end += line.len();
            let is_cut = end == HEAD_BYTES && !line.last().is_some_and(is_break);
            if is_cut && line.len() > HEAD_BYTES / 2 {
                let limit = HEAD_BYTES >> 10;
                return Err(format!("no row names the columns within its first {limit} KiB; keep only those needed"));
            } else if is_cut || lines == HEAD_LINES {
                break;
            }
            if line.trim_ascii().is_empty() {
                continue;
            }
            for names in DELIMITERS.into_iter().filter_map(|delimiter| Names::read(line, delimiter)) {
                if let Some(header) = names.header(layout, end) {
                    return header;
                }
                if likeliest.as_ref().is_none_or(|best| names.likeness(layout) > best.likeness(layout)) {
                    likeliest = Some(names);
                }
            }
            lines += 1;
        }
        Err(likeliest
            .map_or_else(|| "it is empty; add a header and a row for each job".to_owned(), |it| it.lacks(layout)))
    }
}

/// The cells of a line that may be the header.
struct Names {
    delimiter: u8,
    written: Vec<String>,
    /// In lower case, with no spaces or punctuation.
    bare: Vec<String>,
}

impl Names {
    fn read(line: &[u8], delimiter: u8) -> Option<Self> {
        let record = reader(line, delimiter).into_byte_records().next()?.ok()?;
        let written: Vec<String> = record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
        let bare = written.iter().map(|name| words(name).concat()).collect();
        Some(Self { delimiter, written, bare })
    }

    /// `None` if the line lacks a column that is needed.
    fn header(&self, layout: &Layout, end: usize) -> Option<Result<Header, String>> {
        if self.absent(layout).is_some() {
            return None;
        }
        let start = self.column(&layout.start, &START);
        let named_arrival = self.column(&layout.arrival, &ARRIVAL);
        let arrives_at_start = named_arrival.is_none();
        let arrival = named_arrival.or_else(|| start.clone())?;
        let (start, mut length) = match self.duration(layout) {
            Some(duration) => (None, duration),
            None => (Some(start?), self.column(&layout.end, &END)?),
        };
        let is_repeated = |column: &&Column| self.bare.iter().filter(|it| **it == self.bare[column.index]).count() > 1;
        if let Some(column) = [&arrival, &length].into_iter().chain(&start).find(is_repeated) {
            return Some(Err(format!("two columns are called {}; remove one", column.shown())));
        }
        // CloudWatch Logs Insights, which has `@timestamp`, gives its @ fields in milliseconds; Datadog in nanoseconds.
        let is_log_field = start.is_none() && length.name.starts_with('@');
        if start.is_none() {
            let is_insights = is_log_field && self.written.iter().any(|name| name == "@timestamp");
            length.unit = layout.duration_unit.or(length.unit).or(is_insights.then_some(MILLISECOND));
        }
        Some(Ok(Header {
            delimiter: self.delimiter,
            end,
            width: self.written.len(),
            lacks_unit: is_log_field && length.unit.is_none(),
            queue: self.column(&layout.queue, &["queue"]).map(|column| column.index),
            arrival,
            start,
            length,
            arrives_at_start,
        }))
    }

    /// `None` too where the user has asked for the start and the end.
    fn duration(&self, layout: &Layout) -> Option<Column> {
        self.column(&layout.duration, &DURATION).filter(|_| layout.end.is_none())
    }

    fn column(&self, given: &Option<String>, usual: &[&str]) -> Option<Column> {
        let (index, unit) = match given {
            Some(name) => {
                let index = self.position(name)?;
                (index, words(&self.written[index]).last().and_then(|word| Unit::spelt(word)))
            }
            None => usual.iter().find_map(|name| self.with_unit(name))?,
        };
        Some(Column { index, name: self.written[index].clone(), unit })
    }

    fn position(&self, given: &str) -> Option<usize> {
        let bare = words(given).concat();
        let exact = self.written.iter().position(|name| name == given.trim());
        exact.or_else(|| self.bare.iter().position(|name| *name == bare))
    }

    /// The column that has this name and then nothing but a unit. Seconds come first, and then no unit.
    fn with_unit(&self, name: &str) -> Option<(usize, Option<Unit>)> {
        let matches = self.bare.iter().enumerate().filter_map(|(index, bare)| match bare.strip_prefix(name)? {
            "" | "utc" => Some((index, None)),
            rest => Some((index, Some(Unit::spelt(rest.strip_prefix("in").unwrap_or(rest))?))),
        });
        matches.min_by_key(|(_, unit)| (*unit != Some(Unit(1.0)), unit.is_some()))
    }

    /// The first column that the user named and that is not here.
    fn absent<'a>(&self, layout: &'a Layout) -> Option<&'a String> {
        let Layout { arrival, duration, start, end, queue, .. } = layout;
        [arrival, duration, start, end, queue].into_iter().flatten().find(|name| self.position(name).is_none())
    }

    /// Ranks lines, none of which will do, by how much they look like a header.
    fn likeness(&self, layout: &Layout) -> (usize, usize) {
        let found = [self.column(&layout.arrival, &ARRIVAL), self.duration(layout), self.column(&layout.end, &END)];
        let is_word = |name: &&String| name.starts_with(char::is_alphabetic);
        (found.iter().flatten().count(), self.bare.iter().filter(is_word).count())
    }

    /// Why this line will not do, and what it has instead.
    fn lacks(&self, layout: &Layout) -> String {
        let has_start = self.column(&layout.start, &START).is_some();
        let has_end = self.column(&layout.end, &END).is_some();
        let has_arrival = has_start || self.column(&layout.arrival, &ARRIVAL).is_some();
        let has_length = self.duration(layout).is_some() || (has_start && has_end);
        let (what, fix) = match self.absent(layout) {
            Some(name) => (format!("a column {}", shown(name)), "give one of those"),
            None if has_length => ("an arrival".to_owned(), "name it with --arrival-column"),
            None if has_arrival && has_end => (
                "a duration, or a start to go with the end".to_owned(),
                "name one with --duration-column or --start-column",
            ),
            None if has_arrival => {
                ("a duration".to_owned(), "name it with --duration-column, or give --start-column and --end-column")
            }
            None => (
                "an arrival and a duration".to_owned(),
                "name them with --arrival-column and --duration-column, or give --start-column and --end-column",
            ),
        };
        let names: Vec<String> = self.written.iter().take(NAMES_LISTED).map(|name| shown(name)).collect();
        let more = if self.written.len() > NAMES_LISTED { ", ..." } else { "" };
        format!("no row names {what}; the columns found are {}{more}; {fix}", names.join(", "))
    }
}

/// For a message. A line that is taken for the header could hold anything, but a leading `@` is only a log's mark.
fn shown(name: &str) -> String {
    if quoted(name.trim_start_matches('@')) == HIDDEN { HIDDEN.to_owned() } else { format!("{name:?}") }
}

/// The words of a name in lower case, from `Duration (µs)`, `duration_us` or `durationUs`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.chars() {
        if character.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(match character {
            // The micro sign, and the Greek letter in either case.
            '\u{b5}' | '\u{3bc}' | '\u{39c}' => 'u',
            // What could not be decoded may have been a unit, so it must not vanish.
            _ if character.is_alphanumeric() || character == char::REPLACEMENT_CHARACTER => character,
            _ => ' ',
        });
        previous = character;
    }
    spaced.to_lowercase().split_whitespace().map(str::to_owned).collect()
}
