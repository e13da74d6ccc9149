//! The configuration in force in a deployed stack, kept in its table so that the command line needs no file.

use std::sync::Arc;

use headcount_core::Failure;
use headcount_store::{Format, Store, get_one};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: Format = Format::state(1);
const KEY: &str = "config";

#[derive(Clone)]
pub struct StoredConfig(pub Arc<dyn Store>);

impl StoredConfig {
    /// TOML for `Config::parse_stored`. `None` until the stack is deployed, and once its deletion has begun.
    pub async fn read(&self) -> Result<Option<String>, Failure> {
        FORMAT.field(&get_one(&*self.0, KEY).await?, "toml")
    }

    pub async fn write(&self, text: &str) -> Result<(), Failure> {
        FORMAT.update().set("toml", Some(&text)).write(&*self.0, KEY).await.map(drop)
    }

    /// The text, and what the stack keeps beside it.
    pub async fn read_with_notes<N: DeserializeOwned>(&self) -> Result<(Option<String>, Option<N>), Failure> {
        let item = get_one(&*self.0, KEY).await?;
        Ok((FORMAT.field(&item, "toml")?, FORMAT.field(&item, "notes")?))
    }

    /// Replaces both at once, if the notes are still `from`. Returns whether they were.
    pub async fn swap<N: Serialize>(&self, from: Option<&N>, text: Option<&str>, notes: &N) -> Result<bool, Failure> {
        let update = FORMAT.update().expect("notes", from).set("notes", Some(notes)).set("toml", text.as_ref());
        Ok(update.write(&*self.0, KEY).await?.applied)
    }
}
