//! Jobs in Redis: a list, a stream's group, or a queue of Celery, Sidekiq or RQ.

mod bodies;
mod celery;
mod rq;
mod server;
mod sidekiq;
mod stream;

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Endpoint, NameChecks, Pem, QueueSettings, Secret, redis_database};
use headcount_core::redact::quoted;
use headcount_core::spec::{Pool, Problems, QueueAbilities, WorkerMode, some_word};
use headcount_core::{Failure, QueueReading, Timestamp};
use headcount_engine::{Advice, Framework, Queue, QueueExtras};
use redis::pipe;
use schemars::JsonSchema;
use serde::Deserialize;

use super::celery::Celery;
use super::{DUE_SOON_S, acknowledged_early};
use crate::failures::{REPLY_TIMEOUT, too_slow};
use crate::{Context, QueueBackend};
use celery::{Heartbeats, RedisBroker};
use server::{Server, Session};

/// A Redis list or stream, or a queue of Celery, Sidekiq or RQ.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedisQueue {
    /// The server and its database, such as "redis://127.0.0.1:6379/0"; "rediss://" for TLS. Or a secret that holds it,
    /// with its password.
    pub url: Endpoint,
    /// The key of a list or a stream, or the queue's name in Celery, Sidekiq or RQ.
    #[serde(alias = "key", alias = "queue")]
    pub name: String,
    /// How the jobs are kept, which tells where the running ones are found. `group` and `processing` imply it.
    #[serde(default, deserialize_with = "some_word")]
    layout: Option<RedisLayout>,
    /// For a stream: the workers' consumer group.
    pub group: Option<String>,
    /// For a list: the list into which workers move a job while they run it.
    pub processing: Option<String>,
    /// For Celery: true if every task has acks_late, so that the workers' heartbeats need not be heard.
    #[serde(default)]
    pub acks_late: bool,
    /// Put before every key, as by Celery's global_keyprefix or a Redis namespace. For RQ: its RQ_KEY_PREFIX.
    #[serde(default)]
    pub prefix: String,
    /// An ACL user.
    pub username: Option<String>,
    /// The user's or the server's password.
    pub password: Option<Secret>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
    /// Accept any certificate, as Heroku's Redis needs. Whoever can intercept the connection then learns the password.
    #[serde(default)]
    pub insecure_skip_verify: bool,
}

/// How jobs are kept in Redis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RedisLayout {
    /// One list. Running jobs are seen only with `processing`.
    List,
    /// A stream that a consumer group reads.
    Stream,
    /// Celery's lists, one for each priority, and its unacknowledged messages.
    Celery,
    /// Sidekiq's list, its processes' work, and its scheduled jobs and retries.
    Sidekiq,
    /// RQ's list and its registries of started and scheduled jobs.
    Rq,
}

impl RedisQueue {
    pub fn layout(&self) -> RedisLayout {
        self.layout.unwrap_or(if self.group.is_some() { RedisLayout::Stream } else { RedisLayout::List })
    }

    fn check_layout(&self, problems: &mut Problems) {
        let layout = self.layout();
        // Reading a framework's queue as a bare list would hide its running jobs.
        if self.layout.is_none() && self.group.is_none() && self.processing.is_none() {
            let fix = "set it to \"celery\", \"sidekiq\", \"rq\", \"stream\" or \"list\"";
            problems.add(&["layout"], "layout is missing", fix);
        }
        if layout == RedisLayout::Stream && self.group.is_none() {
            problems.add(&["group"], "group is missing", "name the consumer group");
        }
        if layout != RedisLayout::Stream && self.group.is_some() {
            problems.add(&["group"], "group is for layout \"stream\"", "remove it");
        }
        if layout != RedisLayout::List && self.processing.is_some() {
            problems.add(&["processing"], "processing is for layout \"list\"", "remove it");
        }
        if layout != RedisLayout::Celery && self.acks_late {
            problems.add(&["acks_late"], "acks_late is for layout \"celery\"", "remove it");
        }
    }

    fn check_tls(&self, problems: &mut Problems) {
        let is_tls = self.url.address().is_none_or(|address| address.url().scheme() == "rediss");
        let fix = "begin it with rediss://";
        if self.ca_file.is_some() && !is_tls {
            problems.add(&["ca_file", "url"], "ca_file is given, but url is not TLS", fix);
        }
        if self.insecure_skip_verify && !is_tls {
            problems.add(&["insecure_skip_verify", "url"], "insecure_skip_verify is set, but url is not TLS", fix);
        }
        if self.insecure_skip_verify && self.ca_file.is_some() {
            let problem = "it has both ca_file and insecure_skip_verify";
            problems.add(&["ca_file", "insecure_skip_verify"], problem, "keep one");
        }
    }
}

impl QueueSettings for RedisQueue {
    fn name(&self) -> &str {
        &self.name
    }

    fn server(&self) -> String {
        self.url.to_string()
    }

    fn abilities(&self) -> QueueAbilities {
        let frameworks: &[WorkerMode] = match self.layout() {
            RedisLayout::Sidekiq => &[WorkerMode::Sidekiq],
            RedisLayout::Celery => &[WorkerMode::Celery],
            RedisLayout::Rq => &[WorkerMode::Rq],
            RedisLayout::List | RedisLayout::Stream => &[],
        };
        QueueAbilities { frameworks, names_framework: !frameworks.is_empty(), ..QueueAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        if let Some(address) = self.url.address() {
            address.check("url", &["redis://HOST:6379/0", "rediss://HOST:6380/0"], problems);
            if let Err(fix) = redis_database(address.url(), &[]) {
                problems.add(&["url"], format!("url ({}) names no database", quoted(&address.to_string())), fix);
            }
        }
        problems.check_name("name", &self.name);
        self.check_layout(problems);
        if self.username.is_some() && self.password.is_none() && self.url.address().is_some() {
            problems.add(&["username"], "username has no password", "add one");
        }
        self.check_tls(problems);
    }
}

#[async_trait]
impl QueueBackend for RedisQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        let heartbeats = context.shared(format!("{:?} {:?}", self.url, self.username));
        let server = Arc::new(Server::new(self, context));
        let framework: Option<Arc<dyn Framework>> = match self.layout() {
            RedisLayout::Sidekiq => Some(Arc::new(sidekiq::Sidekiq(Arc::clone(&server)))),
            RedisLayout::Celery => {
                Some(Arc::new(Celery::new(RedisBroker { server: Arc::clone(&server), queue: self.name.clone() })))
            }
            RedisLayout::Rq => Some(Arc::new(rq::Rq(Arc::clone(&server)))),
            RedisLayout::List | RedisLayout::Stream => None,
        };
        Ok(Arc::new(Redis { settings: self.clone(), server, heartbeats, framework }))
    }
}

struct Redis {
    settings: RedisQueue,
    server: Arc<Server>,
    heartbeats: Arc<Heartbeats>,
    framework: Option<Arc<dyn Framework>>,
}

impl Redis {
    async fn count(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        let session = &mut self.server.connect().await?;
        let settings = &self.settings;
        match settings.layout() {
            RedisLayout::List => list(session, settings).await,
            RedisLayout::Stream => stream::read(session, settings, extras).await,
            RedisLayout::Celery => {
                let mut reading = celery::read(session, &settings.name).await?;
                if reading.is_quiet() && !settings.acks_late {
                    reading.may_be_busy = self.heartbeats.why_maybe_busy(&self.server).await?;
                }
                Ok(reading)
            }
            RedisLayout::Sidekiq => sidekiq::read(session, &settings.name, extras).await,
            RedisLayout::Rq => rq::read(session, &settings.name).await,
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
        session.one(&ask).await
    }

    /// What the server shows of workers that let go of a job before they run it.
    async fn early_acknowledgement(&self) -> Result<Option<Advice>, Failure> {
        let mut session = self.server.connect().await?;
        let name = &self.settings.name;
        Ok(match self.settings.layout() {
            RedisLayout::List => {
                let is_celerys: bool =
                    session.one(pipe().exists(session.key(&format!("_kombu.binding.{name}")))).await?;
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

    fn framework(&self) -> Option<Arc<dyn Framework>> {
        self.framework.clone()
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
        if layout == RedisLayout::Celery && !acks_late && !pool.workers.is_framework() {
            advice.push(Advice::warning(
                "Celery acknowledges a task before it runs, so any worker of this broker that is busy, or that sends no \
                 heartbeats, holds the pool",
                "set workers = \"celery\"; or set task_acks_late in Celery, and acks_late = true here",
            ));
        }
        if super::trusts_counts(pool)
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
