//! Reads what is stored only for display, so that a word from another release stops no pool.

use headcount_core::Reason;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(from: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(from)?).unwrap_or_default())
}

/// Leaves out the entries that cannot be read.
pub(crate) fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<Vec<T>, D::Error> {
    let entries: Vec<Value> = or_default(from)?;
    Ok(entries.into_iter().filter_map(|entry| serde_json::from_value(entry).ok()).collect())
}

pub(crate) fn reasons<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Reason>, D::Error> {
    let entries: Vec<Value> = or_default(from)?;
    Ok(entries.into_iter().map(|entry| serde_json::from_value(entry).unwrap_or(Reason::Unrecognised)).collect())
}
