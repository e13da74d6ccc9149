//! A server's URL: written out, or kept as a secret, which may then hold a password.

use std::fmt;

use headcount_core::spec::Problems;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Address, Secret};

/// A URL with no credentials, or where one that may have them is kept, such as "env:REDIS_URL".
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Endpoint {
    Plain(Address),
    Secret(Secret),
}

impl Endpoint {
    /// `None` for a secret, which is read only when it is used.
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Plain(address) => Some(address),
            Self::Secret(_) => None,
        }
    }

    /// See [`Address::canonical`].
    pub fn canonical(&self) -> String {
        self.address().map_or_else(|| self.to_string(), Address::canonical)
    }

    /// See [`Address::check_http`].
    pub fn check_http(&self, setting: &'static str, example: &str, problems: &mut Problems) {
        if let Some(address) = self.address() {
            address.check_http(setting, example, problems);
        }
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let Some(secret) = Secret::named(&text).filter(|_| !text.starts_with("file://")) {
            return Ok(Self::Secret(secret));
        }
        let or_whole = if text.contains('@') { ", or keep the whole URL as a secret" } else { "" };
        Address::try_from(text).map(Self::Plain).map_err(|problem| problem + or_whole)
    }
}

/// A secret goes by its name, so owner names and keys that are made from this outlast a new password or a new host.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(address) => address.fmt(f),
            Self::Secret(secret) => f.write_str(&secret.shown()),
        }
    }
}
