//! An Azure Storage queue's settings.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, NameChecks, Pem, QueueSettings, Secret};
use headcount_core::Failure;
use headcount_core::spec::Problems;
use headcount_engine::Queue;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, QueueBackend};

/// An Azure Storage queue.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AzureQueue {
    /// The queue's name.
    #[serde(alias = "queue")]
    pub name: String,
    /// The account's connection string, with a key or a shared access signature. Give this or `url`.
    pub connection_string: Option<Secret>,
    /// The account's queue endpoint, such as "https://ACCOUNT.queue.core.windows.net". Without `sas`, the machine's
    /// managed identity signs in.
    pub url: Option<Address>,
    /// A shared access signature with read permission, for `url`.
    pub sas: Option<Secret>,
    /// The client id of a user-assigned managed identity.
    pub client_id: Option<String>,
    /// Where managed identity tokens come from, in place of the platform's own address.
    pub identity_url: Option<Address>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
}

impl QueueSettings for AzureQueue {
    fn name(&self) -> &str {
        &self.name
    }

    fn server(&self) -> String {
        self.url.as_ref().map(Address::to_string).unwrap_or_default()
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_plain_name("name", &self.name, "-");
        if self.connection_string.is_some() == self.url.is_some() {
            problems.add(
                &["connection_string", "url"],
                "it must have one address",
                "give either connection_string or url",
            );
        }
        let has_identity = self.client_id.is_some() || self.identity_url.is_some();
        let ways = [self.connection_string.is_some(), self.sas.is_some(), has_identity];
        if ways.into_iter().filter(|&given| given).count() > 1 {
            let fix = "keep one of connection_string, sas and the managed identity's settings";
            problems.add(&["connection_string", "sas"], "it has two ways to sign in", fix);
        }
        if let Some(url) = &self.url {
            url.check_http("url", "ACCOUNT.queue.core.windows.net", problems);
        }
        if let Some(url) = &self.identity_url {
            url.check_http("identity_url", "HOST/PATH", problems);
        }
    }
}

#[async_trait]
impl QueueBackend for AzureQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        Ok(Arc::new(super::Azure::new(self, context)))
    }
}
