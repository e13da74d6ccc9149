//! The audit queue.

use headcount_core::Summary;
use headcount_engine::AuditEntry;
use headcount_tests::aws::{Fault, unique};
use serde_json::{Value, json};

use crate::rig::{EAGER, Rig, assert_says};

async fn entries_in(rig: &Rig, url: &str) -> Vec<Value> {
    let mut entries = Vec::new();
    loop {
        let messages = rig.account.receive(url, usize::MAX).await.unwrap();
        if messages.is_empty() {
            return entries;
        }
        entries.extend(messages.iter().map(|message| serde_json::from_str::<Value>(message.body().unwrap()).unwrap()));
        rig.account.delete(url, &messages).await.unwrap();
    }
}

fn entry(rig: &Rig, done: String) -> AuditEntry {
    let (pool, rule) = ("jobs".to_owned(), "steps".to_owned());
    AuditEntry {
        format: 1,
        time: rig.now(),
        pool,
        rule,
        seen: Summary::default(),
        done,
        outcome: None,
        reason: String::new(),
        reasons: Vec::new(),
    }
}

#[tokio::test]
async fn every_action_sends_one_entry() {
    let rig = Rig::with_group(0).await;
    let name = unique("audit");
    let url = rig.account.create_queue(&name, &[]).await.unwrap();
    let engine = rig.engine(&format!("{EAGER}audit_queue = '{name}'"));
    rig.tick(&engine).await;
    assert_eq!(entries_in(&rig, &url).await.len(), 3, "the tag, the suspension and the protection of new instances");

    rig.send(20).await;
    let decision = rig.tick(&engine).await;
    let [grown] = &entries_in(&rig, &url).await[..] else { panic!("not one entry") };
    assert_eq!(
        [&grown["time"], &grown["pool"], &grown["seen"]["waiting"], &grown["done"], &grown["reason"]],
        [&json!(decision.at), &json!("jobs"), &json!(20), &json!("resize from 0 to 2"), &json!(decision.why())]
    );

    rig.work_off().await;
    rig.ticks(&engine, 2).await;
    let actions: Vec<Value> = entries_in(&rig, &url).await.iter().map(|entry| entry["action"].clone()).collect();
    assert_eq!(actions, ["release", "release"]);
}

#[tokio::test]
async fn a_fifo_queue_gets_entries_in_order_and_in_batches() {
    let rig = Rig::bare().await;
    let url = rig.account.create_queue(&format!("{}.fifo", unique("audit")), &[]).await.unwrap();
    let texts: Vec<String> = (0..23).map(|index| (index / 2).to_string()).collect();
    rig.aws.audit(&url).send(&Vec::from_iter(texts.iter().map(|text| entry(&rig, text.clone())))).await.unwrap();
    assert_eq!(Vec::from_iter(entries_in(&rig, &url).await.iter().map(|entry| entry["done"].clone())), texts);
    assert_eq!(rig.proxy.count("SendMessageBatch"), 3);
}

#[tokio::test]
async fn large_entries_are_split_by_size() {
    let rig = Rig::bare().await;
    rig.aws.audit(&rig.url).send(&vec![entry(&rig, "x".repeat(100_000)); 3]).await.unwrap();
    assert_eq!((rig.proxy.count("SendMessageBatch"), entries_in(&rig, &rig.url).await.len()), (2, 3));
}

#[tokio::test]
async fn an_entry_that_sqs_dropped_is_sent_again_and_one_that_it_rejected_is_reported() {
    let rig = Rig::bare().await;
    let mut first = true;
    rig.proxy.intercept(move |call| {
        let failed = |index: usize, ours| json!({ "Id": call.json()["Entries"][index]["Id"], "SenderFault": ours, "Code": "Nope" });
        std::mem::take(&mut first).then(|| Fault::Reply(json!({ "Successful": [], "Failed": [failed(0, true), failed(1, false)] }).to_string()))
    });
    let entries = ["rejected", "dropped", "taken"].map(|done| entry(&rig, done.to_owned()));
    assert_says(rig.aws.audit(&rig.url).send(&entries).await.unwrap_err(), &["lost 1 of 3", "Nope"]);
    assert_eq!(Vec::from_iter(entries_in(&rig, &rig.url).await.iter().map(|entry| entry["done"].clone())), ["dropped"]);
}

#[tokio::test]
async fn a_broken_audit_queue_is_reported_and_stops_nothing() {
    let rig = Rig::with_group(0).await;
    let report = rig.engine("audit_queue = 'no-such-queue'").tick().await.remove(0);
    assert_says(&report.errors[0], &["queue no-such-queue"]);
    assert_eq!(rig.desired().await, 1);
}
