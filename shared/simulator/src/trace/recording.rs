//! The first line of a trace that `headcount record` wrote: its format, and the clock time of its second 0.

use std::io::{self, Write};

use jiff::Timestamp;

use super::Trace;

const MARK: &str = "# headcount trace format ";
const FORMAT: &str = "1";

impl Trace {
    /// As [`Trace::write`], after a line for the reader and a line of `note` for a person.
    pub fn write_recording(&self, mut to: impl Write, note: &str) -> io::Result<()> {
        writeln!(to, "{MARK}{FORMAT} from {}\n# {note}", self.start)?;
        self.write(to)
    }
}

/// The start of a recording. `None` for any other trace.
pub(super) fn start(text: &[u8]) -> Result<Option<Timestamp>, String> {
    let line = String::from_utf8_lossy(&text[..text.len().min(100)]);
    // A spreadsheet may have quoted the line, and added empty cells to it.
    let Some(rest) = line.trim_start_matches('"').strip_prefix(MARK) else { return Ok(None) };
    let mut words = rest.split([' ', '"', ',', ';', '\t', '|', '\r', '\n']);
    match words.next().unwrap_or_default() {
        FORMAT => Ok(words.nth(1).and_then(|time| time.parse().ok())),
        other => Err(format!("it has format {other:?} and this release reads format {FORMAT}; upgrade Headcount")),
    }
}
