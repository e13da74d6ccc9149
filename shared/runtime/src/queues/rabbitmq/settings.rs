//! A RabbitMQ queue's settings.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, NameChecks, Pem, QueueSettings, Secret};
use headcount_core::Failure;
use headcount_core::spec::Problems;
use headcount_engine::Queue;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, QueueBackend};

/// A RabbitMQ queue, read through the management API.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RabbitQueue {
    /// The management API's address, such as "https://rabbit.internal:15671".
    pub url: Address,
    /// The queue's virtual host.
    #[serde(default = "default_vhost")]
    pub vhost: String,
    /// The queue's name.
    #[serde(alias = "queue")]
    pub name: String,
    /// A user with the management or monitoring tag.
    #[serde(default = "default_rabbit_user")]
    pub username: String,
    /// That user's password.
    pub password: Secret,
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

    fn check(&self, problems: &mut Problems) {
        self.url.check_http("url", "HOST:15672", problems);
        problems.check_name("vhost", &self.vhost);
        problems.check_name("name", &self.name);
    }
}

#[async_trait]
impl QueueBackend for RabbitQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        Ok(Arc::new(super::RabbitMq::new(self, context)))
    }
}
