//! Celery's remote control over RabbitMQ's management API, which can publish and get a few small messages.

use async_trait::async_trait;
use headcount_core::{Failure, FailureKind};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::RabbitMq;
use crate::queues::celery::pidbox::{self, Broker, Channel, EXCHANGE, MAILBOX_SUFFIX, REPLY_QUEUE_TTL};
use crate::web::Reply;

const REPLIES_PER_CALL: usize = 200;
const PERMISSIONS: &str = "let the user write to celery.pidbox, and configure and read headcount.reply.*";

struct RabbitChannel {
    broker: RabbitMq,
    nodes: Vec<String>,
    reply_queue: String,
}

#[derive(Deserialize)]
struct Binding {
    destination: String,
}

#[derive(Deserialize)]
struct Message {
    payload: String,
    properties: Value,
}

/// A mailbox is deleted when its node disconnects, so none is stale.
async fn nodes(broker: &RabbitMq) -> Result<Vec<String>, Failure> {
    let path = ["exchanges", &broker.settings.vhost, EXCHANGE, "bindings", "source"];
    let reply = broker.call(Method::GET, &path).await?.send().await?;
    // No node has ever declared the exchange.
    if reply.status == StatusCode::NOT_FOUND {
        return Ok(Vec::new());
    }
    let bindings: Vec<Binding> = allowed(reply)?.json()?;
    Ok(bindings.iter().filter_map(|it| it.destination.strip_suffix(MAILBOX_SUFFIX)).map(str::to_owned).collect())
}

fn allowed(reply: Reply) -> Result<Reply, Failure> {
    reply.ok().map_err(|it| if it.kind == FailureKind::Denied { it.with_fix(PERMISSIONS) } else { it })
}

impl RabbitChannel {
    async fn send(&self, method: Method, kind: &str, rest: &[&str], body: &Value) -> Result<Reply, Failure> {
        let path = [&[kind, &self.broker.settings.vhost], rest].concat();
        allowed(self.broker.call(method, &path).await?.json(body).send().await?)
    }
}

#[async_trait]
impl Broker for RabbitMq {
    async fn open(&self, reply_queue: &str) -> Result<Box<dyn Channel>, Failure> {
        let channel =
            RabbitChannel { broker: self.clone(), nodes: nodes(self).await?, reply_queue: reply_queue.to_owned() };
        if !channel.nodes.is_empty() {
            // RabbitMQ 4 is ending its support for transient queues that are not exclusive.
            let arguments = json!({ "x-queue-type": "classic", "x-expires": REPLY_QUEUE_TTL.as_secs() * 1000 });
            let queue = json!({ "durable": true, "arguments": arguments });
            channel.send(Method::PUT, "queues", &[reply_queue], &queue).await?;
        }
        Ok(Box::new(channel))
    }
}

#[async_trait]
impl Channel for RabbitChannel {
    fn nodes(&self) -> &[String] {
        &self.nodes
    }

    /// The default exchange, to which every queue is bound.
    fn reply_exchange(&self) -> &'static str {
        ""
    }

    async fn broadcast(&mut self, command: &str) -> Result<usize, Failure> {
        if !self.nodes.is_empty() {
            let message = json!({
                "routing_key": "",
                "payload": command,
                "payload_encoding": "string",
                "properties": { "content_type": "application/json", "content_encoding": "utf-8", "headers": { "clock": 0 } },
            });
            self.send(Method::POST, "exchanges", &[EXCHANGE, "publish"], &message).await?;
        }
        Ok(self.nodes.len())
    }

    async fn receive(&mut self) -> Result<Vec<pidbox::Reply>, Failure> {
        let request = json!({ "count": REPLIES_PER_CALL, "ackmode": "ack_requeue_false", "encoding": "auto" });
        let messages: Vec<Message> =
            self.send(Method::POST, "queues", &[&self.reply_queue, "get"], &request).await?.json()?;
        let reply = |Message { payload, properties }| {
            Some(pidbox::Reply { ticket: properties["headers"]["ticket"].as_str()?.to_owned(), body: payload.into() })
        };
        Ok(messages.into_iter().filter_map(reply).collect())
    }

    async fn close(&mut self) -> Result<(), Failure> {
        if !self.nodes.is_empty() {
            let path = ["queues", &self.broker.settings.vhost, &self.reply_queue];
            self.broker.call(Method::DELETE, &path).await?.send().await?.ok()?;
        }
        Ok(())
    }
}
