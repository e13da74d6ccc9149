//! An Azure Storage queue: its count, and a peek at its first messages.

mod account;
mod identity;

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{Address, Endpoint, NameChecks, Pem, QueueSettings, Secret};
use headcount_core::spec::{Pool, Problems};
use headcount_core::{Failure, OldestAge, QueueReading};
use headcount_engine::{Advice, Queue, QueueExtras};
use jiff::fmt::rfc2822::DateTimeParser;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{acknowledged_early, age_of};
use crate::web::{Reply, Route, Web};
use crate::{Context, QueueBackend};
use account::Account;
use identity::ManagedIdentity;

/// The most that one peek shows.
const PEEK: usize = 32;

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
    pub url: Option<Endpoint>,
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
        self.url.as_ref().map(Endpoint::to_string).unwrap_or_default()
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
        let web = Web::new("Azure Storage", Route::trusting(&self.ca_file), context);
        Ok(Arc::new(Azure { settings: self.clone(), web, identity: ManagedIdentity::new(self, context) }))
    }
}

struct Azure {
    settings: AzureQueue,
    web: Web,
    identity: ManagedIdentity,
}

#[derive(Deserialize)]
enum Peeked {
    QueueMessagesList {
        #[serde(default, rename = "QueueMessage")]
        messages: Vec<Message>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    insertion_time: String,
    #[serde(default)]
    message_text: String,
}

impl Azure {
    async fn account(&self) -> Result<Account, Failure> {
        Account::open(&self.settings, &self.web.context, &self.identity).await
    }

    async fn get(&self, account: &Account, path: &[&str], query: &[(&str, &str)]) -> Result<Reply, Failure> {
        let reply = account.get(&self.web, path, query)?.send().await?;
        reply.found(|| format!("queue {:?}; create it, or correct the name", self.settings.name))
    }

    async fn peek(&self, account: &Account) -> Result<Vec<Message>, Failure> {
        // Without peekonly, this same call would take the messages.
        let query = [("numofmessages", &*PEEK.to_string()), ("peekonly", "true")];
        let reply = self.get(account, &[&self.settings.name, "messages"], &query).await?;
        let Peeked::QueueMessagesList { messages } =
            quick_xml::de::from_reader(&reply.body[..]).map_err(|_| nonsense(&reply, "list of messages"))?;
        Ok(messages)
    }

    /// Every message of Celery's has these keys.
    async fn is_celerys(&self, account: &Account) -> bool {
        let is_task =
            |message: &Message| ["body_encoding", "delivery_tag"].iter().all(|key| message.message_text.contains(key));
        self.settings.name == "celery" || self.peek(account).await.is_ok_and(|messages| messages.iter().any(is_task))
    }
}

fn nonsense(reply: &Reply, lack: &str) -> Failure {
    Failure::uncertain(format!("{} gave an answer with no {lack}", reply.source))
}

#[async_trait]
impl Queue for Azure {
    async fn read(&self, _: QueueExtras) -> Result<QueueReading, Failure> {
        let account = self.account().await?;
        let name = self.settings.name.as_str();
        // The count comes first: a message taken between the two calls is then running, not gone.
        let reply = self.get(&account, &[name], &[("comp", "metadata")]).await?;
        let count = reply.header("x-ms-approximate-messages-count").and_then(|count| count.parse::<u64>().ok());
        let count = count.ok_or_else(|| nonsense(&reply, "message count"))?;

        let messages = self.peek(&account).await?;
        let sent = messages.iter().filter_map(|it| DateTimeParser::new().parse_timestamp(&it.insertion_time).ok());
        let age = sent.min().map(|sent| OldestAge::Exact(age_of(sent)));

        // The count includes invisible messages, which can be told from the rest only while a peek shows all of those.
        let visible = messages.len() as u64;
        let (waiting, running) = match messages.len() {
            ..PEEK => (visible, Some(count.saturating_sub(visible))),
            _ => (count.max(visible), None),
        };
        Ok(QueueReading { waiting, running, age, ..QueueReading::default() })
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let Ok(account) = self.account().await else { return Vec::new() };
        let mut advice = account.advice();
        if super::trusts_counts(pool) && self.is_celerys(&account).await {
            advice.push(acknowledged_early(
                &format!(
                    "{:?} is a queue of Celery's, which deletes a task from Azure before it runs",
                    self.settings.name
                ),
                "use another broker",
            ));
        }
        advice
    }
}
