//! What a release stored must open whole in every later one. The files in `formats/` are never rewritten.

use std::collections::BTreeMap;
use std::sync::Arc;

use headcount_engine::*;
use headcount_store::{AgentBook, Item, MemoryStore};
use serde::Serialize;
use serde_json::Value;

use crate::rig::Rig;

const POOL: &str = "workers = 'agent'\nrule = { kind = 'wait-target', wait = '2m' }";

/// Whether all of `stored` is in `read`, which may have gained fields.
fn holds(read: &Value, stored: &Value) -> bool {
    match (read, stored) {
        (Value::Object(read), Value::Object(stored)) => {
            stored.iter().all(|(key, stored)| read.get(key).is_some_and(|read| holds(read, stored)))
        }
        (Value::Array(read), Value::Array(stored)) => {
            read.len() == stored.len() && read.iter().zip(stored).all(|(read, stored)| holds(read, stored))
        }
        _ => read == stored,
    }
}

#[track_caller]
fn assert_whole(read: impl Serialize, stored: &str) {
    let read = serde_json::to_string(&read).unwrap();
    assert!(
        holds(&serde_json::from_str(&read).unwrap(), &serde_json::from_str(stored).unwrap()),
        "{stored}\nwas read as\n{read}"
    );
}

#[tokio::test(start_paused = true)]
async fn format_1_opens_whole() {
    let items: BTreeMap<String, Item> = serde_json::from_str(include_str!("formats/1.json")).unwrap();
    let (mut rig, store) = (Rig::new(&[("p", 3, POOL)]), Arc::new(MemoryStore::default()));
    (*store.items(), rig.store) = (items.clone(), store.clone());
    let pool = &rig.config.pools["p"];

    let stored = PoolBook::new(store.clone(), pool).read().await.unwrap();
    assert_whole(&stored.state, &items["pool#custom p"]["state"]);
    assert_whole(stored.pause, &items["pool#custom p"]["pause"]);

    let agents = AgentBook(store.clone());
    let record = agents.read(&["p/w1".into()]).await.unwrap().remove(0);
    assert_whole(record.report, &items["p/w1"]["report"]);
    assert_whole(record.drain, &items["p/w1"]["drain"]);
    assert_eq!(agents.needs_grant("p").await.unwrap(), Some(false));

    let kept = History::new(store.clone(), pool).up_to(stored.state.last.unwrap().at).await.unwrap();
    let fields = items.iter().filter(|(key, _)| key.starts_with("history#")).flat_map(|(_, item)| item);
    let decisions: Vec<&String> = fields.filter(|(name, _)| name.starts_with("at")).map(|(_, text)| text).collect();
    assert!(!kept.is_empty() && kept.len() == decisions.len());
    kept.iter().zip(decisions).for_each(|(read, stored)| assert_whole(read, stored));
}

#[tokio::test(start_paused = true)]
async fn what_another_release_stored_for_display_stops_no_pool() {
    for (ours, theirs) in [
        (r#"\"code\":\"raised\""#, r#"\"code\":\"from_the_future\""#),
        (r#"\"because\":\"pace\""#, r#"\"because\":\"moon_phase\""#),
        (r#"\"action\":\"drain\""#, r#"\"action\":\"hibernate\""#),
        (r#"\"surplus\":1,\"stuck"#, r#"\"surplus\":[1],\"stuck"#),
        (r#"\"last\":{\"at\""#, r#"\"new_field\":1,\"last\":{\"when\""#),
    ] {
        let text = include_str!("formats/1.json");
        assert!(text.contains(ours), "{ours}");
        let (mut rig, store) = (Rig::new(&[("p", 3, POOL)]), Arc::new(MemoryStore::default()));
        *store.items() = serde_json::from_str(&text.replace(ours, theirs)).unwrap();
        rig.store = store.clone();
        let history = History::new(store, &rig.config.pools["p"]);
        assert_eq!(history.up_to("2027-01-04T12:05:00Z".parse().unwrap()).await.unwrap().len(), 3, "{theirs}");
        assert!(rig.tick().await.is_heartbeat(), "{theirs}");
    }
}
