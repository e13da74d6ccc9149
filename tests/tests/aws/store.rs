//! The contract of a store in memory, in a file and in DynamoDB, and what is particular to DynamoDB.

#[path = "../../../shared/engine/tests/tick/formats/pools.rs"]
mod pools;

use aws_sdk_dynamodb::types::AttributeValue;
use headcount_core::FailureKind;
use headcount_store::{FileStore, Item, MemoryStore};
use headcount_tests::aws::Fault;
use headcount_tests::contract::store::{contract, item, update};
use jiff::Timestamp;
use serde_json::json;

use crate::rig::{Rig, assert_says};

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
