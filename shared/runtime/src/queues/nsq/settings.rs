//! An NSQ channel's settings.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, NameChecks, Pem, QueueSettings, addresses};
use headcount_core::Failure;
use headcount_core::spec::Problems;
use headcount_engine::Queue;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, QueueBackend};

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
        Ok(Arc::new(super::Nsq::new(self, context)))
    }
}
