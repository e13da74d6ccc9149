//! Items, their changes, and what a store must do with them.

use std::collections::BTreeMap;

use async_trait::async_trait;
use headcount_protocol::Failure;
use jiff::Timestamp;
use serde::Serialize;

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

impl Update {
    /// Applies it, for stores that hold the item in memory under a lock.
    pub fn apply(&self, item: &mut Item) -> bool {
        if !has_all(item, &self.expect) {
            return false;
        }
        for (field, value) in &self.set {
            match value {
                Some(value) => item.insert(field.clone(), value.clone()),
                None => item.remove(field),
            };
        }
        true
    }

    /// The value is compared as JSON text.
    pub fn expect<T: Serialize>(mut self, field: &str, value: Option<&T>) -> Self {
        self.expect.push((field.to_owned(), value.map(encode)));
        self
    }

    pub fn set<T: Serialize>(mut self, field: &str, value: Option<&T>) -> Self {
        self.set.push((field.to_owned(), value.map(encode)));
        self
    }

    pub fn expiring(self, expires: Timestamp) -> Self {
        Self { expires: Some(expires), ..self }
    }

    /// A retried write can lose to its own first attempt, so finding our values in place counts as success.
    pub async fn write(&self, store: &dyn Store, key: &str) -> Result<Updated, Failure> {
        let Updated { applied, item } = store.update(key, self).await?;
        let applied = applied || has_all(&item, &self.set);
        Ok(Updated { applied, item })
    }
}

fn has_all(item: &Item, fields: &[(String, Option<String>)]) -> bool {
    fields.iter().all(|(field, value)| item.get(field) == value.as_ref())
}

fn encode<T: Serialize>(value: &T) -> String {
    serde_json::to_string(value).expect("stored types have string keys and derive Serialize")
}

pub async fn get_one(store: &dyn Store, key: &str) -> Result<Item, Failure> {
    Ok(store.get(&[key.to_owned()]).await?.pop().unwrap_or_default())
}
