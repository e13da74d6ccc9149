//! A RabbitMQ queue, read through the management API.

mod advice;
mod pidbox;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Endpoint, NameChecks, Pem, QueueSettings, Secret};
use headcount_core::spec::{Pool, Problems, QueueAbilities, WorkerMode};
use headcount_core::{Failure, OldestAge, QueueReading};
use headcount_engine::{Advice, Framework, Queue, QueueExtras};
use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::celery::Celery;
use super::counter::Counter;
use super::{age_of, from_epoch};
use crate::failures::short;
use crate::web::{Call, Reply, Route, Web, below};
use crate::{Context, QueueBackend, SecretString};

/// Asks the queue itself. The statistics are some seconds old, and some brokers keep none. Just after a quorum queue's
/// leader has moved, they show zero or double.
const LIVE: [(&str, &str); 2] = [("disable_stats", "true"), ("enable_queue_totals", "true")];

/// A RabbitMQ queue, read through the management API.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RabbitQueue {
    /// The management API's address, such as "https://rabbit.internal:15671". Or a secret that holds it, with its
    /// user and password.
    pub url: Endpoint,
    /// The queue's virtual host.
    #[serde(default = "default_vhost")]
    pub vhost: String,
    /// The queue's name.
    #[serde(alias = "queue")]
    pub name: String,
    /// A user with the management or monitoring tag.
    #[serde(default = "default_rabbit_user")]
    pub username: String,
    /// That user's password, unless the secret in `url` has it.
    pub password: Option<Secret>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
}

fn default_vhost() -> String {
    "/".to_owned()
}

fn default_rabbit_user() -> String {
    "guest".to_owned()
}

impl QueueSettings for RabbitQueue {
    fn name(&self) -> &str {
        &self.name
    }

    fn server(&self) -> String {
        format!("{} {}", self.url, self.vhost)
    }

    fn abilities(&self) -> QueueAbilities {
        QueueAbilities { frameworks: &[WorkerMode::Celery], ..QueueAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        self.url.check_http("url", "HOST:15672", problems);
        if self.password.is_none() && self.url.address().is_some() {
            problems.add(&["password"], "`password` is missing", "add it, as in password = \"env:NAME\"");
        }
        problems.check_name("vhost", &self.vhost);
        problems.check_name("name", &self.name);
    }
}

#[async_trait]
impl QueueBackend for RabbitQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        let web = Web::new("RabbitMQ", Route::trusting(&self.ca_file), context);
        let broker = RabbitMq { settings: self.clone(), web, celery: None, finished: Arc::default() };
        let celery = Arc::new(Celery::new(broker.clone()));
        Ok(Arc::new(RabbitMq { celery: Some(celery), ..broker }))
    }
}

#[derive(Clone)]
struct RabbitMq {
    settings: RabbitQueue,
    web: Web,
    /// `None` in the copy through which Celery is reached.
    celery: Option<Arc<dyn Framework>>,
    finished: Arc<Counter>,
}

#[derive(Deserialize)]
struct Totals {
    #[serde(default)]
    name: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    state: Option<String>,
    messages_ready: Option<u64>,
    messages_unacknowledged: Option<u64>,
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Totals>,
}

#[derive(Deserialize)]
struct Consumer {
    ack_required: Option<bool>,
    prefetch_count: Option<u64>,
    #[serde(default)]
    channel_details: ChannelDetails,
}

/// An empty list stands for details that are not known yet, so every field has a default.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ChannelDetails {
    connection_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Connection {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Channel {
    messages_unacknowledged: u64,
    connection_details: Connection,
}

impl Totals {
    /// The messages that are ready and those that are unacknowledged.
    fn counts(&self) -> Option<(u64, u64)> {
        self.messages_ready.zip(self.messages_unacknowledged)
    }
}

#[derive(Deserialize)]
struct Head {
    head_message_timestamp: f64,
}

#[derive(Deserialize)]
struct Statistics {
    message_stats: Deliveries,
}

/// They are absent until the first delivery, and on a broker that keeps no statistics.
#[derive(Deserialize)]
struct Deliveries {
    ack: u64,
    deliver_no_ack: u64,
    get_no_ack: u64,
}

#[derive(Deserialize)]
struct Consumers {
    consumer_details: Vec<Consumer>,
}

/// Where the management API is just now, and who signs in to it.
struct Login {
    url: Url,
    username: String,
    password: SecretString,
}

impl RabbitMq {
    async fn login(&self) -> Result<Login, Failure> {
        let RabbitQueue { url, username, password, .. } = &self.settings;
        let server = self.web.locate(url).await?.or_login(None, self.web.context.reveal_any(password.as_ref()).await?);
        let lacking =
            || Failure::refused(format!("the URL in {url} has no password")).with_fix("add it, or set password");
        Ok(Login {
            url: server.url,
            username: server.username.unwrap_or_else(|| username.clone()),
            password: server.password.ok_or_else(lacking)?,
        })
    }

    async fn call(&self, method: Method, path: &[&str]) -> Result<Call<'_>, Failure> {
        let Login { url, username, password } = self.login().await?;
        let api = Some("api").filter(|_| !url.path().trim_end_matches('/').ends_with("/api"));
        let call = self.web.call(method, below(&url, api.into_iter().chain(path.iter().copied())));
        Ok(call.basic(&username, &password))
    }

    async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Reply, Failure> {
        let RabbitQueue { vhost, name, .. } = &self.settings;
        let reply = self.call(Method::GET, path).await?.queries(query).send().await?;
        reply.found(|| format!("queue {name:?} in vhost {vhost:?}; declare it, or correct the name"))
    }

    /// These columns of the queue's statistics.
    async fn columns<T: DeserializeOwned>(&self, columns: &str) -> Result<T, Failure> {
        self.get(&["queues", &self.settings.vhost, &self.settings.name], &[("columns", columns)]).await?.json()
    }

    async fn has_exchange(&self, name: &str) -> bool {
        self.get(&["exchanges", &self.settings.vhost, name], &[("columns", "name")]).await.is_ok()
    }

    /// A user without the monitoring tag sees only its own.
    async fn channels(&self) -> Result<Vec<Channel>, Failure> {
        let columns = ("columns", "messages_unacknowledged,connection_details.name");
        self.get(&["vhosts", &self.settings.vhost, "channels"], &[columns]).await?.json()
    }

    /// Has no counts up to 3.13.0. For a quorum queue it has zeros, on every node but the leader.
    async fn live_totals(&self) -> Result<Totals, Failure> {
        self.if_up(self.get(&["queues", &self.settings.vhost, &self.settings.name], &LIVE).await?.json()?)
    }

    /// Right on every version and node, but the broker asks all of the vhost's queues before it picks ours.
    async fn listed_totals(&self) -> Result<Option<Totals>, Failure> {
        let name = &self.settings.name;
        let literal = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() };
        let pattern = format!("^{}$", name.chars().map(literal).collect::<String>());
        let query = [LIVE[0], LIVE[1], ("page", "1"), ("use_regex", "true"), ("name", &pattern)];
        let page: Page = self.get(&["queues", &self.settings.vhost], &query).await?.json()?;
        page.items.into_iter().find(|totals| totals.name == *name).map(|totals| self.if_up(totals)).transpose()
    }

    /// A queue that is down or without its quorum shows zeros or its last counts.
    fn if_up(&self, totals: Totals) -> Result<Totals, Failure> {
        match totals.state.as_deref() {
            None | Some("running" | "idle" | "flow" | "live") => Ok(totals),
            Some(state) => Err(Failure::uncertain(format!(
                "RabbitMQ says that queue {:?} is in state {:?}",
                self.settings.name,
                short(state)
            ))),
        }
    }

    async fn count(&self) -> Result<QueueReading, Failure> {
        let name = &self.settings.name;
        let live = self.live_totals().await?;
        let live_counts = match live.kind.as_deref() {
            Some("stream") => {
                let why = "a stream, whose length is no backlog; use a classic or a quorum queue";
                return Err(Failure::refused(format!("{name:?} is {why}")));
            }
            Some("quorum") => None,
            _ => live.counts(),
        };
        let counts = match live_counts {
            Some(counts) => Some(counts),
            None => self.listed_totals().await?.and_then(|listed| listed.counts()),
        };
        let no_counts = || Failure::uncertain(format!("RabbitMQ has no counts for queue {name:?} yet"));
        let (ready, unacknowledged) = counts.ok_or_else(no_counts)?;
        Ok(QueueReading::counts(ready, unacknowledged))
    }

    /// Only a classic queue has it, and only if the publisher set the message's timestamp.
    async fn oldest(&self) -> Option<OldestAge> {
        let head: Head = self.columns("head_message_timestamp").await.ok()?;
        from_epoch(head.head_message_timestamp).map(|sent| OldestAge::AtMost(age_of(sent)))
    }

    /// The messages that were acknowledged, or needed no acknowledgement. The figure is some seconds old.
    async fn finished(&self) -> Option<u64> {
        let columns = "message_stats.ack,message_stats.deliver_no_ack,message_stats.get_no_ack";
        let statistics: Statistics = self.columns(columns).await.ok()?;
        let Deliveries { ack, deliver_no_ack, get_no_ack } = statistics.message_stats;
        self.finished.unless_dipping(ack.saturating_add(deliver_no_ack).saturating_add(get_no_ack))
    }

    /// A consumer of this queue may be at work on a message of another. Only the statistics show that. A pool with
    /// agents needs it too, for a worker whose agent has never reported.
    async fn busy_consumer(&self) -> Option<String> {
        let Consumers { consumer_details } = self.columns("consumer_details").await.ok()?;
        let connections: BTreeSet<String> =
            consumer_details.into_iter().filter_map(|consumer| consumer.channel_details.connection_name).collect();
        if connections.is_empty() {
            return None;
        }
        let mut holding = self.channels().await.ok()?.into_iter().filter(|it| it.messages_unacknowledged > 0);
        let busy = holding.find(|channel| connections.contains(&channel.connection_details.name))?;
        Some(format!("the consumer at {} holds a message of another queue", short(&busy.connection_details.name)))
    }
}

#[async_trait]
impl Queue for RabbitMq {
    async fn read(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        let mut reading = self.count().await?;
        if extras.age && reading.waiting > 0 {
            reading.age = self.oldest().await;
        }
        if extras.rates {
            reading.finished = self.finished().await;
        }
        if reading.is_quiet() {
            reading.may_be_busy = self.busy_consumer().await;
        }
        Ok(reading)
    }

    fn framework(&self) -> Option<Arc<dyn Framework>> {
        self.celery.clone()
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        advice::on(self, pool).await
    }
}
