//! What a release stored must open whole in every later one. The files in `formats/` are never rewritten.

mod pools;

use std::collections::BTreeMap;
use std::sync::Arc;

use headcount_engine::*;
use headcount_store::{AgentBook, FileStore, Item, MemoryStore};

use self::pools::{assert_migrated_whole, assert_whole};
use crate::rig::Rig;

const POOL: &str = "workers = 'agent'\nrule = { kind = 'wait-target', wait = '2m' }";

#[tokio::test(start_paused = true)]
async fn format_1_opens_whole() {
    let items: BTreeMap<String, Item> = serde_json::from_str(include_str!("formats/1.json")).unwrap();
    let (mut rig, store) = (Rig::new(&[("p", 3, POOL)]), Arc::new(MemoryStore::default()));
    (*store.items(), rig.store) = (items.clone(), store.clone());
    let pool = &rig.config.pools["p"];

    let stored = PoolBook::new(store.clone(), pool).read().await.unwrap();
    assert_migrated_whole(&stored.state, &items["pool#custom p"]["state"]);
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

#[tokio::test]
async fn a_state_file_that_0_1_0_wrote_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("headcount.state");
    std::fs::write(&path, include_bytes!("formats/1-pools.sqlite")).unwrap();
    pools::assert_opens_whole(Arc::new(FileStore::new(path))).await;
}

/// That nothing is lost does not show that each value is in its right place.
#[tokio::test]
async fn format_1_is_migrated_as_recorded() {
    let store = Arc::new(MemoryStore::default());
    *store.items() = pools::items();
    let toml = StoredConfig(store.clone()).read().await.unwrap().unwrap();
    let mut memories = String::new();
    for (name, pool) in &headcount_config::simulated::Config::parse_stored(&toml).unwrap().pools {
        let state = PoolBook::new(store.clone(), pool).read().await.unwrap().state;
        memories += &format!("{name}: {}\n", serde_json::to_string(&state.memory).unwrap());
    }
    insta::assert_snapshot!(memories);
}

#[tokio::test(start_paused = true)]
async fn a_pause_before_the_first_tick_loses_none_of_the_old_state() {
    let (mut rig, store) = (Rig::new(&[("p", 3, POOL)]), Arc::new(MemoryStore::default()));
    *store.items() = serde_json::from_str(include_str!("formats/1.json")).unwrap();
    rig.store = store.clone();
    let book = PoolBook::new(store.clone(), &rig.config.pools["p"]);
    let before = book.read().await.unwrap();
    assert!(before.state.memory.steer.adoption.is_some());

    book.set_pause(None).await.unwrap();
    book.set_feed(&before, &FeedMemory::default(), false, rig.clock.now()).await.unwrap();
    assert_eq!(book.read().await.unwrap().state, before.state);
    rig.tick().await;
    assert_eq!(store.items()["pool#custom p"]["format"], "2");
    assert_eq!(book.read().await.unwrap().state.memory.steer.adoption, before.state.memory.steer.adoption);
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
