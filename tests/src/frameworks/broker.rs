//! A broker with a user for Headcount, who may do only what `docs/frameworks.md` asks for.

use anyhow::Result;
use headcount_testbed::{RabbitMq, Redis, Run};
use serde_json::json;

use super::Stock;

pub const USER: &str = "scaler";
pub const PASSWORD: &str = "sesame";

pub enum Broker {
    Redis(Box<Redis>),
    RabbitMq(Box<RabbitMq>),
}

impl Broker {
    pub fn start(stock: Stock) -> Result<Self> {
        let commands = match stock {
            Stock::Sidekiq => "+multi +exec +lrem +lpush +expire",
            Stock::CeleryOnRedis => "&* +psubscribe +publish +multi +exec +sadd +srem +expire +rpop +del",
            Stock::Rq => "&* +pubsub +publish +eval +hset +hdel",
            Stock::CeleryOnRabbitMq => return Ok(Self::RabbitMq(Box::new(rabbitmq()?))),
        };
        let redis = Redis::start()?;
        let user = format!("ACL SETUSER {USER} on >{PASSWORD} ~* +@read +@connection {commands}");
        redis.cli().args(user.split(' ')).read()?;
        Ok(Self::Redis(Box::new(redis)))
    }

    /// For the workers.
    pub fn url(&self) -> String {
        match self {
            Self::Redis(redis) => redis.url(),
            Self::RabbitMq(rabbit) => rabbit.amqp_url(),
        }
    }
}

fn rabbitmq() -> Result<RabbitMq> {
    let rabbit = RabbitMq::start()?;
    let permissions = json!({
        "configure": r"^headcount\.reply\.",
        "read": r"^headcount\.reply\.",
        "write": r"^celery\.pidbox$",
    });
    let runtime = tokio::runtime::Runtime::new()?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    for (path, body) in [
        (format!("users/{USER}"), json!({ "password": PASSWORD, "tags": "management" })),
        (format!("permissions/%2F/{USER}"), permissions),
        ("queues/%2F/celery".to_owned(), json!({ "durable": true })),
    ] {
        let request = client.put(format!("{}/api/{path}", rabbit.management_url())).basic_auth("guest", Some("guest"));
        let request = request.header("content-type", "application/json").body(body.to_string());
        runtime.block_on(async { request.send().await })?.error_for_status()?;
    }
    Ok(rabbit)
}
