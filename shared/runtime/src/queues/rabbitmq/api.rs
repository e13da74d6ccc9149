//! The calls of RabbitMQ's management API.

use headcount_core::Failure;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::RabbitQueue;
use crate::Context;
use crate::failures::short;
use crate::reply::{Reply, below};
use crate::web::{Route, Web};

/// Asks the queue itself. The statistics are some seconds old, and some brokers keep none. Just after a quorum queue's
/// leader has moved, they show zero or double.
const LIVE: [(&str, &str); 2] = [("disable_stats", "true"), ("enable_queue_totals", "true")];

pub struct Api {
    pub settings: RabbitQueue,
    web: Web,
}

#[derive(Deserialize)]
pub struct Totals {
    #[serde(default)]
    name: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    state: Option<String>,
    messages_ready: Option<u64>,
    messages_unacknowledged: Option<u64>,
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Totals>,
}

#[derive(Deserialize)]
pub struct Consumer {
    pub ack_required: Option<bool>,
    pub prefetch_count: Option<u64>,
    #[serde(default)]
    pub channel_details: ChannelDetails,
}

/// An empty list stands for details that are not known yet, so every field has a default.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ChannelDetails {
    pub connection_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Channel {
    pub messages_unacknowledged: u64,
    pub connection_details: Connection,
}

impl Totals {
    /// The messages that are ready and those that are unacknowledged.
    pub fn counts(&self) -> Option<(u64, u64)> {
        self.messages_ready.zip(self.messages_unacknowledged)
    }
}

impl Api {
    pub fn new(settings: &RabbitQueue, context: &Context) -> Self {
        Self { settings: settings.clone(), web: Web::new("RabbitMQ", Route::trusting(&settings.ca_file), context) }
    }

    async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Reply, Failure> {
        let RabbitQueue { url, vhost, name, username, password, .. } = &self.settings;
        let api = Some("api").filter(|_| !url.url().path().trim_end_matches('/').ends_with("/api"));
        let call = self.web.get(below(url.url(), api.into_iter().chain(path.iter().copied())));
        let call = query.iter().fold(call, |call, (name, value)| call.query(name, value));
        let reply = call.basic(username, &self.web.context.reveal(password).await?).send().await?;
        reply.found(|| format!("queue {name:?} in vhost {vhost:?}; declare it, or correct the name"))
    }

    /// These columns of the queue's statistics.
    pub async fn columns<T: DeserializeOwned>(&self, columns: &str) -> Result<T, Failure> {
        self.get(&["queues", &self.settings.vhost, &self.settings.name], &[("columns", columns)]).await?.json()
    }

    pub async fn has_exchange(&self, name: &str) -> bool {
        self.get(&["exchanges", &self.settings.vhost, name], &[("columns", "name")]).await.is_ok()
    }

    /// A user without the monitoring tag sees only its own.
    pub async fn channels(&self) -> Result<Vec<Channel>, Failure> {
        let columns = ("columns", "messages_unacknowledged,connection_details.name");
        self.get(&["vhosts", &self.settings.vhost, "channels"], &[columns]).await?.json()
    }

    /// Has no counts up to 3.13.0. For a quorum queue it has zeros, on every node but the leader.
    pub async fn live_totals(&self) -> Result<Totals, Failure> {
        self.if_up(self.get(&["queues", &self.settings.vhost, &self.settings.name], &LIVE).await?.json()?)
    }

    /// Right on every version and node, but the broker asks all of the vhost's queues before it picks ours.
    pub async fn listed_totals(&self) -> Result<Option<Totals>, Failure> {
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
}
