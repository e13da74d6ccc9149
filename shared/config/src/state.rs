//! Where memory, leases and agents' reports are kept.

use std::path::PathBuf;

use headcount_core::redact::{holds_password, quoted};
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum StateLocation {
    File(PathBuf),
    DynamoDb { table: String },
}

impl Default for StateLocation {
    fn default() -> Self {
        Self::File("headcount.state".into())
    }
}

impl StateLocation {
    /// A daemon's owner name is made from this, so the text must never change.
    pub fn identity(&self) -> String {
        match self {
            Self::File(path) => std::path::absolute(path).unwrap_or(path.clone()).display().to_string(),
            Self::DynamoDb { table } => table.clone(),
        }
    }
}

impl TryFrom<String> for StateLocation {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const FIX: &str = "give a file's path or \"dynamodb://TABLE\"";
        // A table's name, or its ARN.
        let is_table = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-:/".contains(c));
        match text.split_once("://") {
            _ if holds_password(&text) => Err(format!("the place for state takes no password; {FIX}")),
            Some((scheme, table))
                if scheme.eq_ignore_ascii_case("dynamodb") && !table.is_empty() && is_table(table) =>
            {
                Ok(Self::DynamoDb { table: table.to_owned() })
            }
            None if text.starts_with("~/") => {
                Err(format!("no shell reads {}; write the home folder's path out", quoted(&text)))
            }
            None if !text.trim().is_empty() => Ok(Self::File(text.into())),
            _ => Err(format!("{} is no place for state; {FIX}", quoted(&text))),
        }
    }
}
