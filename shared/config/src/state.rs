//! Where memory, leases and agents' reports are kept.

use std::path::{Path, PathBuf};

use headcount_core::redact::{holds_password, quoted};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use crate::{Address, Endpoint, Secret, redis_database};

const FIX: &str = "give a file's path, \"dynamodb://TABLE\", \"redis://HOST:6379/0\" or \"postgres://HOST/DATABASE\"";
const NO_PASSWORD: &str =
    "the place for state takes no password; keep the whole URL as a secret, and name that, as in \"env:REDIS_URL\"";

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum StateLocation {
    File(PathBuf),
    DynamoDb { table: String },
    Database(Box<StateDatabase>),
}

/// A Redis or PostgreSQL server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateDatabase {
    pub url: Endpoint,
    /// PostgreSQL's user, from a URL that is written out.
    pub username: Option<String>,
    /// What follows the "?", of a URL or of a secret's name.
    pub options: Vec<(String, String)>,
}

impl Default for StateLocation {
    fn default() -> Self {
        Self::File("headcount.state".into())
    }
}

impl StateLocation {
    /// A daemon's owner name is made from this, so the text must never change. It is fit to be shown.
    pub fn identity(&self) -> String {
        match self {
            Self::File(path) => std::path::absolute(path).unwrap_or(path.clone()).display().to_string(),
            Self::DynamoDb { table } => table.clone(),
            Self::Database(database) => database.url.to_string(),
        }
    }
}

impl TryFrom<String> for StateLocation {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // A table's name, or its ARN.
        let is_table = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-:/".contains(c));
        let database = |database| Self::Database(Box::new(database));
        match text.split_once("://") {
            Some((scheme, _)) if StateDatabase::SCHEMES.contains(&scheme.to_lowercase().as_str()) => {
                StateDatabase::at(&text).map(database)
            }
            _ if holds_password(&text) => Err(NO_PASSWORD.to_owned()),
            Some((scheme, table))
                if scheme.eq_ignore_ascii_case("dynamodb") && !table.is_empty() && is_table(table) =>
            {
                Ok(Self::DynamoDb { table: table.to_owned() })
            }
            None if text.starts_with("~/") => {
                Err(format!("no shell reads {}; write the home folder's path out", quoted(&text)))
            }
            None if !text.trim().is_empty() => {
                let (name, query) = text.split_once('?').unwrap_or((&text, ""));
                let Some(secret) = Secret::named(name) else { return Ok(Self::File(text.into())) };
                Ok(database(StateDatabase { url: Endpoint::Secret(secret), username: None, options: options(query)? }))
            }
            _ => Err(format!("{} is no place for state; {FIX}", quoted(&text))),
        }
    }
}

impl StateDatabase {
    pub const SCHEMES: [&str; 4] = ["redis", "rediss", "postgres", "postgresql"];

    fn at(text: &str) -> Result<Self, String> {
        let unreadable = || format!("the state's URL cannot be read; {FIX}");
        let mut url = Url::parse(text.trim()).map_err(|_| unreadable())?;
        let username = Some(url.username().to_owned()).filter(|name| !name.is_empty());
        // Redis has no user without a password, so such a name is the password.
        let is_redis = url.scheme().starts_with("redis");
        if url.password().is_some() || (is_redis && username.is_some()) {
            return Err(NO_PASSWORD.to_owned());
        }
        url.set_username("").map_err(|()| unreadable())?;
        if url.as_str().contains('@') || holds_password(url.as_str()) {
            return Err(NO_PASSWORD.to_owned());
        }
        let options = options(url.query().unwrap_or_default())?;
        url.set_query(None);
        let address = Address::try_from(url.to_string()).map_err(|_| unreadable())?;
        if is_redis && let Err(fix) = redis_database(&url, &[]) {
            return Err(format!("{} names no database; {fix}", quoted(url.as_str())));
        }
        Ok(Self { url: Endpoint::Plain(address), username, options })
    }

    /// The text that gives an agent this place.
    pub fn to_setting(&self) -> String {
        let place = match (&self.url, &self.username) {
            (Endpoint::Secret(secret), _) => secret.to_string(),
            (Endpoint::Plain(address), Some(user)) => address.to_string().replacen("://", &format!("://{user}@"), 1),
            (Endpoint::Plain(address), None) => address.to_string(),
        };
        match form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.options).finish() {
            query if query.is_empty() => place,
            query => format!("{place}?{query}"),
        }
    }
}

fn options(query: &str) -> Result<Vec<(String, String)>, String> {
    let options: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    for (name, value) in &options {
        let (is_valid, fix) = match name.as_str() {
            // Agents are given the same text, in other folders.
            "ca_file" | "sslrootcert" => (Path::new(value).is_absolute(), "give the file's whole path"),
            "insecure_skip_verify" => (["true", "false"].contains(&value.as_str()), "give true or false"),
            "sslmode" => (
                ["disable", "prefer", "require", "verify-ca", "verify-full"].contains(&value.as_str()),
                "give verify-full or disable",
            ),
            _ => {
                let problem = "the state has an option other than ca_file, insecure_skip_verify and sslmode";
                return Err(format!("{problem}; remove it, or keep the whole URL as a secret"));
            }
        };
        if !is_valid {
            return Err(format!("the state's {name} ({}) cannot be used; {fix}", quoted(value)));
        }
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<StateLocation, String> {
        text.to_owned().try_into()
    }

    #[test]
    fn a_database_has_a_fixed_identity_and_is_handed_to_agents_whole() {
        for (text, identity) in [
            ("redis://127.0.0.1:6379/2", "redis://127.0.0.1:6379/2"),
            ("rediss://cache:6380?ca_file=/etc/ca.pem", "rediss://cache:6380"),
            ("postgresql://scaler@db:5432/app?sslmode=disable", "postgresql://db:5432/app"),
            ("env:REDIS_URL?insecure_skip_verify=true", "env:REDIS_URL"),
            ("file:/run/secrets/url", "file:/run/secrets/url"),
        ] {
            let state = parse(text).unwrap();
            assert_eq!(state.identity(), identity);
            let StateLocation::Database(database) = &state else { panic!("{text} is no database") };
            assert_eq!(parse(&database.to_setting()), Ok(state));
        }
    }

    #[test]
    fn a_password_is_refused_and_not_repeated() {
        for text in [
            "redis://:hunter2@cache",
            "redis://hunter2@cache",
            "postgres://me:hunter2@db/app",
            "postgres://me:12/hunter2@db/app",
            "postgres://me:hunter2/@db/app",
            "postgres://db/app?password=hunter2",
            "redis://cache?auth=hunter2",
            "env:redis://:hunter2@cache",
        ] {
            assert!(!parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
