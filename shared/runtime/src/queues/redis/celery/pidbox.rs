//! Celery's remote control as kombu carries it over Redis: commands by PUBLISH, and answers in a list.

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use headcount_core::Failure;
use redis::pipe;
use serde_json::{Value, json};

use super::bindings;
use crate::queues::celery::pidbox::{Broker, Channel, EXCHANGE, MAILBOX_SUFFIX, REPLY_QUEUE_TTL, Reply};
use crate::queues::redis::server::{CONNECTION_BYTES, Server, Session};

/// Not Celery's own, so that its bindings can expire, and so that no mistake of ours breaks others' answers.
const REPLY_EXCHANGE: &str = "reply.headcount.pidbox";
const REPLIES_PER_CALL: usize = 32;

pub struct RedisBroker {
    pub server: Arc<Server>,
    pub queue: String,
}

struct RedisChannel {
    server: Arc<Server>,
    session: Session,
    nodes: Vec<String>,
    reply_list: String,
    reply_binding: String,
}

#[async_trait]
impl Broker for RedisBroker {
    async fn open(&self, reply_queue: &str) -> Result<Box<dyn Channel>, Failure> {
        let mut session = self.server.connect().await?;
        let mailboxes = bindings::of(&mut session, EXCHANGE).await?;
        let mailboxes = mailboxes.iter().filter_map(|binding| bindings::split_fanout(binding));
        let separator = match mailboxes.clone().next() {
            Some((separator, _)) => separator.to_owned(),
            None => bindings::separators(&mut session, &self.queue).await?.swap_remove(0),
        };
        let nodes = mailboxes.filter_map(|(_, mailbox)| mailbox.strip_suffix(MAILBOX_SUFFIX)).map(str::to_owned);

        let reply_binding = [reply_queue, "", reply_queue].join(&separator);
        let key = bindings::key(&session, REPLY_EXCHANGE);
        let mut bind = pipe();
        bind.atomic().sadd(&key, &reply_binding).expire(&key, REPLY_QUEUE_TTL.as_secs().cast_signed());
        session.query::<()>(&bind).await?;
        Ok(Box::new(RedisChannel {
            server: Arc::clone(&self.server),
            nodes: nodes.collect(),
            reply_list: session.key(reply_queue),
            reply_binding,
            session,
        }))
    }
}

impl RedisChannel {
    /// A large fleet's answers are more than one connection takes in.
    async fn session(&mut self) -> Result<&mut Session, Failure> {
        if self.session.received() > CONNECTION_BYTES / 4 {
            self.session = self.server.connect().await?;
        }
        Ok(&mut self.session)
    }
}

#[async_trait]
impl Channel for RedisChannel {
    fn nodes(&self) -> &[String] {
        &self.nodes
    }

    fn reply_exchange(&self) -> &'static str {
        REPLY_EXCHANGE
    }

    async fn broadcast(&mut self, command: &str) -> Result<usize, Failure> {
        let message = json!({
            "body": BASE64_STANDARD.encode(command),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {},
            "properties": {
                "body_encoding": "base64",
                "delivery_tag": self.reply_list,
                "delivery_info": { "exchange": EXCHANGE, "routing_key": "" },
            },
        });
        let topic = self.session.key(&format!("/{}.{EXCHANGE}", self.server.database()));
        self.session().await?.one(pipe().publish(topic, message.to_string())).await
    }

    async fn receive(&mut self) -> Result<Vec<Reply>, Failure> {
        let mut commands = pipe();
        for _ in 0..REPLIES_PER_CALL {
            commands.rpop(&self.reply_list, None);
        }
        let messages: Vec<Option<Vec<u8>>> = self.session().await?.query(&commands).await?;
        Ok(messages.iter().flatten().filter_map(|message| reply(message)).collect())
    }

    async fn close(&mut self) -> Result<(), Failure> {
        let mut commands = pipe();
        commands.srem(bindings::key(&self.session, REPLY_EXCHANGE), &self.reply_binding).del(&self.reply_list);
        self.session().await?.query(&commands).await
    }
}

fn reply(message: &[u8]) -> Option<Reply> {
    let message: Value = serde_json::from_slice(message).ok()?;
    let ticket = message["headers"]["ticket"].as_str()?.to_owned();
    Some(Reply { ticket, body: BASE64_STANDARD.decode(message["body"].as_str()?).ok()? })
}
