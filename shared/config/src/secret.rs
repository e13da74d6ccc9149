//! The name of a secret. Its value is never in the file.

use std::fmt;
use std::path::PathBuf;

use headcount_core::redact::{HIDDEN, is_plain};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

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
        value.as_str().and_then(Self::named).ok_or_else(|| {
            D::Error::custom(
                "a secret is not written in the configuration; say where it is kept: \
                 \"env:NAME\", \"file:PATH\", \"ssm:NAME\" or \"secretsmanager:ID\"",
            )
        })
    }
}

impl Secret {
    /// `None` if the text is not the name of a secret.
    pub fn named(text: &str) -> Option<Self> {
        match text.split_once(':').filter(|(_, name)| !name.is_empty())? {
            ("env", name) => Some(Self::Env(name.to_owned())),
            ("file", path) => Some(Self::File(path.into())),
            ("ssm", name) => Some(Self::Ssm(name.to_owned())),
            ("secretsmanager", id) => Some(Self::SecretsManager(id.to_owned())),
            _ => None,
        }
    }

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
