//! Runs the parser, and puts its errors in a user's words. A line is never quoted, as it could hold a password.

use headcount_core::redact::{hide_quoted_values, quoted, shown};
use headcount_core::spec::{Problem, Step};
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table};

use crate::ConfigError;

/// The parser's and serde's phrases, and ours.
const PHRASES: [(&str, &str); 13] = [
    ("expected u32", "expected a whole number, 0 or more, without quotes"),
    ("expected u64", "expected a whole number, 0 or more, without quotes"),
    ("expected f64", "expected a number such as 0.17, without quotes"),
    ("expected a boolean", "expected true or false, without quotes"),
    ("expected a string", "expected text in quotes"),
    ("expected socket address", "expected an address such as \"127.0.0.1:9464\""),
    ("invalid socket address syntax", "it is no IP address and port; write it as in \"127.0.0.1:9464\""),
    ("unknown variant", "unknown value"),
    ("string values must be quoted, expected literal string", "text needs quotes, as in \"10s\""),
    ("key with no value, expected `=`", "it is not TOML; write each setting as key = value, and remove anything else"),
    ("unexpected key or value, expected newline, `#`", "something follows the value; write numbers as in 2000 or 0.17"),
    ("carriage return must be followed by newline, expected newline", "lines end in CR alone; save it with LF or CRLF"),
    ("duplicate key", "this setting or table is given twice; remove one"),
];
/// What serde expected, and our problem and fix.
const SHAPES: [(&str, &str, &str); 3] = [
    ("expected a sequence", "it must be a list", "put it in [ ]"),
    ("expected a map", "it must be a table", "write it as in { kind = \"...\", ... }"),
    ("expected struct", "it must be a table", "write it as in { key = value }"),
];
/// How near a word must be to a known one, from 0 to 1, to be taken for a slip.
const ALIKE: f64 = 0.85;
const LONGEST_MESSAGE: usize = 2000;

pub(crate) fn read_text<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    let located = |problem: Problem, error: &toml::de::Error| match error.span() {
        Some(span) => at_offset(problem, text, span.start),
        None => problem,
    };
    let parsed = toml::Deserializer::parse(text).map_err(|error| located(reworded(error.message()), &error))?;
    serde_path_to_error::deserialize(parsed).map_err(|error| {
        let mut problem = with_path(&error);
        // The line leads to the key, and serde's sentence names it.
        if error.inner().message().starts_with("unknown field") {
            problem.path.pop();
        }
        located(problem, error.inner())
    })
}

pub(crate) fn read_table<T: DeserializeOwned>(table: Table) -> Result<T, Problem> {
    serde_path_to_error::deserialize(toml::Value::Table(table)).map_err(|error| with_path(&error))
}

fn with_path(error: &serde_path_to_error::Error<toml::de::Error>) -> Problem {
    let path = error.path().iter().filter_map(|segment| match segment {
        Segment::Map { key } => Some(Step::key(key)),
        _ => None,
    });
    Problem { path: path.collect(), ..reworded(error.inner().message()) }
}

/// Gives a line to each value that could not be read.
pub(crate) fn with_lines(mut error: ConfigError, text: &str) -> ConfigError {
    let needs_line = |problem: &Problem| problem.settings.is_empty() && !problem.path.is_empty();
    if !error.problems.iter().any(needs_line) {
        return error;
    }
    let Ok(file) = DeTable::parse(text) else { return error };
    let file = Spanned::new(file.span(), DeValue::Table(file.into_inner()));
    for problem in error.problems.iter_mut().filter(|problem| needs_line(problem)) {
        *problem = at_offset(problem.clone(), text, offset_of(&problem.path, &file));
    }
    error
}

/// Where the value at the path begins, or else the last table on the way to it.
fn offset_of(path: &[Step], file: &Spanned<DeValue>) -> usize {
    let mut value = file;
    for step in path {
        for key in step.keys() {
            value = value.get_ref().get(key).unwrap_or(value);
        }
        if let Step::Item { index, .. } = step {
            value = value.get_ref().get(*index).unwrap_or(value);
        }
    }
    value.span().start
}

/// Adds the line, and any character on it that only looks like one of TOML's.
fn at_offset(mut problem: Problem, text: &str, offset: usize) -> Problem {
    let Some((before, after)) = text.split_at_checked(offset) else { return problem };
    problem.line = Some(before.matches('\n').count() + 1);
    let rest_of_line = after.split(['\n', '#']).next().unwrap_or_default();
    if let Some(what) = rest_of_line.chars().find_map(lookalike) {
        problem.fix = format!("the line has {what}, so type it again");
    }
    problem
}

fn reworded(message: &str) -> Problem {
    // Text in a table's place may be a URL with a password in it, so it is left out.
    if let Some((_, problem, fix)) = SHAPES.iter().find(|(theirs, ..)| message.contains(theirs)) {
        return Problem::new(&[], *problem, *fix);
    }
    let mut message: String = hide_quoted_values(message).chars().take(LONGEST_MESSAGE).collect();
    for (theirs, ours) in PHRASES {
        message = message.replace(theirs, ours);
    }
    suggestion(&message).unwrap_or_else(|| Problem::new(&[], message, ""))
}

/// For serde's "unknown field `a`, expected one of `b`, `c`", where one of those is nearly what was written.
fn suggestion(message: &str) -> Option<Problem> {
    let (unknown, expected) = message.split_once(", expected ").filter(|_| message.starts_with("unknown "))?;
    let written = unknown.split('`').nth(1)?;
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    Some(Problem::new(&[], unknown, did_you_mean(written, &known)?))
}

fn did_you_mean(written: &str, known: &[&str]) -> Option<String> {
    let likeness = |word: &str| strsim::jaro_winkler(&written.to_lowercase(), word);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(nearest) >= ALIKE).then(|| format!("did you mean `{nearest}`?"))
}

/// For a word that is none of the known ones.
pub(crate) fn unknown(what: &str, written: &str, known: &[&str]) -> Problem {
    let fix = did_you_mean(written, known).unwrap_or_else(|| format!("use one of `{}`", known.join("`, `")));
    Problem::new(&[], format!("unknown {what} `{}`", shown(written)), fix)
}

/// For a setting that names an entry which its section lacks.
pub(crate) fn undefined(setting: &'static str, name: &str, section: &str) -> Problem {
    let fix = format!("add [{section}.{}] or correct the name", shown(name));
    Problem::new(&[setting], format!("{setting} {} is not defined", quoted(name)), fix)
}

/// What word processors and web pages put in place of ASCII.
fn lookalike(character: char) -> Option<&'static str> {
    match character {
        '“' | '”' | '„' | '‘' | '’' => Some("curly quotes"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => Some("an invisible character"),
        '\u{ff01}'..='\u{ff5e}' => Some("full-width letters"),
        _ if character.is_whitespace() && !character.is_ascii() => Some("a no-break or other special space"),
        _ => None,
    }
}
