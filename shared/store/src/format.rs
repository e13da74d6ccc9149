//! Each kind of item has its own format, whose version every write leaves in the item's `format` field.

use headcount_protocol::Failure;
use serde::de::DeserializeOwned;

use crate::{Item, Update};

const FIELD: &str = "format";

/// How one kind of item is written and read.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    /// This release writes this version, and reads it and all earlier ones.
    version: u32,
    is_read_by_agents: bool,
}

impl Format {
    /// Of the items that agents read: their records and their pool's terms.
    pub(crate) const AGENTS: Self = Self { version: headcount_protocol::VERSION, is_read_by_agents: true };

    /// For a kind of item that no agent reads.
    pub const fn state(version: u32) -> Self {
        Self { version, is_read_by_agents: false }
    }

    /// Begins a change that marks the whole item as being of this version.
    pub fn update(self) -> Update {
        Update::default().set(FIELD, Some(&self.version))
    }

    /// The version that `item` was written in, or `None` if it has no mark yet. A later version is an error.
    pub fn version_of(self, item: &Item) -> Result<Option<u32>, Failure> {
        let Some(found) = item.get(FIELD) else { return Ok(None) };
        match found.parse() {
            Ok(version) if (1..=self.version).contains(&version) => Ok(Some(version)),
            _ => Err(self.unknown_version(found)),
        }
    }

    /// Reads one field. An item that cannot be understood is an error: starting afresh would forget what to undo.
    pub fn field<T: DeserializeOwned>(self, item: &Item, name: &str) -> Result<Option<T>, Failure> {
        self.version_of(item)?;
        let Some(text) = item.get(name) else { return Ok(None) };
        let value = serde_json::from_str(text).map_err(|error| {
            Failure::refused(format!("the state's {name} field is damaged ({error}); restore the state"))
        })?;
        Ok(Some(value))
    }

    fn unknown_version(self, found: &str) -> Failure {
        let own = self.version;
        Failure::refused(if self.is_read_by_agents {
            format!(
                "an agent's record has protocol version {found} and this release speaks version {own}; \
                 upgrade Headcount here, or run the scaler and its agents from one release"
            )
        } else {
            format!("the state has format {found} and this release reads format {own}; upgrade Headcount")
        })
    }
}
