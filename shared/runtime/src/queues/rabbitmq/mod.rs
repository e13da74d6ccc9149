//! A RabbitMQ queue, read through the management API.

mod advice;
mod api;
mod settings;

use std::collections::BTreeSet;

use async_trait::async_trait;
use headcount_core::spec::Pool;
use headcount_core::{Failure, OldestAge, QueueReading};
use headcount_engine::{Advice, Queue, QueueExtras};
use serde::Deserialize;

use super::{age_of, from_epoch};
use crate::Context;
use crate::failures::short;
use api::{Api, Consumer};
pub use settings::RabbitQueue;

pub struct RabbitMq {
    api: Api,
}

#[derive(Deserialize)]
struct Head {
    head_message_timestamp: f64,
}

#[derive(Deserialize)]
struct Consumers {
    consumer_details: Vec<Consumer>,
}

impl RabbitMq {
    pub fn new(settings: &RabbitQueue, context: &Context) -> Self {
        Self { api: Api::new(settings, context) }
    }

    async fn count(&self) -> Result<QueueReading, Failure> {
        let name = &self.api.settings.name;
        let live = self.api.live_totals().await?;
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
            None => self.api.listed_totals().await?.and_then(|listed| listed.counts()),
        };
        let no_counts = || Failure::uncertain(format!("RabbitMQ has no counts for queue {name:?} yet"));
        let (ready, unacknowledged) = counts.ok_or_else(no_counts)?;
        Ok(QueueReading::counts(ready, unacknowledged))
    }

    /// Only a classic queue has it, and only if the publisher set the message's timestamp.
    async fn oldest(&self) -> Option<OldestAge> {
        let head: Head = self.api.columns("head_message_timestamp").await.ok()?;
        from_epoch(head.head_message_timestamp).map(|sent| OldestAge::AtMost(age_of(sent)))
    }

    /// A consumer of this queue may be at work on a message of another. Only the statistics show that. A pool with
    /// agents needs it too, for a worker whose agent has never reported.
    async fn busy_consumer(&self) -> Option<String> {
        let Consumers { consumer_details } = self.api.columns("consumer_details").await.ok()?;
        let connections: BTreeSet<String> =
            consumer_details.into_iter().filter_map(|consumer| consumer.channel_details.connection_name).collect();
        if connections.is_empty() {
            return None;
        }
        let mut holding = self.api.channels().await.ok()?.into_iter().filter(|it| it.messages_unacknowledged > 0);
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
        if reading.is_quiet() {
            reading.may_be_busy = self.busy_consumer().await;
        }
        Ok(reading)
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        advice::on(&self.api, pool).await
    }
}
