//! Jobs in Redis: a list, a stream's group, or a queue of Celery, Sidekiq or RQ.

mod bodies;
mod celery;
mod clients;
mod rq;
mod server;
mod settings;
mod sidekiq;
mod stream;

use std::sync::Arc;

use async_trait::async_trait;
use headcount_core::spec::{Pool, WorkerMode};
use headcount_core::{Failure, QueueReading, Timestamp};
use headcount_engine::{Advice, Queue, QueueExtras};
use redis::pipe;

use super::acknowledged_early;
use crate::Context;
use crate::failures::{REPLY_TIMEOUT, too_slow};
use celery::Heartbeats;
use server::{Server, Session};
pub use settings::{RedisLayout, RedisQueue};

/// A delayed job is due soon from this many seconds before its time.
const DUE_SOON_S: i64 = 120;

pub struct Redis {
    settings: RedisQueue,
    server: Server,
    heartbeats: Arc<Heartbeats>,
}

impl Redis {
    pub fn new(settings: &RedisQueue, context: &Context) -> Self {
        let heartbeats = context.shared(format!("{} {:?}", settings.url, settings.username));
        Self { settings: settings.clone(), server: Server::new(settings, context), heartbeats }
    }

    async fn count(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        let session = &mut self.server.connect().await?;
        let settings = &self.settings;
        match settings.layout() {
            RedisLayout::List => list(session, settings).await,
            RedisLayout::Stream => stream::read(session, settings, extras).await,
            RedisLayout::Celery => {
                let mut reading = celery::read(session, settings).await?;
                if reading.is_quiet() && !settings.acks_late {
                    reading.may_be_busy = self.heartbeats.why_maybe_busy(&self.server, settings).await?;
                }
                Ok(reading)
            }
            RedisLayout::Sidekiq => sidekiq::read(session, settings, extras).await,
            RedisLayout::Rq => rq::read(session, settings).await,
        }
    }

    /// Redis drops a list when it empties, so only the frameworks' own records can show a misspelt name.
    async fn is_known(&self) -> Result<bool, Failure> {
        let mut session = self.server.connect().await?;
        let name = &self.settings.name;
        let mut ask = pipe();
        match self.settings.layout() {
            RedisLayout::Celery => ask.exists(session.key(&format!("_kombu.binding.{name}"))),
            RedisLayout::Sidekiq => ask.sismember(session.key("queues"), name),
            RedisLayout::Rq => ask.sismember(session.key("queues"), session.key(&format!("queue:{name}"))),
            RedisLayout::List | RedisLayout::Stream => return Ok(true),
        };
        session.query(&ask).await.map(|(known,)| known)
    }

    /// What the server shows of workers that let go of a job before they run it.
    async fn early_acknowledgement(&self) -> Result<Option<Advice>, Failure> {
        let mut session = self.server.connect().await?;
        let name = &self.settings.name;
        Ok(match self.settings.layout() {
            RedisLayout::List => {
                let (is_celerys,): (bool,) =
                    session.query(pipe().exists(session.key(&format!("_kombu.binding.{name}")))).await?;
                let evidence = format!("the list {name:?} is Celery's, which acknowledges a task before it runs");
                is_celerys.then(|| acknowledged_early(&evidence, "set layout = \"celery\""))
            }
            RedisLayout::Stream => {
                let has_noack = stream::reads_without_acknowledging(&mut session, &self.settings).await?;
                let evidence = format!("no consumer of {name:?} has held an entry that it read, as under NOACK");
                has_noack.then(|| acknowledged_early(&evidence, "acknowledge each entry after its job"))
            }
            RedisLayout::Celery | RedisLayout::Sidekiq | RedisLayout::Rq => None,
        })
    }
}

async fn list(session: &mut Session, settings: &RedisQueue) -> Result<QueueReading, Failure> {
    // In the order in which jobs move, so that one that moves between the two counts is not missed.
    let keys = [&settings.name].into_iter().chain(&settings.processing);
    let lengths = session.lengths(keys.cloned()).await?;
    Ok(QueueReading {
        waiting: lengths.iter().take(1).sum(),
        running: lengths.get(1).copied(),
        // Only a worker puts back the job of one that died.
        needs_worker: lengths.get(1).is_some_and(|&taken| taken > 0),
        ..QueueReading::default()
    })
}

/// Counts a job as delayed, unless it is due. Returns whether it did.
fn count_delayed(due_second: i64, reading: &mut QueueReading) -> bool {
    let seconds_left = due_second.saturating_sub(Timestamp::now().as_second());
    reading.delayed += u64::from(seconds_left > 0);
    reading.due_later += u64::from(seconds_left > DUE_SOON_S);
    seconds_left > 0
}

#[async_trait]
impl Queue for Redis {
    async fn read(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        tokio::time::timeout(REPLY_TIMEOUT, self.count(extras)).await.map_err(|_| too_slow(&self.server.source))?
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
                "Celery acknowledges a task before it runs, so any worker of this broker that is busy, or that sends no \
                 heartbeats, holds the pool",
                "set task_acks_late in Celery, and acks_late = true here",
            ));
        }
        if pool.workers == WorkerMode::Unknown
            && let Ok(Ok(found)) = tokio::time::timeout(REPLY_TIMEOUT, self.early_acknowledgement()).await
        {
            advice.extend(found);
        }
        if let Ok(Ok(false)) = tokio::time::timeout(REPLY_TIMEOUT, self.is_known()).await {
            advice.push(Advice::warning(
                format!("no queue {name:?} has been used in this database, and a misspelt one would look empty"),
                "check the name, the prefix and the database's number",
            ));
        }
        advice
    }
}
