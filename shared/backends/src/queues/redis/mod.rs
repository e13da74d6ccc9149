//! Jobs in Redis: a list, a stream's group, or a queue of Celery, Sidekiq or RQ.

mod celery;
mod rq;
mod server;
mod sidekiq;
mod stream;

use async_trait::async_trait;
use headcount_core::config::{Pool, RedisLayout, RedisQueue, WorkerMode};
use headcount_core::{Failure, QueueReading};
use headcount_engine::{Advice, Queue, QueueExtras};
use redis::pipe;

use crate::Context;
use crate::failures::{REPLY_TIME, too_slow};
use server::{Server, Session};

/// The most entries that are looked through for one count. Beyond it, the count is a lower bound.
const MOST_ENTRIES: usize = 10_000;

/// A scheduled job counts as delayed from this many seconds before its time. One that is days off keeps no worker.
const DUE_SOON_S: i64 = 120;

pub struct Redis {
    settings: RedisQueue,
    server: Server,
}

impl Redis {
    pub fn new(settings: &RedisQueue, context: &Context) -> Self {
        Self { settings: settings.clone(), server: Server::new(settings, context) }
    }

    async fn count(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        let (session, settings) = (&mut self.server.connect().await?, &self.settings);
        match settings.layout() {
            RedisLayout::List => list(session, settings).await,
            RedisLayout::Stream => stream::read(session, settings, extras).await,
            RedisLayout::Celery => celery::read(session, settings, &self.server).await,
            RedisLayout::Sidekiq => sidekiq::read(session, settings, extras).await,
            RedisLayout::Rq => rq::read(session, settings).await,
        }
    }

    /// Redis drops a list when it empties, so only the frameworks' own records can show a misspelt name.
    async fn is_known(&self) -> Result<bool, Failure> {
        let (mut session, name) = (self.server.connect().await?, &self.settings.name);
        let mut ask = pipe();
        match self.settings.layout() {
            RedisLayout::Celery => ask.exists(session.key(&format!("_kombu.binding.{name}"))),
            RedisLayout::Sidekiq => ask.sismember(session.key("queues"), name),
            RedisLayout::Rq => ask.sismember(session.key("queues"), session.key(&format!("queue:{name}"))),
            RedisLayout::List | RedisLayout::Stream => return Ok(true),
        };
        session.ask(&ask).await.map(|(known,)| known)
    }
}

async fn list(session: &mut Session, settings: &RedisQueue) -> Result<QueueReading, Failure> {
    // In the order in which jobs move, so that one that moves between the two counts is not missed.
    let keys = [&settings.name].into_iter().chain(&settings.processing);
    let lengths = session.lengths(keys.cloned()).await?;
    Ok(QueueReading {
        waiting: lengths.iter().take(1).sum(),
        running: lengths.get(1).copied(),
        ..QueueReading::default()
    })
}

fn too_many(what: &str) -> String {
    format!("only the first {MOST_ENTRIES} of {what} were looked through")
}

#[async_trait]
impl Queue for Redis {
    async fn read(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        tokio::time::timeout(REPLY_TIME, self.count(extras)).await.map_err(|_| too_slow(&self.server.source))?
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let (RedisQueue { name, processing, acks_late, .. }, layout) = (&self.settings, self.settings.layout());
        let mut advice = Vec::new();
        if layout == RedisLayout::List && processing.is_none() && pool.workers == WorkerMode::Unknown {
            advice.push(Advice::warning(
                format!("a job leaves the list {name:?} when it starts, so it never shows that the workers are idle"),
                "set processing to the list that workers move jobs into, set the layout of the framework in use, \
                 or set workers = \"agent\"",
            ));
        }
        if layout == RedisLayout::Celery && !acks_late {
            advice.push(Advice::warning(
                "Celery acknowledges a task before it runs, so any busy worker of this broker holds the pool, and one \
                 without heartbeats cannot be seen",
                "set task_acks_late in Celery, and acks_late = true here",
            ));
        }
        if let Ok(Ok(false)) = tokio::time::timeout(REPLY_TIME, self.is_known()).await {
            advice.push(Advice::warning(
                format!("no queue {name:?} has been used in this database, and a misspelt one would look empty"),
                "check the name, the prefix and the database's number",
            ));
        }
        advice
    }
}
