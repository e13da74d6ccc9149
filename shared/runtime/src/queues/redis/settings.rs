//! A Redis queue's settings.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, NameChecks, Pem, QueueSettings, Secret};
use headcount_core::Failure;
use headcount_core::redact::quoted;
use headcount_core::spec::{Problems, some_word};
use headcount_engine::Queue;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, QueueBackend};

/// A Redis list or stream, or a queue of Celery, Sidekiq or RQ.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedisQueue {
    /// The server and its database, such as "redis://127.0.0.1:6379/0"; "rediss://" for TLS.
    pub url: Address,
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

    /// The database's number, if the URL's path is one or is empty.
    pub fn database(&self) -> Option<u16> {
        match self.url.url().path().trim_matches('/') {
            "" => Some(0),
            number => number.parse().ok(),
        }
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
        let is_tls = self.url.url().scheme() == "rediss";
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

    fn check(&self, problems: &mut Problems) {
        self.url.check("url", &["redis://HOST:6379/0", "rediss://HOST:6380/0"], problems);
        if self.database().is_none() {
            let problem = format!("url ({}) names no database", quoted(&self.url.to_string()));
            problems.add(&["url"], problem, "end it as in /0");
        }
        problems.check_name("name", &self.name);
        self.check_layout(problems);
        if self.username.is_some() && self.password.is_none() {
            problems.add(&["username"], "username has no password", "add one");
        }
        self.check_tls(problems);
    }
}

#[async_trait]
impl QueueBackend for RedisQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        Ok(Arc::new(super::Redis::new(self, context)))
    }
}
