//! What will go wrong with a queue: consumers that hide their jobs, and settings that defeat scaling.

use headcount_core::spec::{Pool, Rule};
use headcount_engine::Advice;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Consumer, RabbitMq};
use crate::queues::{acknowledged_early, trusts_counts};

/// Celery's workers declare these for remote control and for their heartbeats.
const CELERY_EXCHANGES: [&str; 3] = ["celery.pidbox", "reply.celery.pidbox", "celeryev"];
/// For each of its slots, a Celery worker takes this many tasks that are due.
const CELERY_PREFETCH: u64 = 4;
const COLUMNS: &str = "type,auto_delete,exclusive,arguments,consumer_details,messages_unacknowledged";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    #[serde(rename = "type")]
    kind: Option<String>,
    auto_delete: Option<bool>,
    exclusive: Option<bool>,
    arguments: Arguments,
    consumer_details: Vec<Consumer>,
    messages_unacknowledged: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Arguments {
    x_expires: Option<IgnoredAny>,
    x_single_active_consumer: Option<bool>,
}

pub(super) async fn on(broker: &RabbitMq, pool: &Pool) -> Vec<Advice> {
    let Ok(queue) = broker.columns::<Details>(COLUMNS).await else { return Vec::new() };
    let name = &broker.settings.name;
    let consumers = &queue.consumer_details;
    let acknowledging = || consumers.iter().filter(|consumer| consumer.ack_required == Some(true));
    let celery = sign_of_celery(broker).await;
    let mut advice = Vec::new();
    if trusts_counts(pool) {
        if acknowledging().count() < consumers.len() {
            advice.push(acknowledged_early(
                &format!("a consumer of {name:?} uses automatic acknowledgement"),
                "acknowledge each message after its job",
            ));
        }
        if let Some(sign) = &celery {
            advice.push(acknowledged_early(
                &format!("{sign}, and by default Celery acknowledges a task before it runs"),
                "set workers = \"celery\", make sure that task_acks_late is set",
            ));
        }
    }
    let held = queue.messages_unacknowledged.unwrap_or(0);
    let prefetched = consumers.len() as u64 * pool.slots.0 * (CELERY_PREFETCH + 1);
    if celery.is_some() && !consumers.is_empty() && held > prefetched {
        advice.push(Advice::warning(
            format!("Celery's workers hold {held} tasks of {name:?}; those that are not due yet count as running"),
            "use a quorum queue behind a topic exchange, where Celery 5.5 leaves such tasks with the broker",
        ));
    }
    if acknowledging().any(|consumer| consumer.prefetch_count == Some(0)) {
        advice.push(Advice::warning(
            format!("a consumer of {name:?} has no prefetch limit, so it takes the backlog and new workers get none"),
            format!("set the consumers' prefetch count to the pool's slots ({})", pool.slots.0),
        ));
    }
    if queue.auto_delete == Some(true) || queue.exclusive == Some(true) || queue.arguments.x_expires.is_some() {
        advice.push(Advice::warning(
            format!("{name:?} is deleted when it has no consumers, and then cannot be read"),
            "declare it without auto-delete, exclusive and x-expires, or keep min at 1 or more",
        ));
    }
    if queue.arguments.x_single_active_consumer == Some(true) && pool.max.0 > 1 {
        advice.push(Advice::warning(format!("{name:?} delivers to one consumer at a time"), "set max = 1"));
    }
    if matches!(pool.rule, Rule::ItemAge(_)) && queue.kind.as_deref() == Some("quorum") {
        advice.push(Advice::warning(
            format!("{name:?} is a quorum queue, which gives no message age, so the age is estimated"),
            "use the rule wait-target, or a classic queue whose messages have timestamps",
        ));
    }
    advice
}

async fn sign_of_celery(broker: &RabbitMq) -> Option<String> {
    for exchange in CELERY_EXCHANGES {
        if broker.has_exchange(exchange).await {
            return Some(format!("the vhost has Celery's exchange {exchange}"));
        }
    }
    (broker.settings.name == "celery").then(|| "the queue has the name of Celery's default one".to_owned())
}
