//! Results go to standard output, and remarks to standard error. A closed pipe is no error on either.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use console::{Alignment, Term, measure_text_width, pad_str};
use headcount_core::time::{Friendly, since};
use headcount_engine::printable;
use jiff::Timestamp;
use serde::Serialize;

const LABEL_WIDTH: usize = 11;

/// Prints the text as it is. Returns whether anybody is still reading.
pub fn print(text: impl Display) -> Result<bool> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Prints a result as JSON, or as the text that `text` makes.
pub fn result(json: bool, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    print(if json { serde_json::to_string_pretty(value)? + "\n" } else { text() }).map(drop)
}

/// Says something that is no part of the result.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// A label and its lines, as in `  Workers   8 in service`. On a terminal, long lines wrap under themselves.
pub fn field(label: impl Display, lines: impl IntoIterator<Item = impl Display>) -> String {
    let width = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| usize::from(columns));
    labelled(label, lines, width.saturating_sub(LABEL_WIDTH + 3).max(20))
}

/// As [`field`], for lines that are to be pasted, and so are never wrapped.
pub fn commands(label: impl Display, lines: impl IntoIterator<Item = impl Display>) -> String {
    labelled(label, lines, usize::MAX)
}

fn labelled(label: impl Display, lines: impl IntoIterator<Item = impl Display>, width: usize) -> String {
    let label = label.to_string();
    let mut text = String::new();
    for line in lines {
        for part in wrap(&printable(&line.to_string()), width) {
            let label = if text.is_empty() { label.as_str() } else { "" };
            text += &format!("  {}{part}\n", pad_str(label, LABEL_WIDTH, Alignment::Left, None));
        }
    }
    text
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    if text.len() <= width {
        return vec![text.to_owned()];
    }
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| measure_text_width(line) + measure_text_width(word) < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

/// Columns with no borders, one line to a row.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.to_vec());
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

/// A figure, or a question mark: unknown is not zero.
pub fn known(figure: Option<impl Display>) -> String {
    figure.map_or_else(|| "?".to_owned(), |figure| figure.to_string())
}

/// "1 pool" or "2 pools".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    let span = since(then, now);
    if span.as_secs() == 0 { "just now".to_owned() } else { format!("{} ago", Friendly(span)) }
}

/// To the second, in a form that `--at` reads back.
pub fn utc(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}
