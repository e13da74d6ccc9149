//! The values by which a service or a program is reached. No error here quotes one, as it could hold a password.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use url::Url;

use super::Secret;
use super::passwords::is_plain;

/// A URL with no credentials, query or fragment, and so fit to be shown.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Address(#[schemars(with = "String")] Url);

impl Address {
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// What is wrong, unless it is like one of `examples` in its scheme.
    pub(super) fn unlike(&self, setting: &str, examples: &[&str]) -> Option<String> {
        let scheme = format!("{}://", self.0.scheme());
        let has_place = self.0.has_host() != (scheme == "unix://");
        let fits = has_place && examples.iter().any(|example| example.starts_with(&scheme));
        (!fits).then(|| format!("{setting} (\"{self}\") cannot be used here; write it as in {}", examples.join(" or ")))
    }

    /// `example` is what follows the scheme in a good one.
    pub(super) fn not_http(&self, setting: &str, example: &str) -> Option<String> {
        self.unlike(setting, &[&format!("https://{example}"), &format!("http://{example}")])
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.contains('@') {
            return Err("the URL holds a user or a password; remove them, and give them as settings of their own, \
                        as in password = \"env:NAME\""
                .to_owned());
        }
        if text.contains(['?', '#']) {
            return Err("the URL has a query or a fragment; remove it, and give a token as a secret, \
                        as in sas = \"env:NAME\""
                .to_owned());
        }
        if !text.contains("://") {
            return Err("the URL has no scheme; write it as in \"https://HOST:PORT\"".to_owned());
        }
        let unreadable = |why| format!("the URL cannot be read ({why}); write it as in \"https://HOST:PORT\"");
        Url::parse(text.trim()).map(Self).map_err(unreadable)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

/// Reads a list of addresses, or just one.
pub(super) fn addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Address>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(one) => one.try_into().map(|one| vec![one]).map_err(D::Error::custom),
        list => list.try_into().map_err(D::Error::custom),
    }
}

/// Text in PEM form: a file's path, or where it is kept as a secret, such as "ssm:NAME".
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Pem(pub Secret);

impl TryFrom<String> for Pem {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() || text.contains("-----") {
            return Err("give the path of a PEM file, or say where its text is kept, as in \"ssm:NAME\"");
        }
        let secret: Result<_, serde::de::value::Error> = Secret::deserialize(text.as_str().into_deserializer());
        Ok(Self(secret.unwrap_or_else(|_| Secret::File(PathBuf::from(text)))))
    }
}

/// A program and its arguments, as in ["python", "worker.py"]. No shell reads them.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(with = "Vec<String>")]
pub struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
}

impl<'de> Deserialize<'de> for CommandLine {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let words: Vec<String> = match toml::Value::deserialize(from)? {
            toml::Value::String(word) if !word.contains(char::is_whitespace) => vec![word],
            list => list.try_into().unwrap_or_default(),
        };
        match words.split_first() {
            Some((program, arguments)) if is_program(program) && !words.iter().any(|w| w.contains('\0')) => {
                Ok(Self { program: program.clone(), arguments: arguments.to_vec() })
            }
            _ => Err(D::Error::custom(
                "no shell reads a command, so list its words in quotes, as in [\"python\", \"worker.py\"]",
            )),
        }
    }
}

/// A program is named in messages and its arguments never are, so a whole command must not pass for one.
fn is_program(word: &str) -> bool {
    // Only a folder's name may have a space or a mark in it.
    let (folder, name) = word.rsplit_once('/').unwrap_or(("", word));
    let is_folder = !folder.contains(char::is_whitespace) || (folder.starts_with(['/', '.']) && !folder.contains(" -"));
    is_folder && !word.contains("://") && !name.is_empty() && !name.contains(char::is_whitespace) && is_plain(name)
}

/// Environment variables whose values are written out.
pub type Variables = BTreeMap<String, String>;
/// Environment variables whose values are secrets.
pub type SecretVariables = BTreeMap<String, Secret>;

pub(super) fn bad_variable(plain: &Variables, secret: &SecretVariables) -> Option<String> {
    if plain.keys().chain(secret.keys()).any(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Some(
            "a variable's name is empty or holds '='; write them as in env = { LEVEL = \"debug\" }".to_owned(),
        );
    }
    let twice = plain.keys().find(|name| secret.contains_key(*name))?;
    Some(format!("{twice} is in both env and secrets; remove one"))
}

/// What is wrong with a name that is empty, or that a URL would read as a step in its path.
pub(super) fn bad_name(setting: &str, value: &str) -> Option<String> {
    match value.trim() {
        "" => Some(format!("{setting} is empty; fill it in")),
        "." | ".." => Some(format!("{setting} ({value:?}) is no name; correct it")),
        _ if value.contains(char::is_control) => {
            Some(format!("{setting} ({value:?}) holds a control character; remove it"))
        }
        _ => None,
    }
}

/// What is wrong with a name that may hold only letters, digits and `marks`.
pub(super) fn not_plain(setting: &str, value: &str, marks: &str) -> Option<String> {
    let plain = value.len() <= 253 && value.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    let odd = || format!("{setting} ({value:?}) is no such name; use letters, digits and any of {marks:?}");
    bad_name(setting, value).or_else(|| (!plain).then(odd))
}

pub(super) fn problem_if(wrong: bool, problem: &str) -> Option<String> {
    wrong.then(|| problem.to_owned())
}

pub(super) fn found(problems: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
    problems.into_iter().flatten().collect()
}
