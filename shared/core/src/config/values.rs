//! The kinds of value that settings take.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::passwords::{HIDDEN, holds_password, is_plain};
use super::{MAX_REGEXP_BYTES, MAX_SPAN_DAYS};
use crate::time::{Friendly, parse_duration};

/// A duration with its unit, as in "90s", "2m" or "1h 30m".
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl Span {
    pub fn seconds<const N: u64>() -> Self {
        Self(Duration::from_secs(N))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(from)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match parse_duration(&text).map_err(D::Error::custom)? {
            span if span.as_secs() > MAX_SPAN_DAYS * 86_400 => {
                Err(D::Error::custom(format!("{text:?} is over {MAX_SPAN_DAYS} days; shorten it")))
            }
            span => Ok(Self(span)),
        }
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

/// Where a secret is kept: "env:NAME", "file:PATH", "ssm:NAME" or "secretsmanager:ID".
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub enum Secret {
    Env(String),
    File(PathBuf),
    Ssm(String),
    SecretsManager(String),
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // Any type is accepted here so that serde's own error, which quotes the value, is never made.
        let value = toml::Value::deserialize(from)?;
        match value.as_str().and_then(|text| text.split_once(':')).filter(|(_, name)| !name.is_empty()) {
            Some(("env", name)) => Ok(Self::Env(name.to_owned())),
            Some(("file", path)) => Ok(Self::File(path.into())),
            Some(("ssm", name)) => Ok(Self::Ssm(name.to_owned())),
            Some(("secretsmanager", id)) => Ok(Self::SecretsManager(id.to_owned())),
            _ => Err(D::Error::custom(
                "a secret is not written in the configuration; say where it is kept: \
                 \"env:NAME\", \"file:PATH\", \"ssm:NAME\" or \"secretsmanager:ID\"",
            )),
        }
    }
}

impl Secret {
    /// For messages. A shell may have put the secret itself after the colon, so only what is plainly a name is shown.
    pub fn shown(&self) -> String {
        let full = self.to_string();
        let (kind, name) = full.split_once(':').unwrap_or_default();
        let is_name = match self {
            Self::Env(_) => {
                name.starts_with(|c: char| c.is_ascii_uppercase())
                    && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            }
            Self::File(path) => name.contains('/') || path.extension().is_some_and(|extension| extension.len() <= 4),
            Self::Ssm(_) | Self::SecretsManager(_) => name.contains('/') || name.starts_with("arn:"),
        };
        format!("{kind}:{}", if is_name && is_plain(name) { name } else { HIDDEN })
    }
}

/// In full, as the file has it. Messages use [`Secret::shown`].
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "env:{name}"),
            Self::File(path) => write!(f, "file:{}", path.display()),
            Self::Ssm(name) => write!(f, "ssm:{name}"),
            Self::SecretsManager(id) => write!(f, "secretsmanager:{id}"),
        }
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
pub(super) fn word<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let word = String::deserialize(from)?.trim().to_lowercase();
    let read = |word: String| -> Result<T, D::Error> { T::deserialize(word.into_deserializer()) };
    read(word.replace(['_', ' '], "-")).or_else(|_| read(word.replace(['-', ' '], "_"))).or_else(|_| read(word))
}

pub(super) fn some_word<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Option<T>, D::Error> {
    word(from).map(Some)
}

/// Reads `{ kind = "x", ... }` into an enum. Serde's own tagged enums lose the name of a key whose value is wrong.
pub(super) fn by_kind<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    table_by_kind(toml::Table::deserialize(from)?).map_err(D::Error::custom)
}

pub(super) fn table_by_kind<T: DeserializeOwned>(mut table: toml::Table) -> Result<T, String> {
    let Some(toml::Value::String(kind)) = table.remove("kind") else {
        return Err("`kind` is missing; add it, as in kind = \"sqs\", \"asg\" or \"queue-size\"".to_owned());
    };
    let tagged =
        toml::Table::from_iter([(kind.trim().to_lowercase().replace(['_', ' '], "-"), toml::Value::Table(table))]);
    toml::Value::Table(tagged).try_into().map_err(|error| error.to_string().replace("unknown variant", "unknown kind"))
}

/// A default for serde.
pub(super) fn number<const N: u32>() -> u32 {
    N
}
