//! One contract for every store, and what is particular to DynamoDB.

#[path = "../../../shared/engine/tests/tick/formats/pools.rs"]
mod pools;

use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;
use futures::future::join_all;
use headcount_core::FailureKind;
use headcount_store::{FileStore, Item, MemoryStore, Store, Update, Updated};
use headcount_tests::aws::Fault;
use jiff::Timestamp;
use serde_json::json;

use crate::rig::{Rig, assert_says};

type Fields<'a> = &'a [(&'a str, Option<&'a str>)];

fn update(expect: Fields, set: Fields) -> Update {
    let owned =
        |fields: Fields| fields.iter().map(|&(name, value)| (name.to_owned(), value.map(str::to_owned))).collect();
    Update { expect: owned(expect), set: owned(set), expires: None }
}

fn item(fields: &[(&str, &str)]) -> Item {
    fields.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

async fn contract(store: &dyn Store) {
    let get = async |key: &str| store.get(&[key.to_owned()]).await.unwrap().remove(0);
    let write =
        async |key: &str, expect: Fields<'_>, set: Fields<'_>| store.update(key, &update(expect, set)).await.unwrap();
    let (won, lost) = (|item| Updated { applied: true, item }, |item| Updated { applied: false, item });

    assert_eq!(store.get(&[]).await, Ok(Vec::new()));
    assert_eq!(get("a").await, Item::new());
    assert_eq!(write("a", &[("x", Some("1"))], &[("x", Some("2"))]).await, lost(Item::new()));
    assert_eq!(
        write("a", &[("x", None)], &[("x", Some("1")), ("y", Some(""))]).await,
        won(item(&[("x", "1"), ("y", "")]))
    );
    assert_eq!(write("a", &[("x", Some("1")), ("y", None)], &[("x", Some("2"))]).await, lost(get("a").await));
    assert_eq!(write("a", &[("x", Some("1"))], &[("x", Some("2")), ("y", None)]).await, won(item(&[("x", "2")])));
    assert_eq!(write("a", &[], &[("x", None)]).await, won(Item::new()));

    let (key, name, value) = ("pool#asg it's \"é\"/1", "state size.#:", "a = :v0; DROP\n\u{1F980}");
    write(key, &[], &[(name, Some(value))]).await;
    assert_eq!(get(key).await, item(&[(name, value)]));
    for _ in 0..2 {
        store.delete(key).await.unwrap();
        assert_eq!(get(key).await, Item::new());
    }

    let expiring =
        Update { expires: Some(Timestamp::now() + Duration::from_secs(3600)), ..update(&[], &[("x", Some("1"))]) };
    assert_eq!(store.update("kept", &expiring).await.unwrap(), won(item(&[("x", "1")])));

    let keys = Vec::from_iter((0..250).map(|index| format!("k{index}")));
    let written = [0, 99, 100, 249];
    for index in written {
        write(&keys[index], &[], &[("key", Some(&keys[index]))]).await;
    }
    let expected =
        (0..250).map(|index| if written.contains(&index) { item(&[("key", &keys[index])]) } else { Item::new() });
    assert_eq!(store.get(&keys).await.unwrap(), Vec::from_iter(expected));

    let race = join_all(
        keys[..8].iter().map(async |name| write("lease", &[("holder", None)], &[("holder", Some(name))]).await),
    )
    .await;
    assert_eq!(race.iter().filter(|updated| updated.applied).count(), 1);
    assert!(race.iter().all(|updated| updated.item == race[0].item));
}

#[tokio::test]
async fn the_memory_store_keeps_the_contract() {
    contract(&MemoryStore::default()).await;
}

#[tokio::test]
async fn the_file_store_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract(&FileStore::new(folder.path().join("headcount.state"))).await;
}

#[tokio::test]
async fn dynamodb_keeps_the_contract_with_consistent_reads() {
    let rig = Rig::bare().await;
    contract(&*rig.aws.store(&rig.name)).await;
    assert!(rig.proxy.calls_of("GetItem").iter().all(|call| call.json()["ConsistentRead"] == true));
    let batches = Vec::from_iter(
        rig.proxy
            .calls_of("BatchGetItem")
            .iter()
            .map(|call| call.json()["RequestItems"][&rig.name]["ConsistentRead"].clone()),
    );
    assert_eq!(batches, [true; 3]);

    let kept = rig
        .account
        .aws
        .dynamodb_client()
        .get_item()
        .table_name(&rig.name)
        .key("pk", AttributeValue::S("kept".to_owned()));
    let expires: i64 = kept.send().await.unwrap().item.unwrap()["expires"].as_n().unwrap().parse().unwrap();
    assert!((3000..=3600).contains(&(expires - Timestamp::now().as_second())));
}

#[tokio::test]
async fn unprocessed_keys_are_asked_for_again_and_never_read_as_absent() {
    let rig = Rig::bare().await;
    let (store, keys) = (rig.aws.store(&rig.name), ["a".to_owned(), "b".to_owned()]);
    store.update("b", &update(&[], &[("x", Some("1"))])).await.unwrap();
    let put_off =
        Fault::Reply(json!({ "UnprocessedKeys": { &rig.name: { "Keys": [{ "pk": { "S": "b" } }] } } }).to_string());
    rig.proxy.inject_once("BatchGetItem", put_off.clone());
    assert_eq!(store.get(&keys).await, Ok(vec![Item::new(), item(&[("x", "1")])]));
    rig.proxy.inject("BatchGetItem", put_off);
    assert_eq!(store.get(&keys).await.unwrap_err().kind, FailureKind::Throttled);
}

#[tokio::test]
async fn a_missing_table_is_missing() {
    let rig = Rig::bare().await;
    let failure = rig.aws.store("no-such-table").update("a", &update(&[], &[("x", Some("1"))])).await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::Missing);
    assert_says(failure, &["dynamodb:UpdateItem", "no-such-table"]);
}

#[tokio::test]
async fn a_table_that_0_1_0_wrote_opens_whole() {
    let rig = Rig::bare().await;
    for (key, mut item) in pools::items() {
        item.insert("pk".to_owned(), key);
        let attributes = item.into_iter().map(|(name, text)| (name, AttributeValue::S(text))).collect();
        let request = rig.account.aws.dynamodb_client().put_item().table_name(&rig.name).set_item(Some(attributes));
        request.send().await.unwrap();
    }
    pools::assert_opens_whole(rig.aws.store(&rig.name)).await;
}
