//! Where leases, memory, history and agents' records are kept: items of named text fields, with compare-and-swap.

#[cfg(feature = "state-file")]
mod file;
mod memory;

use std::collections::BTreeMap;

use async_trait::async_trait;
use headcount_core::Failure;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "state-file")]
pub use file::FileStore;
pub use memory::MemoryStore;

/// An item's fields. A missing item has none.
pub type Item = BTreeMap<String, String>;

/// One atomic change of one item, which it creates if need be.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Update {
    /// Made only if each of these fields has this value. `None` means that it is absent.
    pub expect: Vec<(String, Option<String>)>,
    /// `None` removes the field.
    pub set: Vec<(String, Option<String>)>,
    /// The store may delete the item at any time after this. `None` leaves its expiry as it is.
    pub expires: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Updated {
    /// Whether the expectations held.
    pub applied: bool,
    /// The item as it is now, whether or not they did.
    pub item: Item,
}

/// Every read sees every write that has completed.
#[async_trait]
pub trait Store: Send + Sync {
    /// One item for each of any number of distinct keys, in their order.
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure>;
    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure>;
    async fn delete(&self, key: &str) -> Result<(), Failure>;
}

/// The format of the items that this release writes, kept in each one's `format` field.
pub const FORMAT: u32 = 1;

impl Update {
    /// Applies it, for stores that hold the item in memory under a lock.
    pub fn apply(&self, item: &mut Item) -> bool {
        let holds = self.expect.iter().all(|(field, value)| item.get(field) == value.as_ref());
        for (field, value) in self.set.iter().filter(|_| holds) {
            match value {
                Some(value) => item.insert(field.clone(), value.clone()),
                None => item.remove(field),
            };
        }
        holds
    }

    pub(crate) fn new() -> Self {
        Self::default().set("format", Some(&FORMAT))
    }

    pub(crate) fn expect<T: Serialize>(mut self, field: &str, value: Option<&T>) -> Self {
        self.expect.push((field.to_owned(), value.map(encode)));
        self
    }

    pub(crate) fn set<T: Serialize>(mut self, field: &str, value: Option<&T>) -> Self {
        self.set.push((field.to_owned(), value.map(encode)));
        self
    }

    pub(crate) fn expiring(self, expires: Timestamp) -> Self {
        Self { expires: Some(expires), ..self }
    }

    /// A retried write can lose to its own first attempt, so finding our values in place counts as success.
    pub(crate) async fn write(&self, store: &dyn Store, key: &str) -> Result<Updated, Failure> {
        let Updated { applied, item } = store.update(key, self).await?;
        Ok(Updated {
            applied: applied || self.set.iter().all(|(field, value)| item.get(field) == value.as_ref()),
            item,
        })
    }
}

fn encode<T: Serialize>(value: &T) -> String {
    serde_json::to_string(value).expect("stored types have string keys and derive Serialize")
}

/// Reads one field. An item that cannot be understood is an error: starting afresh would forget what to undo.
pub(crate) fn field<T: DeserializeOwned>(item: &Item, name: &str) -> Result<Option<T>, Failure> {
    if let Some(format) = item.get("format").filter(|format| format.parse() != Ok(FORMAT)) {
        return Err(Failure::refused(format!(
            "the state has format {format} and this release reads format {FORMAT}; upgrade Headcount"
        )));
    }
    let damaged = |error| Failure::refused(format!("the state's {name} field is damaged ({error}); restore the state"));
    item.get(name).map(|text| serde_json::from_str(text).map_err(damaged)).transpose()
}

pub(crate) async fn get_one(store: &dyn Store, key: &str) -> Result<Item, Failure> {
    Ok(store.get(&[key.to_owned()]).await?.pop().unwrap_or_default())
}
