//! A trace's text: read within limits, and cut into rows.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytes;
use jiff::Timestamp;

use super::cells::Locale;
use super::header::{HEAD_BYTES, Header, Layout};
use super::{MAX_ROW_BYTES, MAX_TRACE_BYTES, TraceError};

pub(super) struct Rows {
    text: Vec<u8>,
    pub header: Header,
    /// The clock time of a recording's second 0.
    pub start: Option<Timestamp>,
    pub skip_unfinished: bool,
}

/// The cells of one row.
pub(super) struct Row<'a> {
    pub arrival: &'a str,
    pub start: Option<&'a str>,
    /// The duration, or with a start the end.
    pub length: &'a str,
    pub queue: Option<&'a str>,
}

pub(super) fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

/// Keeps what is read through it, and ends early once that is more than `limit`.
struct Copier<'a, R> {
    from: R,
    text: &'a mut Vec<u8>,
    limit: usize,
}

impl<R: Read> Read for Copier<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = if self.text.len() > self.limit { 0 } else { self.from.read(buffer)? };
        self.text.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

impl Rows {
    /// Stops at the first row that is too long, so that a file that is no trace costs little time and memory.
    pub fn load(from: impl Read, layout: &Layout) -> Result<Self, TraceError> {
        let unreadable = |error: &dyn std::error::Error| format!("it cannot be read ({error})");
        let (mut from, mut head) = (DecodeReaderBytes::new(from), Vec::new());
        from.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(|error| unreadable(&error))?;
        let recorded_from = super::recording::start(&head)?;
        let header = Header::find(&head, layout)?;

        let mut text = head[..header.end].to_vec();
        let copier = Copier { from: head[header.end..].chain(from), text: &mut text, limit: 0 };
        let mut rows = reader(copier, header.delimiter);
        let mut record = csv::ByteRecord::new();
        loop {
            let start = header.end + rows.position().byte() as usize;
            rows.get_mut().limit = start + MAX_ROW_BYTES;
            let has_more = rows.read_byte_record(&mut record).map_err(|error| unreadable(&error))?;
            let end = header.end + rows.position().byte() as usize;
            if end - start > MAX_ROW_BYTES {
                let limit = MAX_ROW_BYTES >> 20;
                let problem =
                    format!("the row is longer than {limit} MiB; close any quote in it, or remove its large cells");
                return Err(TraceError { line: Some(line_at(&text, start)), problem });
            } else if end as u64 > MAX_TRACE_BYTES {
                return Err(format!("it is larger than {} GiB; replay a shorter part", MAX_TRACE_BYTES >> 30).into());
            } else if !has_more {
                return Ok(Self { text, header, start: recorded_from, skip_unfinished: layout.skip_unfinished });
            }
        }
    }

    /// Skips empty rows and comments. Adds the line number to any error.
    pub fn each(&self, mut take: impl FnMut(&Row) -> Result<(), String>) -> Result<(), TraceError> {
        let Header { delimiter, end, width, .. } = self.header;
        let mut rows = reader(&self.text[end..], delimiter);
        let mut record = csv::ByteRecord::new();
        while rows.read_byte_record(&mut record).map_err(|error| error.to_string())? {
            let is_blank = |cell: &[u8]| cell.trim_ascii().is_empty();
            let is_comment = || record[0].starts_with(b"#") && record.iter().skip(1).all(is_blank);
            let taken = if self.swallows_rows(&record) {
                Err("a quote opens here and takes in the rows below; close it or remove it".to_owned())
            } else if record.iter().all(is_blank) || is_comment() {
                Ok(())
            } else if !record.iter().skip(width).all(is_blank) {
                Err(format!("it has more cells than the header's {width}; quote any that hold the separator"))
            } else {
                self.with_cells(&record, &mut take)
            };
            if let Err(problem) = taken {
                let start = end + record.position().map_or(0, |position| position.byte() as usize);
                return Err(TraceError { line: Some(line_at(&self.text, start)), problem });
            }
        }
        Ok(())
    }

    fn with_cells<T>(&self, record: &csv::ByteRecord, take: impl FnOnce(&Row) -> T) -> T {
        let text = |index| String::from_utf8_lossy(record.get(index).unwrap_or_default());
        let Header { arrival, start, length, queue, .. } = &self.header;
        let (arrival, length) = (text(arrival.index), text(length.index));
        let (start, queue) = (start.as_ref().map(|start| text(start.index)), queue.map(text));
        take(&Row {
            arrival: tidy(&arrival),
            start: start.as_deref().map(tidy),
            length: tidy(&length),
            queue: queue.as_deref().map(tidy),
        })
    }

    /// Whether more than one of the record's lines is a job. CSV allows line breaks in quotes, so a stray quote is no error
    /// to the parser.
    fn swallows_rows(&self, record: &csv::ByteRecord) -> bool {
        if !record.as_slice().iter().any(is_break) {
            return false;
        }
        let delimiter = self.header.delimiter;
        let is_time = |cell: &str| Locale::ALL.iter().any(|it| it.span(cell, 1.0).is_some() || it.time(cell).is_some());
        let is_job = |line: &[u8]| {
            let cells: csv::ByteRecord = line.split(|&byte| byte == delimiter).collect();
            self.with_cells(&cells, |row| is_time(row.arrival) && is_time(row.length))
        };
        let unquoted = record.iter().collect::<Vec<_>>().join(&delimiter);
        unquoted.split(is_break).filter(|line| is_job(line)).nth(1).is_some()
    }
}

pub(super) fn is_break(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

fn tidy(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || c == '"')
}

/// The line of the first text at or after `offset`, whichever way lines end.
fn line_at(text: &[u8], offset: usize) -> u64 {
    let start = offset + text[offset..].iter().take_while(|byte| is_break(byte)).count();
    let count = |end| text[..start].iter().filter(|&&byte| byte == end).count() as u64;
    1 + if count(b'\n') > 0 { count(b'\n') } else { count(b'\r') }
}
