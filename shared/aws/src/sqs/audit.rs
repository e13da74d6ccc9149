//! Sends audit entries to a queue, one JSON message each.

use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_sqs::types::{BatchResultErrorEntry, SendMessageBatchRequestEntry as Message};
use headcount_core::Failure;
use headcount_core::spec::Problems;
use headcount_engine::{Audit, AuditEntry};

use super::{Located, SqsQueue, located, sqs_problem, sqs_queue_name};
use crate::{Aws, call};

/// `SendMessageBatch` has no IAM action of its own.
const SEND: &str = "sqs:SendMessage";
const MESSAGES_PER_CALL: usize = 10;
const BYTES_PER_CALL: usize = 256 << 10;

/// The IAM actions that sending to this queue calls.
pub fn actions(address: &str) -> Vec<&'static str> {
    [SEND].into_iter().chain(located::action(address)).collect()
}

/// Checks a pool's `audit_queue`, beside the SQS queues that hold its jobs.
pub fn check<'a>(address: &str, mut job_queues: impl Iterator<Item = &'a SqsQueue>, problems: &mut Problems) {
    problems.0.extend(sqs_problem("audit_queue", address));
    let name = sqs_queue_name(address);
    if job_queues.any(|queue| sqs_queue_name(&queue.url) == name) {
        let problem = format!("audit_queue ({name:?}) is also a job queue");
        problems.add(&["audit_queue"], problem, "send audit entries to another queue");
    }
}

impl Aws {
    pub fn audit(&self, address: &str) -> Arc<dyn Audit> {
        Arc::new(AuditQueue(Located::new(self, address)))
    }
}

struct AuditQueue(Located);

#[async_trait]
impl Audit for AuditQueue {
    async fn send(&self, entries: &[AuditEntry]) -> Result<(), Failure> {
        let messages = entries.iter().map(|entry| self.message(entry)).collect::<Result<Vec<_>, _>>()?;
        let mut rejected = Vec::new();
        for mut batch in batches(messages) {
            let (ours, theirs): (Vec<_>, Vec<_>) =
                self.send_batch(&batch).await?.into_iter().partition(|error| error.sender_fault);
            rejected.extend(ours);
            batch.retain(|message| theirs.iter().any(|error| error.id == message.id));
            if !batch.is_empty() {
                rejected.extend(self.send_batch(&batch).await?);
            }
        }
        rejected.first().map_or(Ok(()), |error| {
            let lost = rejected.len();
            let all = entries.len();
            let why = error.message().unwrap_or(&error.code);
            Err(Failure::refused(format!("{SEND} on {} lost {lost} of {all} audit entries ({why})", self.0)))
        })
    }
}

impl AuditQueue {
    fn message(&self, entry: &AuditEntry) -> Result<Message, Failure> {
        let id = format!("{:032x}", fastrand::u128(..));
        let mut message = Message::builder().message_body(serde_json::to_string(entry).map_err(Failure::refused)?);
        if self.0.is_fifo() {
            // A group's id takes up to 128 printable ASCII characters.
            let group = entry.pool.chars().map(|c| if c.is_ascii_graphic() { c } else { '_' }).take(128);
            message = message.message_group_id(group.collect::<String>()).message_deduplication_id(&id);
        }
        message.id(id).build().map_err(Failure::refused)
    }

    /// Returns the messages that were rejected.
    async fn send_batch(&self, batch: &[Message]) -> Result<Vec<BatchResultErrorEntry>, Failure> {
        let request = self.0.aws.sqs_client().send_message_batch().queue_url(self.0.url().await?);
        Ok(call(SEND, &self.0, request.set_entries(Some(batch.to_vec())).send()).await?.failed)
    }
}

fn batches(messages: Vec<Message>) -> Vec<Vec<Message>> {
    let mut batches: Vec<Vec<Message>> = Vec::new();
    for message in messages {
        let bytes =
            |batch: &[Message]| batch.iter().chain([&message]).map(|each| each.message_body.len()).sum::<usize>();
        match batches.last_mut() {
            Some(batch) if batch.len() < MESSAGES_PER_CALL && bytes(batch) <= BYTES_PER_CALL => batch.push(message),
            _ => batches.push(vec![message]),
        }
    }
    batches
}
