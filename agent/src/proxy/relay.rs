//! Passes each of the worker's calls on, and tells the agent's loop of those that take or settle the pool's messages.

use std::sync::Arc;
use std::time::Duration;

use headcount_agent_loop::proxy::{Handle, Receive};
use http::StatusCode;

use super::replies::{self, RECEIVES, Reply, SENT};
use super::request::Request;
use super::upstream::is_at_port;
use super::{Access, Sqs};

/// SQS's own limits. Checking them here keeps a wrong call from being mended by the proxy's changes to it.
const RECEIVE_LIMITS: [(&str, u64, u64); 3] =
    [("MaxNumberOfMessages", 1, 10), ("WaitTimeSeconds", 0, 20), ("VisibilityTimeout", 0, MAX_VISIBILITY_S)];
const MAX_VISIBILITY_S: u64 = 12 * 3600;
/// Keeps a worker from spinning on a queue that is closed to it.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

pub struct Relay {
    pub sqs: Arc<Sqs>,
    pub handle: Handle<Sqs>,
    pub access: Access,
}

impl Relay {
    pub(super) async fn answer(&self, mut request: Request, path: &str) -> Reply {
        let queue = self.locate(&mut request, path);
        match (request.action.as_str(), queue) {
            ("ReceiveMessage", Some(queue)) => self.receive(queue, request).await,
            ("ReceiveMessage", None) if !self.handle.may_receive_elsewhere().await => {
                tokio::time::sleep(REFUSAL_PAUSE).await;
                replies::no_messages(request.protocol)
            }
            ("DeleteMessage" | "DeleteMessageBatch", Some(_)) => self.settle(&request, true).await,
            ("ChangeMessageVisibility" | "ChangeMessageVisibilityBatch", Some(_)) => self.settle(&request, false).await,
            ("GetQueueUrl" | "CreateQueue" | "ListQueues", _) if request.follows_queue_urls() => {
                self.with_local_urls(self.sqs.send(&request).await)
            }
            _ => self.sqs.send(&request).await,
        }
    }

    /// Which of the pool's queues the call is for. A URL on the proxy is replaced by the real one.
    fn locate(&self, request: &mut Request, path: &str) -> Option<usize> {
        // Old clients name the queue only by sending the call to its URL, which ends in an account and a name.
        let by_path =
            || (path.split_terminator('/').count() > 2).then(|| format!("http://{}{path}", self.access.address));
        let url = request.text("QueueUrl").map(str::to_owned).or_else(by_path)?;
        let index = self.sqs.queues.iter().position(|queue| queue.is_at(&url));
        if is_at_port(&url, self.access.address.port()) {
            let queue = &self.sqs.queues[index.unwrap_or(0)];
            let origin: Vec<&str> = queue.url.split('/').take(3).collect();
            let path: Vec<&str> = url.split('/').skip(3).filter(|segment| !self.access.has_secret(segment)).collect();
            request.set("QueueUrl", index.map_or_else(|| [origin, path].concat().join("/"), |_| queue.url.clone()));
        }
        index
    }

    async fn receive(&self, queue: usize, mut request: Request) -> Reply {
        let protocol = request.protocol;
        for (name, least, most) in RECEIVE_LIMITS {
            if request.has(name) && !request.number(name).is_some_and(|value| (least..=most).contains(&value)) {
                let problem = format!("{name} must be from {least} to {most}");
                return replies::error(protocol, StatusCode::BAD_REQUEST, "InvalidParameterValue", &problem);
            }
        }
        request.ask_for(SENT);
        request.ask_for(RECEIVES);
        // It would make a later part of a split poll pass for a retry of the first.
        request.remove("ReceiveRequestAttemptId");
        let defaults = &self.sqs.queues[queue];
        let receive = Receive {
            queue,
            most: request.number("MaxNumberOfMessages").map_or(1, |most| most as u32),
            wait: request.number("WaitTimeSeconds").map_or(defaults.wait, Duration::from_secs),
            visibility: request.number("VisibilityTimeout").map_or(defaults.visibility, Duration::from_secs),
            request,
        };
        self.handle.receive(receive).await.unwrap_or_else(|| replies::no_messages(protocol))
    }

    /// A message stays the worker's until SQS has taken the call, so that no release can overtake a delete.
    async fn settle(&self, request: &Request, deletes: bool) -> Reply {
        let entries = request.entries();
        if deletes {
            entries.iter().for_each(|entry| self.handle.deleting(entry.receipt.clone()));
        }
        let reply = self.sqs.send(request).await;
        let failed = match request.action.ends_with("Batch") {
            true => replies::failed_ids(request.protocol, reply.body()),
            false => Some(Vec::new()),
        };
        let Some(failed) = failed.filter(|_| reply.status().is_success()) else { return reply };
        for entry in entries.into_iter().filter(|entry| entry.id.as_ref().is_none_or(|id| !failed.contains(id))) {
            if deletes {
                self.handle.deleted(entry.receipt);
            } else if let Some(seconds) = entry.visibility {
                self.handle.hidden(entry.receipt, Duration::from_secs(seconds.min(MAX_VISIBILITY_S)));
            }
        }
        reply
    }

    fn with_local_urls(&self, reply: Reply) -> Reply {
        reply.map(|body| {
            let mut text = String::from_utf8_lossy(&body).into_owned();
            for queue in &self.sqs.queues {
                let local = self.access.local_url(&queue.url);
                // With what ends it in JSON or XML, since one queue's URL may begin another's.
                for end in ['"', '<'] {
                    text = text.replace(&format!("{}{end}", queue.url), &format!("{local}{end}"));
                }
            }
            text.into()
        })
    }
}
