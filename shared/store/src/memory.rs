//! A store that lasts as long as the process.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use async_trait::async_trait;
use headcount_protocol::Failure;

use super::{Item, Store, Update, Updated, lock};

/// Nothing in it expires, so it suits tests and dry runs, which keep no history.
#[derive(Debug, Default)]
pub struct MemoryStore(Mutex<BTreeMap<String, Item>>);

impl MemoryStore {
    pub fn items(&self) -> MutexGuard<'_, BTreeMap<String, Item>> {
        lock(&self.0)
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        let items = self.items();
        Ok(keys.iter().map(|key| items.get(key).cloned().unwrap_or_default()).collect())
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        let mut items = self.items();
        let item = items.entry(key.to_owned()).or_default();
        let applied = update.apply(item);
        Ok(Updated { applied, item: item.clone() })
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.items().remove(key);
        Ok(())
    }
}
