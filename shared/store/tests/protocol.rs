//! An agent that is baked into an image must keep working with every later scaler.
//!
//! Each file in `protocol-1/` lists the writes to one item, as DynamoDB got them, while real 0.1.0 agents were granted
//! slots, drained and released. Repeated heartbeats are left out. The files are never rewritten.

use std::sync::Arc;

use headcount_protocol::{DRAIN_EXPIRY, Drain, Phase, SETTLE_TIME, SILENT_AFTER, Swap, WAIT_EDGES};
use headcount_store::{AgentBook, Format, Item, MemoryStore, Store, Update, get_one};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const RECORDS: [&str; 3] = [
    include_str!("protocol-1/run.jsonl"),
    include_str!("protocol-1/retire-after.jsonl"),
    include_str!("protocol-1/guard.jsonl"),
];

type Fields = std::collections::BTreeMap<String, Option<String>>;

#[derive(Debug, Deserialize)]
struct Write {
    by: String,
    key: String,
    expect: Fields,
    set: Fields,
}

impl Write {
    fn as_recorded(&self) -> Update {
        let expect = self.expect.clone().into_iter().collect();
        let set = self.set.clone().into_iter().collect();
        Update { expect, set, expires: None }
    }

    /// Makes the same change through this release's types.
    async fn repeat(&self, book: &AgentBook) {
        if let Some(report) = decode(&self.set, "report") {
            book.report(&self.key, &report).await.unwrap();
        } else if let Some(grant) = decode(&self.set, "grant") {
            book.grant(&self.key, Some(&grant), Timestamp::UNIX_EPOCH).await.unwrap();
        } else {
            let swap = Swap { from: decode(&self.expect, "drain"), to: decode(&self.set, "drain") };
            let (won, _) = book.swap(&self.key, swap).await.unwrap();
            assert!(won, "{self:?}");
        }
    }
}

fn writes(sample: &str) -> impl Iterator<Item = Write> {
    sample.lines().map(|line| serde_json::from_str(line).unwrap())
}

fn decode<T: DeserializeOwned>(fields: &Fields, name: &str) -> Option<T> {
    Some(serde_json::from_str(fields.get(name)?.as_ref()?).unwrap())
}

fn new_book() -> AgentBook {
    AgentBook(Arc::new(MemoryStore::default()))
}

#[track_caller]
fn assert_whole(read: impl Serialize, item: &Item, name: &str) {
    let stored: Value = item.get(name).map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
    assert_eq!(serde_json::to_value(read).unwrap(), stored);
}

#[tokio::test]
async fn the_records_of_0_1_0_are_read_whole() {
    let book = new_book();
    for write in RECORDS.into_iter().flat_map(writes) {
        let item = book.0.update(&write.key, &write.as_recorded()).await.unwrap().item;
        let record = book.read(&[write.key]).await.unwrap().remove(0);
        assert_whole(record.report, &item, "report");
        assert_whole(record.drain, &item, "drain");
        assert_whole(record.grant, &item, "grant");
    }
}

/// A swap compares text, so each side wins only if the other wrote the very bytes that it would have written itself.
#[tokio::test]
async fn a_0_1_0_agent_finds_the_bytes_that_it_expects_and_wins_its_swaps() {
    for sample in RECORDS {
        let book = new_book();
        let mut recorded = Item::new();
        for write in writes(sample) {
            if write.by == "agent" {
                assert!(book.0.update(&write.key, &write.as_recorded()).await.unwrap().applied, "{write:?}");
            } else {
                write.repeat(&book).await;
            }
            write.as_recorded().apply(&mut recorded);
            assert_eq!(get_one(&*book.0, &write.key).await.unwrap(), recorded);
        }
        let last: Drain = serde_json::from_str(&recorded["drain"]).unwrap();
        assert_eq!(last.phase, Phase::Committed);
    }
}

#[tokio::test]
async fn this_agent_writes_what_a_0_1_0_agent_wrote() {
    let book = new_book();
    for write in RECORDS.into_iter().flat_map(writes) {
        let mut recorded = get_one(&*book.0, &write.key).await.unwrap();
        write.as_recorded().apply(&mut recorded);
        write.repeat(&book).await;
        assert_eq!(get_one(&*book.0, &write.key).await.unwrap(), recorded);
    }
}

#[tokio::test]
async fn the_terms_are_those_that_a_0_1_0_agent_read() {
    let book = new_book();
    let write = writes(include_str!("protocol-1/terms.jsonl")).next().unwrap();
    let mut recorded = Item::new();
    write.as_recorded().apply(&mut recorded);
    book.publish_terms("batch", "asg g", true).await.unwrap();
    assert_eq!(get_one(&*book.0, &write.key).await.unwrap(), recorded);

    book.withdraw_terms("batch", "asg g").await.unwrap();
    recorded.remove("needs_grant");
    assert_eq!(get_one(&*book.0, &write.key).await.unwrap(), recorded);
}

#[test]
fn the_scaler_keeps_to_what_a_0_1_0_agent_has_built_in() {
    assert_eq!([SETTLE_TIME, SILENT_AFTER, DRAIN_EXPIRY].map(|time| time.as_secs()), [120, 180, 300]);
    let edges = "1 2 3 5 10 15 20 25 30 40 45 50 60 75 90 100 120 150 180 210 240 300 360 420 480 600 720 900 1200 \
                 1500 1800 2400 2700 3600 5400 7200 10800 14400 21600 28800 43200 86400";
    assert_eq!(WAIT_EDGES.map(|edge| edge.to_string()).join(" "), edges);
}

#[tokio::test]
async fn a_record_of_a_later_protocol_is_refused_with_both_versions() {
    let book = new_book();
    book.0.update("pool/one", &Update::default().set("format", Some(&2))).await.unwrap();
    let failure = book.read(&["pool/one".to_owned()]).await.unwrap_err();
    let said = "an agent's record has protocol version 2 and this release speaks version 1; upgrade Headcount";
    assert!(failure.message.starts_with(said), "{failure}");
}

#[tokio::test]
async fn a_kind_of_state_has_a_format_of_its_own() {
    let store = MemoryStore::default();
    let [first, second] = [1, 2].map(Format::state);
    assert_eq!(second.version_of(&Item::new()), Ok(None));
    let old = store.update("pool", &first.update()).await.unwrap().item;
    assert_eq!(second.version_of(&old), Ok(Some(1)));
    let new = store.update("pool", &second.update()).await.unwrap().item;
    assert_eq!(second.version_of(&new), Ok(Some(2)));
    assert!(first.version_of(&new).unwrap_err().message.contains("has format 2 and this release reads format 1"));
}

#[cfg(feature = "file")]
#[tokio::test]
async fn a_new_state_file_has_the_layout_that_a_0_1_0_agent_opens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    AgentBook(Arc::new(headcount_store::FileStore::new(&path))).publish_terms("p", "asg g", false).await.unwrap();

    let file = rusqlite::Connection::open(path).unwrap();
    assert_eq!(file.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(1_u32));
    let select = "SELECT fields FROM items WHERE key = 'terms#p' AND expires IS NULL";
    let fields: String = file.query_row(select, [], |row| row.get(0)).unwrap();
    assert_eq!(fields, r#"{"fleet":"\"asg g\"","format":"1","needs_grant":"false"}"#);
}
