//! The values by which a service or a program is reached. No error here quotes one, as it could hold a password.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use headcount_core::redact::{is_name, is_plain, quoted, shown};
use headcount_core::spec::Problems;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

use crate::Secret;

/// A URL with no credentials, query or fragment, and so fit to be shown.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Address(#[schemars(with = "String")] Url);

impl Address {
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// One text for every spelling of the server. One port of one host is one server, whatever the scheme.
    pub fn canonical(&self) -> String {
        let host = self.0.host_str().unwrap_or_default().trim_end_matches('.').to_lowercase();
        let host = if ["127.0.0.1", "[::1]"].contains(&host.as_str()) { "localhost" } else { &host };
        let port = self.0.port_or_known_default().unwrap_or(80);
        format!("{host}:{port}/{}", self.0.path().trim_matches('/'))
    }

    /// It must have the scheme of one of the examples.
    pub fn check(&self, setting: &'static str, examples: &[&str], problems: &mut Problems) {
        let scheme = format!("{}://", self.0.scheme());
        let has_place = self.0.has_host() != (scheme == "unix://");
        if !has_place || !examples.iter().any(|example| example.starts_with(&scheme)) {
            let problem = format!("{setting} ({}) cannot be used here", quoted(&self.to_string()));
            problems.add(&[setting], problem, format!("write it as in {}", examples.join(" or ")));
        }
    }

    /// `example` is what follows the scheme in a good one.
    pub fn check_http(&self, setting: &'static str, example: &str, problems: &mut Problems) {
        self.check(setting, &[&format!("https://{example}"), &format!("http://{example}")], problems);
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

/// The number of the database that a Redis URL with these options names. The error is the fix.
pub fn redis_database(url: &Url, options: &[(String, String)]) -> Result<u16, &'static str> {
    // Celery needs this one in its URL. Any other may be a client's own way to name the database.
    if options.iter().any(|(name, _)| name != "ssl_cert_reqs") {
        return Err("remove its query");
    }
    match url.path().trim_matches('/') {
        "" => Ok(0),
        number => number.parse().map_err(|_| "end it as in /0"),
    }
}

/// Reads a list of addresses, or just one.
pub fn addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Address>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(one) => one.try_into().map(|one| vec![one]).map_err(D::Error::custom),
        list => list.try_into().map_err(|error| D::Error::custom(error.message())),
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
        Ok(Self(Secret::named(&text).unwrap_or_else(|| Secret::File(PathBuf::from(text)))))
    }
}

/// A program and its arguments, as in ["python", "worker.py"]. No shell reads them.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(with = "Vec<String>")]
pub struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
}

impl CommandLine {
    /// Its program, for names and messages. A word that is more than a path could hold a password, and is not shown.
    pub fn shown(&self) -> &str {
        if is_name(&self.program) { &self.program } else { "command" }
    }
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

/// A signal that a worker can catch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StopSignal {
    #[default]
    #[serde(alias = "sigterm")]
    Term,
    #[serde(alias = "sigint")]
    Int,
    #[serde(alias = "sigquit")]
    Quit,
    #[serde(alias = "sighup")]
    Hup,
    #[serde(alias = "sigusr1")]
    Usr1,
    #[serde(alias = "sigusr2")]
    Usr2,
}

impl StopSignal {
    /// As in "SIGTERM".
    pub fn name(self) -> String {
        format!("SIG{self:?}").to_uppercase()
    }
}

/// One path for its spellings with `.` and `..`.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in path.components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => {
                plain.pop();
            }
            step => plain.push(step),
        }
    }
    plain
}

/// Environment variables whose values are written out.
pub type Variables = BTreeMap<String, String>;
/// Environment variables whose values are secrets.
pub type SecretVariables = BTreeMap<String, Secret>;

const MAX_NAME_BYTES: usize = 253;

/// The checks of the names that back ends are given.
pub trait NameChecks {
    /// It must not be empty, nor what a URL would read as a step in its path.
    fn check_name(&mut self, setting: &'static str, name: &str);

    /// It may hold only letters, digits and `marks`.
    fn check_plain_name(&mut self, setting: &'static str, name: &str, marks: &str);

    fn check_variables(&mut self, plain: &Variables, secret: &SecretVariables);
}

impl NameChecks for Problems {
    fn check_name(&mut self, setting: &'static str, name: &str) {
        match name.trim() {
            "" => self.add(&[setting], format!("{setting} is empty"), "fill it in"),
            "." | ".." => self.add(&[setting], format!("{setting} ({name:?}) is no name"), "correct it"),
            _ if name.contains(char::is_control) => {
                self.add(&[setting], format!("{setting} ({}) holds a control character", quoted(name)), "remove it");
            }
            _ => {}
        }
    }

    fn check_plain_name(&mut self, setting: &'static str, name: &str, marks: &str) {
        if name.len() <= MAX_NAME_BYTES && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
            return self.check_name(setting, name);
        }
        let problem = format!("{setting} ({}) is no such name", quoted(name));
        self.add(&[setting], problem, format!("use letters, digits and any of {marks:?}"));
    }

    fn check_variables(&mut self, plain: &Variables, secret: &SecretVariables) {
        let settings = &["env", "secrets"];
        if plain.keys().chain(secret.keys()).any(|name| name.is_empty() || name.contains(['=', '\0'])) {
            let fix = "write them as in env = { LEVEL = \"debug\" }";
            self.add(settings, "a variable's name is empty or holds '='", fix);
        } else if let Some(name) = plain.keys().find(|name| secret.contains_key(*name)) {
            self.add(settings, format!("{} is in both env and secrets", shown(name)), "remove one");
        }
    }
}
