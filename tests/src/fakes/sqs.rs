//! An SQS queue that never runs dry and answers after a fixed round trip. An emulator's own delays would drown that.
//!
//! As AWS documents, a FIFO receive takes as many messages of one group as it can, and a group with a message in flight
//! gives no more. Leases never end.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::serve::ListenerExt;
use headcount_store::lock;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

const GROUPS: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub is_fifo: bool,
    pub has_dead_letter_queue: bool,
    pub round_trip: Duration,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub calls: u64,
    pub deleted: u64,
}

pub struct EndlessQueue {
    pub endpoint: String,
    pub url: String,
    messages: Arc<Mutex<Messages>>,
    server: JoinHandle<()>,
}

struct Messages {
    shape: Shape,
    counts: Counts,
    delivered: u64,
    free_groups: VecDeque<usize>,
    /// The receipts in flight, by group.
    in_flight: Vec<BTreeSet<String>>,
}

impl EndlessQueue {
    pub async fn start(shape: Shape) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        let messages = Arc::new(Mutex::new(Messages {
            shape,
            counts: Counts::default(),
            delivered: 0,
            free_groups: (0..GROUPS).collect(),
            in_flight: vec![BTreeSet::new(); GROUPS],
        }));
        let app = axum::Router::new().fallback(answer).with_state(Arc::clone(&messages));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = tokio::spawn(async { drop(axum::serve(listener, app).await) });
        let url = format!("{endpoint}/1/jobs{}", if shape.is_fifo { ".fifo" } else { "" });
        Ok(Self { endpoint, url, messages, server })
    }

    pub fn counts(&self) -> Counts {
        lock(&self.messages).counts
    }
}

impl Drop for EndlessQueue {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(State(messages): State<Arc<Mutex<Messages>>>, headers: HeaderMap, body: Bytes) -> String {
    let one_way = lock(&messages).shape.round_trip / 2;
    let target = headers.get("x-amz-target").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let request = serde_json::from_slice(&body).unwrap_or_default();
    sleep(one_way).await;
    let reply = lock(&messages).answer(target.trim_start_matches("AmazonSQS."), &request);
    sleep(one_way).await;
    reply.to_string()
}

impl Messages {
    fn answer(&mut self, action: &str, request: &Value) -> Value {
        self.counts.calls += 1;
        let entries = request["Entries"].as_array().map_or(std::slice::from_ref(request), Vec::as_slice);
        match action {
            "GetQueueAttributes" => {
                let mut attributes = json!({ "VisibilityTimeout": "30" });
                if self.shape.has_dead_letter_queue {
                    attributes["RedrivePolicy"] = json!({ "maxReceiveCount": 5 }).to_string().into();
                }
                return json!({ "Attributes": attributes });
            }
            "ReceiveMessage" => return self.receive(request["MaxNumberOfMessages"].as_u64().unwrap_or(1)),
            "DeleteMessage" | "DeleteMessageBatch" => {
                entries.iter().filter_map(|entry| entry["ReceiptHandle"].as_str()).for_each(|it| self.delete(it));
            }
            _ => {}
        }
        json!({ "Successful": Vec::from_iter(entries.iter().map(|entry| json!({ "Id": entry["Id"] }))), "Failed": [] })
    }

    fn receive(&mut self, most: u64) -> Value {
        let Some(group) = self.free_groups.pop_front() else { return json!({}) };
        let deliver = |_| {
            self.delivered += 1;
            let id = format!("{group}-{}", self.delivered);
            self.in_flight[group].insert(id.clone());
            let attributes =
                if self.shape.is_fifo { json!({ "MessageGroupId": group.to_string() }) } else { json!({}) };
            json!({ "MessageId": id, "ReceiptHandle": id, "Body": "job", "Attributes": attributes })
        };
        json!({ "Messages": Vec::from_iter((0..most).map(deliver)) })
    }

    fn delete(&mut self, receipt: &str) {
        let Some(group) = receipt.split_once('-').and_then(|(group, _)| group.parse::<usize>().ok()) else { return };
        if self.in_flight[group].remove(receipt) {
            self.counts.deleted += 1;
            if self.in_flight[group].is_empty() {
                self.free_groups.push_back(group);
            }
        }
    }
}
