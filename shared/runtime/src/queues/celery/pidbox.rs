//! Celery's remote control: a command goes to every node's mailbox, and the answers come to a queue of our own.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use headcount_core::Failure;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub const EXCHANGE: &str = "celery.pidbox";
/// A node's mailbox is its name and this.
pub const MAILBOX_SUFFIX: &str = ".celery.pidbox";
/// The broker removes a reply queue that we could not after this long.
pub const REPLY_QUEUE_TTL: Duration = Duration::from_secs(60);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(40);

#[async_trait]
pub trait Broker: Send + Sync {
    /// Declares a queue for answers, to which its own name is the routing key.
    async fn open(&self, reply_queue: &str) -> Result<Box<dyn Channel>, Failure>;
}

#[async_trait]
pub trait Channel: Send + Sync {
    /// The names of the nodes that have a mailbox. Some may be dead.
    fn nodes(&self) -> &[String];

    fn reply_exchange(&self) -> &'static str;

    /// Returns how many live nodes it has reached.
    async fn broadcast(&mut self, command: &str) -> Result<usize, Failure>;

    /// The answers that have come so far, or some of them.
    async fn receive(&mut self) -> Result<Vec<Reply>, Failure>;

    /// Deletes the reply queue. An answer that comes later is dropped.
    async fn close(&mut self) -> Result<(), Failure>;
}

pub struct Reply {
    pub ticket: String,
    pub body: Vec<u8>,
}

pub struct Command {
    pub method: &'static str,
    pub arguments: Value,
}

/// What the nodes of one name have answered to each command, in the commands' order.
pub type Said = Vec<Vec<Value>>;

pub struct Answers {
    pub by_node: BTreeMap<String, Said>,
    /// How many nodes were reached.
    pub reached: usize,
}

pub struct Pidbox {
    channel: Box<dyn Channel>,
    reply_queue: String,
    commands_sent: usize,
}

impl Pidbox {
    pub async fn open(broker: &dyn Broker) -> Result<Self, Failure> {
        let reply_queue = format!("headcount.reply.{:016x}", fastrand::u64(..));
        Ok(Self { channel: broker.open(&reply_queue).await?, reply_queue, commands_sent: 0 })
    }

    pub fn nodes(&self) -> &[String] {
        self.channel.nodes()
    }

    /// Each node carries out the commands in order. With no `destination` they are for all.
    pub async fn ask(&mut self, commands: &[Command], destination: Option<&[String]>) -> Result<Answers, Failure> {
        let first_ticket = self.commands_sent;
        let mut answers = Answers { by_node: BTreeMap::new(), reached: 0 };
        let mut awaited = 0;
        for Command { method, arguments } in commands {
            let command = json!({
                "method": method,
                "arguments": arguments,
                "destination": destination,
                "ticket": self.commands_sent.to_string(),
                "reply_to": { "exchange": self.channel.reply_exchange(), "routing_key": self.reply_queue },
            });
            self.commands_sent += 1;
            let listening = self.channel.broadcast(&command.to_string()).await?;
            let reached = destination.map_or(listening, <[String]>::len);
            answers.reached = answers.reached.max(reached);
            awaited += reached;
        }
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        while awaited > 0 && Instant::now() < deadline {
            let replies = self.channel.receive().await?;
            if replies.is_empty() {
                sleep(POLL_INTERVAL).await;
            }
            for Reply { ticket, body } in replies {
                let index = ticket.parse::<usize>().ok().and_then(|ticket| ticket.checked_sub(first_ticket));
                let Some(index) = index.filter(|&index| index < commands.len()) else { continue };
                awaited = awaited.saturating_sub(1);
                // One in another serializer than JSON leaves its node unheard.
                for (node, answer) in serde_json::from_slice::<BTreeMap<String, Value>>(&body).unwrap_or_default() {
                    answers.by_node.entry(node).or_insert_with(|| vec![Vec::new(); commands.len()])[index].push(answer);
                }
            }
        }
        Ok(answers)
    }

    pub async fn close(mut self) {
        // What is left expires.
        let _ = self.channel.close().await;
    }
}
