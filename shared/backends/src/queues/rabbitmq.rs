//! A RabbitMQ queue, read through the management API.

use async_trait::async_trait;
use headcount_core::config::{Pool, RabbitQueue, Rule, WorkerMode};
use headcount_core::{Failure, OldestAge, QueueReading};
use headcount_engine::{Advice, Queue, QueueExtras};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{age_of, from_epoch};
use crate::Context;
use crate::reply::below;
use crate::web::{Route, Web};

pub struct RabbitMq {
    settings: RabbitQueue,
    web: Web,
}

#[derive(Deserialize)]
struct Totals {
    #[serde(rename = "type")]
    kind: Option<String>,
    state: Option<String>,
    messages_ready: Option<u64>,
    messages_unacknowledged: Option<u64>,
}

/// Asks the queue itself. The statistics are up to five seconds old, and some brokers keep none.
const LIVE: [(&str, &str); 2] = [("disable_stats", "true"), ("enable_queue_totals", "true")];

impl RabbitMq {
    pub fn new(settings: &RabbitQueue, context: &Context) -> Self {
        Self { settings: settings.clone(), web: Web::new("RabbitMQ", Route::trusting(&settings.ca_file), context) }
    }

    async fn get<T: DeserializeOwned>(&self, query: &[(&str, &str)]) -> Result<T, Failure> {
        let RabbitQueue { url, vhost, name, username, password, .. } = &self.settings;
        let api = Some("api").filter(|_| !url.url().path().trim_end_matches('/').ends_with("/api"));
        let call = self.web.get(below(url.url(), api.into_iter().chain(["queues", vhost, name])));
        let call = query.iter().fold(call, |call, (name, value)| call.query(name, value));
        let reply = call.basic(username, &self.web.context.reveal(password).await?).send().await?;
        reply.found(|| format!("queue {name:?} in vhost {vhost:?}; declare it, or correct the name"))?.json()
    }

    /// Only a classic queue has it, and only if the publisher set the message's timestamp.
    async fn oldest(&self) -> Option<OldestAge> {
        let statistics: Value = self.get(&[("columns", "head_message_timestamp")]).await.ok()?;
        from_epoch(statistics["head_message_timestamp"].as_f64()?).map(|sent| OldestAge::AtMost(age_of(sent)))
    }
}

#[async_trait]
impl Queue for RabbitMq {
    async fn read(&self, extras: QueueExtras) -> Result<QueueReading, Failure> {
        let name = &self.settings.name;
        let Totals { kind, state, messages_ready, messages_unacknowledged } = self.get(&LIVE).await?;
        if kind.as_deref() == Some("stream") {
            let why = "a stream, whose length is no backlog; use a classic or a quorum queue";
            return Err(Failure::refused(format!("{name:?} is {why}")));
        }
        // A queue that is down or without its quorum shows zeros or its last counts.
        if let Some(state) = state.filter(|state| !matches!(state.as_str(), "running" | "idle" | "flow" | "live")) {
            return Err(Failure::uncertain(format!("RabbitMQ says that queue {name:?} is in state {state:?}")));
        }
        let (Some(ready), Some(unacknowledged)) = (messages_ready, messages_unacknowledged) else {
            return Err(Failure::uncertain(format!("RabbitMQ has no counts for queue {name:?} yet")));
        };
        let age = if extras.age && ready > 0 { self.oldest().await } else { None };
        Ok(QueueReading { age, ..QueueReading::counts(ready, unacknowledged) })
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let Ok(queue) = self.get::<Value>(&[]).await else { return Vec::new() };
        let name = &self.settings.name;
        let consumers = queue["consumer_details"].as_array().map(Vec::as_slice).unwrap_or_default();
        let acknowledging = || consumers.iter().filter(|consumer| consumer["ack_required"] == true);
        let mut advice = Vec::new();
        if pool.workers == WorkerMode::Unknown && acknowledging().count() < consumers.len() {
            advice.push(Advice::warning(
                format!("a consumer of {name:?} uses automatic acknowledgement, so its running jobs cannot be seen"),
                "acknowledge each message after its job, or set workers = \"agent\"",
            ));
        }
        if acknowledging().any(|consumer| consumer["prefetch_count"] == 0) {
            advice.push(Advice::warning(
                format!(
                    "a consumer of {name:?} has no prefetch limit, so it takes the backlog and new workers get none"
                ),
                format!("set the consumers' prefetch count to the pool's slots ({})", pool.slots),
            ));
        }
        if queue["auto_delete"] == true || queue["exclusive"] == true || !queue["arguments"]["x-expires"].is_null() {
            advice.push(Advice::warning(
                format!("{name:?} is deleted when it has no consumers, and then cannot be read"),
                "declare it without auto-delete, exclusive and x-expires, or keep min at 1 or more",
            ));
        }
        if queue["arguments"]["x-single-active-consumer"] == true && pool.max > 1 {
            advice.push(Advice::warning(format!("{name:?} delivers to one consumer at a time"), "set max = 1"));
        }
        if matches!(pool.rule, Rule::ItemAge(_)) && queue["type"] == "quorum" {
            advice.push(Advice::warning(
                format!("{name:?} is a quorum queue, which gives no message age, so the age is estimated"),
                "use the rule wait-target, or a classic queue whose messages have timestamps",
            ));
        }
        advice
    }
}
