//! The kinds of value that settings take.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::redact::{HIDDEN, holds_password};
use crate::model::time::{Friendly, parse_duration};

pub const MAX_REGEXP_BYTES: usize = 1000;
pub const MAX_SPAN_DAYS: u64 = 30;

/// A duration with its unit, as in "90s", "2m" or "1h 30m".
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl Span {
    pub fn seconds<const N: u64>() -> Self {
        Self(Duration::from_secs(N))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let span = parse_duration(text)?;
        if span.as_secs() > MAX_SPAN_DAYS * 86_400 {
            return Err(format!("{text:?} is over {MAX_SPAN_DAYS} days; shorten it"));
        }
        Ok(Self(span))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&as_text(from)?).map_err(D::Error::custom)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Friendly(self.0).fmt(f)
    }
}

/// A table from a number of jobs to a number of workers, as in { 1 = 1, 10 = 2 }.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, u32>")]
pub struct Bands(pub BTreeMap<u64, u32>);

impl Bands {
    /// The highest band that `jobs` reaches, as (from, workers).
    pub fn reached(&self, jobs: u64) -> Option<(u64, u32)> {
        self.0.range(..=jobs).next_back().map(|(&from, &workers)| (from, workers))
    }
}

impl TryFrom<BTreeMap<String, u32>> for Bands {
    type Error = String;

    fn try_from(table: BTreeMap<String, u32>) -> Result<Self, String> {
        let mut bands = BTreeMap::new();
        for (key, workers) in table {
            let from = key
                .replace('_', "")
                .parse()
                .map_err(|_| format!("{key:?} is not a number of jobs; write the table as in {{ 1 = 1, 10 = 2 }}"))?;
            if bands.insert(from, workers).is_some() {
                return Err(format!("the table has two rows for {from} jobs; remove one"));
            }
        }
        if bands.is_empty() {
            return Err("the table is empty; give it a row, as in { 1 = 1 }".to_owned());
        }
        Ok(Self(bands))
    }
}

/// A regular expression whose first group captures a timestamp, with or without slashes around it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_REGEXP_BYTES {
            return Err(format!("the regexp has {} bytes; shorten it to {MAX_REGEXP_BYTES}", text.len()));
        }
        // A pattern is made of the marks that elsewhere make a value doubtful.
        let shown = if holds_password(&text) { HIDDEN } else { &text };
        let bare = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')).unwrap_or(&text);
        let regex = RegexBuilder::new(bare).size_limit(4 << 20).build().map_err(|error| {
            let error = error.to_string();
            format!("the regexp {shown} cannot be used ({}); correct it", error.lines().last().unwrap_or_default())
        })?;
        if regex.captures_len() < 2 {
            return Err(format!("the regexp {shown} has no capture group; put parentheses around the timestamp"));
        }
        Ok(Self(regex))
    }
}

/// Reads one of an enum's words in any letter case, and with hyphens, underscores or spaces.
pub fn word<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let word = String::deserialize(from)?.trim().to_lowercase();
    let read = |word: String| -> Result<T, D::Error> { T::deserialize(word.into_deserializer()) };
    let with_hyphens = word.replace(['_', ' '], "-");
    let with_underscores = word.replace(['-', ' '], "_");
    // The last error is the one that is shown, so it is for the word as written.
    read(with_hyphens).or_else(|_| read(with_underscores)).or_else(|_| read(word))
}

pub fn some_word<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Option<T>, D::Error> {
    word(from).map(Some)
}

/// Reads any value as its text, so that the error for a number or a list can show how to write it.
pub(super) fn as_text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let value = serde_json::Value::deserialize(from)?;
    // TOML hands on a time with no quotes as a table with this one key.
    let value = value.get("$__toml_private_datetime").unwrap_or(&value);
    Ok(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// A default for serde.
pub fn number<const N: u32>() -> u32 {
    N
}
