//! A channel of an NSQ topic, summed over every nsqd.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use futures::{StreamExt, stream};
use headcount_config::{Address, NameChecks, Pem, QueueSettings, addresses};
use headcount_core::spec::{Pool, Problems};
use headcount_core::{Failure, QueueReading};
use headcount_engine::{Advice, Queue, QueueExtras};
use headcount_store::lock;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use super::counter::Counter;
use crate::web::{Call, Reply, Route, Web, below};
use crate::{Context, QueueBackend};

const MAX_CONCURRENT_NODES: usize = 64;
/// Two rounds of calls must fit in the engine's limit, or one slow node would hide all the others.
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NODES: usize = 10_000;
/// A lookupd forgets a node at once when it dies, while workers may still be running its messages.
const NODE_TTL: Duration = Duration::from_secs(300);

/// A channel of an NSQ topic, over every nsqd.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NsqQueue {
    /// The HTTP address of every nsqd that holds the topic.
    #[serde(default, deserialize_with = "addresses")]
    pub nsqd: Vec<Address>,
    /// The HTTP address of every nsqlookupd, which are asked for the nsqds at each reading.
    #[serde(default, deserialize_with = "addresses")]
    pub lookupd: Vec<Address>,
    /// The topic's name.
    pub topic: String,
    /// The channel that the workers read.
    pub channel: String,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
}

impl QueueSettings for NsqQueue {
    fn name(&self) -> &str {
        &self.topic
    }

    fn server(&self) -> String {
        self.lookupd.iter().chain(&self.nsqd).map(|url| format!("{url} ")).collect()
    }

    fn check(&self, problems: &mut Problems) {
        if self.nsqd.is_empty() && self.lookupd.is_empty() {
            let fix = "add nsqd = [\"http://HOST:4151\"] or lookupd = [\"http://HOST:4161\"]";
            problems.add(&["nsqd", "lookupd"], "it has no address", fix);
        }
        for address in &self.nsqd {
            address.check_http("nsqd", "HOST:4151", problems);
        }
        for address in &self.lookupd {
            address.check_http("lookupd", "HOST:4161", problems);
        }
        problems.check_plain_name("topic", &self.topic, "._-#");
        problems.check_plain_name("channel", &self.channel, "._-#");
    }
}

#[async_trait]
impl QueueBackend for NsqQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        Ok(Arc::new(Nsq {
            settings: self.clone(),
            web: Web::new("NSQ", Route::trusting(&self.ca_file), context),
            listed: context.shared(format!("{:?} {}", self.lookupd, self.topic)),
            finished: Counter::default(),
        }))
    }
}

struct Nsq {
    settings: NsqQueue,
    web: Web,
    /// When a lookupd last listed each node.
    listed: Arc<Mutex<BTreeMap<Url, Instant>>>,
    finished: Counter,
}

/// How an nsqd that was started with `--tls-required` answers on its plain port.
#[derive(Deserialize)]
struct TlsRequired {
    https_port: u16,
}

#[derive(Deserialize)]
struct Lookup {
    producers: Vec<Producer>,
}

#[derive(Deserialize)]
struct Producer {
    broadcast_address: String,
    http_port: u16,
}

#[derive(Deserialize)]
struct Stats {
    /// Null where the node lacks the topic. A reply without the key is no nsqd's.
    #[serde(deserialize_with = "Option::deserialize")]
    topics: Option<Vec<Topic>>,
}

#[derive(Deserialize)]
struct Topic {
    topic_name: String,
    /// Messages not yet copied to the channels. Like a channel's depth, it includes those on disk.
    depth: u64,
    paused: bool,
    channels: Option<Vec<Channel>>,
}

#[derive(Deserialize)]
struct Channel {
    channel_name: String,
    depth: u64,
    in_flight_count: u64,
    deferred_count: u64,
    /// The messages that it has been given since nsqd started. A requeue does not count.
    message_count: Option<u64>,
    paused: bool,
}

impl Channel {
    /// Unknown while it holds more than it has been given, as after a restart with messages on disk.
    fn finished(&self) -> Option<u64> {
        self.message_count?.checked_sub(self.depth)?.checked_sub(self.in_flight_count)?.checked_sub(self.deferred_count)
    }
}

/// The topic on each node that has it, and the failures of those that did not answer.
struct Survey {
    topics: Vec<Topic>,
    failures: Vec<Failure>,
}

impl Nsq {
    fn get(&self, node: &Url, path: &str) -> Call<'_> {
        let call = self.web.get(below(node, [path])).query("topic", &self.settings.topic).within(NODE_TIMEOUT);
        // Without this, versions before 1.0 wrap the reply.
        call.header("accept", "application/vnd.nsq; version=1.0")
    }

    async fn look_up(&self, lookupd: &Address) -> Result<Vec<Url>, Failure> {
        let reply = self.get(lookupd.url(), "lookup").send().await?;
        if reply.status == StatusCode::NOT_FOUND && reply.message().as_deref() == Some("TOPIC_NOT_FOUND") {
            return Ok(Vec::new());
        }
        let nonsense = || Failure::uncertain(format!("the nsqlookupd at {lookupd} lists an address that is none"));
        let address = |Producer { broadcast_address: host, http_port }| {
            let host = if host.contains(':') { format!("[{}]", host.trim_matches(['[', ']'])) } else { host };
            let host = url::Host::parse(&host).ok().filter(|_| host.len() <= 255).ok_or_else(nonsense)?;
            Url::parse(&format!("http://{host}:{http_port}")).map_err(|_| nonsense())
        };
        let Lookup { producers } = reply.ok()?.json()?;
        if producers.len() > MAX_NODES {
            return Err(Failure::uncertain(format!("the nsqlookupd at {lookupd} lists more than {MAX_NODES} nodes")));
        }
        producers.into_iter().map(address).collect()
    }

    /// The nodes that are listed now, and those that lately were.
    fn remember(&self, found: Vec<Url>) -> Vec<Url> {
        let mut listed = lock(&self.listed);
        listed.extend(found.into_iter().map(|node| (node, Instant::now())));
        listed.retain(|_, at| at.elapsed() < NODE_TTL);
        listed.keys().cloned().collect()
    }

    async fn stats(&self, node: &Url) -> Result<Reply, Failure> {
        self.get(node, "stats").query("format", "json").query("include_clients", "false").send().await
    }

    /// The channel is picked out here: nsqd's own filter would hide a topic whose channel no worker has made yet.
    async fn topic_at(&self, mut node: Url) -> Result<Option<Topic>, Failure> {
        let mut reply = self.stats(&node).await?;
        if reply.status == StatusCode::FORBIDDEN
            && let Ok(TlsRequired { https_port }) = reply.json()
            && node.set_scheme("https").is_ok()
            && node.set_port(Some(https_port)).is_ok()
        {
            reply = self.stats(&node).await?;
        }
        let stats: Stats = reply.ok()?.json()?;
        Ok(stats.topics.into_iter().flatten().find(|topic| topic.topic_name == self.settings.topic))
    }

    async fn survey(&self) -> Survey {
        let mut nodes: BTreeSet<Url> = self.settings.nsqd.iter().map(|address| address.url().clone()).collect();
        let mut survey = Survey { topics: Vec::new(), failures: Vec::new() };
        let mut listed = Vec::new();
        for found in join_all(self.settings.lookupd.iter().map(|lookupd| self.look_up(lookupd))).await {
            match found {
                Ok(found) => listed.extend(found),
                Err(failure) => survey.failures.push(failure),
            }
        }
        nodes.extend(self.remember(listed));
        let mut answers = stream::iter(nodes).map(|node| self.topic_at(node)).buffered(MAX_CONCURRENT_NODES);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(topic) => survey.topics.extend(topic),
                Err(failure) => survey.failures.push(failure),
            }
        }
        survey
    }

    fn channel<'a>(&self, topic: &'a Topic) -> Option<&'a Channel> {
        topic.channels.iter().flatten().find(|channel| channel.channel_name == self.settings.channel)
    }

    fn finished(&self, topics: &[Topic]) -> Option<u64> {
        let mut channels = topics.iter().filter_map(|topic| self.channel(topic));
        let total = channels.try_fold(0, |sum: u64, channel| Some(sum.saturating_add(channel.finished()?)))?;
        self.finished.unless_dipping(total)
    }
}

#[async_trait]
impl Queue for Nsq {
    async fn read(&self, _: QueueExtras) -> Result<QueueReading, Failure> {
        let Survey { topics, failures } = self.survey().await;
        let failure = failures.into_iter().next();
        let NsqQueue { topic: topic_name, channel: channel_name, .. } = &self.settings;
        let missing = |what| failure.clone().unwrap_or(Failure::missing(format!("no nsqd has {what}")));
        if topics.is_empty() {
            return Err(missing(format!("the topic {topic_name:?}; create it, or correct the name")));
        }
        // A topic keeps its messages for its first channel only. Once it has others, ours would get none of them.
        let reaches_us = |topic: &Topic| self.channel(topic).is_some() || topic.channels.iter().flatten().count() == 0;
        if !topics.iter().any(reaches_us) {
            return Err(missing(format!(
                "the channel {channel_name:?} of {topic_name:?}; create it, or correct the name"
            )));
        }
        let mut deliverable = 0u64;
        let mut held = 0u64;
        let mut running = 0u64;
        let mut delayed = 0u64;
        let mut any_paused = false;
        for topic in topics.iter().filter(|topic| reaches_us(topic)) {
            let channel = self.channel(topic);
            let channel_paused = channel.is_some_and(|channel| channel.paused);
            let depth = channel.map_or(0, |channel| channel.depth);
            for (count, paused) in [(topic.depth, topic.paused || channel_paused), (depth, channel_paused)] {
                let total = if paused { &mut held } else { &mut deliverable };
                *total = total.saturating_add(count);
                any_paused |= paused;
            }
            running = running.saturating_add(channel.map_or(0, |channel| channel.in_flight_count));
            delayed = delayed.saturating_add(channel.map_or(0, |channel| channel.deferred_count));
        }
        let paused = any_paused && deliverable == 0;
        let (waiting, delayed) = if paused { (held, delayed) } else { (deliverable, delayed.saturating_add(held)) };
        let partial = failure.map(|failure| failure.message);
        let finished = if partial.is_none() { self.finished(&topics) } else { None };
        // NSQ does not say when a deferred message is due.
        Ok(QueueReading {
            delayed,
            due_later: delayed,
            paused,
            partial,
            finished,
            ..QueueReading::counts(waiting, running)
        })
    }

    async fn inspect(&self, _: &Pool) -> Vec<Advice> {
        let Survey { topics, failures } = self.survey().await;
        let NsqQueue { topic, channel, .. } = &self.settings;
        let unread = failures.iter().filter(|_| !topics.is_empty());
        let mut advice = Vec::from_iter(unread.map(|failure| {
            Advice::error(
                format!("{failure}, and while it is unread no worker is released"),
                "start it, or remove its address",
            )
        }));
        if topic.ends_with("#ephemeral") || channel.ends_with("#ephemeral") {
            advice.push(Advice::warning(
                format!("{topic}/{channel} is ephemeral, so it vanishes with its last worker"),
                "remove #ephemeral, or keep min at 1 or more",
            ));
        }
        advice
    }
}
