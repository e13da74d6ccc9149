//! `1-pools.json` and `1-pools.sqlite` hold the same state, which 0.1.0's engine wrote in ten minutes of ten pools:
//!
//! | pool | what it was left with |
//! | --- | --- |
//! | `steps` | a step in its cooldown |
//! | `fed` | the publisher's feed, with an ask in flight |
//! | `stalled` | agents whose jobs all fail |
//! | `no-agents` | a wait target without agents, and idle workers beside a backlog |
//! | `inference`, `training` | a budget that has just changed hands |
//! | `protected` | a worker that was protected by hand |
//! | `releasing`, `draining` | two releases just sent, and two drains just asked for |
//! | `paused` | a pause at a fixed size |
//!
//! The tests of the DynamoDB store use this module too.

use std::collections::BTreeMap;
use std::sync::Arc;

use headcount_config::simulated::Config;
use headcount_engine::{History, PoolBook, StoredConfig};
use headcount_store::{AgentBook, Item, Store};
use serde::Serialize;
use serde_json::Value;

pub fn items() -> BTreeMap<String, Item> {
    serde_json::from_str(include_str!("1-pools.json")).unwrap()
}

/// `store` holds the sample.
pub async fn assert_opens_whole(store: Arc<dyn Store>) {
    let items = items();
    let field = |key: &str, name: &str| items[key].get(name).map_or("null", String::as_str);
    let toml = StoredConfig(Arc::clone(&store)).read().await.unwrap().unwrap();
    let config = Config::parse_stored(&toml).unwrap();
    assert_eq!(config.pools.len(), 10);

    for (name, pool) in &config.pools {
        let key = format!("pool#custom {name}");
        let stored = PoolBook::new(Arc::clone(&store), pool).read().await.unwrap();
        assert_migrated_whole(&stored.state, field(&key, "state"));
        assert_whole(stored.pause, field(&key, "pause"));
        assert_whole(stored.feed, field(&key, "feed"));

        let history = History::new(Arc::clone(&store), pool);
        let kept = history.up_to("2027-01-04T12:10:00Z".parse().unwrap()).await.unwrap();
        let minutes = items.iter().filter(|(key, _)| key.starts_with(&format!("history#custom {name}#")));
        let decisions: Vec<_> = minutes.flat_map(|(_, item)| item).filter(|(name, _)| *name != "format").collect();
        assert!(!kept.is_empty() && kept.len() == decisions.len(), "{name}");
        for (read, (_, stored)) in kept.iter().zip(decisions) {
            assert_whole(read, stored);
        }
    }

    let agents = AgentBook(store);
    let keys = ["stalled/w1", "stalled/w2", "draining/w1", "draining/w2", "draining/w3"].map(str::to_owned);
    for (key, record) in keys.iter().zip(agents.read(&keys).await.unwrap()) {
        assert_whole(record.report, field(key, "report"));
        assert_whole(record.drain, field(key, "drain"));
    }
    assert_eq!(agents.needs_grant("draining").await.unwrap(), Some(false));
}

/// All of `stored` must be in `read`, which may have gained fields.
#[track_caller]
pub fn assert_whole(read: impl Serialize, stored: &str) {
    // Through text, as `to_value` would widen an `f32`.
    let read = serde_json::from_str(&serde_json::to_string(&read).unwrap()).unwrap();
    let lost = lost("", Some(&read), &serde_json::from_str(stored).unwrap());
    assert!(lost.is_empty(), "{lost:#?}");
}

fn lost(path: &str, read: Option<&Value>, stored: &Value) -> Vec<String> {
    match (read, stored) {
        (Some(Value::Object(read)), Value::Object(stored)) => {
            stored.iter().flat_map(|(key, stored)| lost(&format!("{path}.{key}"), read.get(key), stored)).collect()
        }
        (Some(Value::Array(read)), Value::Array(stored)) if read.len() == stored.len() => {
            read.iter().zip(stored).flat_map(|(read, stored)| lost(&format!("{path}[]"), Some(read), stored)).collect()
        }
        (Some(read), _) if read == stored => Vec::new(),
        _ => vec![format!("{path}: {stored} was read as {read:?}")],
    }
}

/// As [`assert_whole`], where values have moved: each must be read, as often as it was stored.
#[track_caller]
pub fn assert_migrated_whole(read: impl Serialize, stored: &str) {
    let mut read = telling_values(&serde_json::from_str(&serde_json::to_string(&read).unwrap()).unwrap());
    for value in telling_values(&serde_json::from_str(stored).unwrap()) {
        let position = read.iter().position(|read| *read == value);
        read.swap_remove(position.unwrap_or_else(|| panic!("{value} was lost from {stored}")));
    }
}

/// Those that are not what a missing one is read as.
fn telling_values(value: &Value) -> Vec<Value> {
    match value {
        Value::Object(fields) => fields.values().flat_map(telling_values).collect(),
        Value::Array(items) => items.iter().flat_map(telling_values).collect(),
        Value::Null | Value::Bool(false) => Vec::new(),
        _ if value.as_f64() == Some(0.0) || value == "1970-01-01T00:00:00Z" => Vec::new(),
        _ => vec![value.clone()],
    }
}
