//! The settings of each kind of queue.

use schemars::JsonSchema;
use serde::Deserialize;

use super::access::*;
use super::sqs::{SqsQueue, sqs_problem, sqs_queue_name};
use super::values::{Secret, some_word, table_by_kind};

/// A queue that a pool serves.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
pub struct QueueConfig {
    #[serde(flatten)]
    pub source: QueueSource,
    /// The profile that says when and where it may be processed.
    pub profile: Option<String>,
    /// Its share of the pool's slots beside the other queues. A queue with a profile takes the profile's weight.
    pub weight: Option<u32>,
}

impl<'de> Deserialize<'de> for QueueConfig {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde::de::Error;

        #[derive(Deserialize)]
        struct Shared {
            profile: Option<String>,
            weight: Option<u32>,
        }

        let (shared, own): (toml::Table, toml::Table) =
            toml::Table::deserialize(from)?.into_iter().partition(|(key, _)| key == "profile" || key == "weight");
        let Shared { profile, weight } = shared.try_into().map_err(D::Error::custom)?;
        Ok(Self { source: table_by_kind(own).map_err(D::Error::custom)?, profile, weight })
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(tag = "kind")]
pub enum QueueSource {
    /// Amazon SQS.
    Sqs(SqsQueue),
    /// A RabbitMQ queue, read through the management API.
    Rabbitmq(RabbitQueue),
    /// A channel of an NSQ topic, over every nsqd.
    Nsq(NsqQueue),
    /// An Azure Storage queue.
    Azure(AzureQueue),
    /// A Redis list or stream, or a queue of Celery, Sidekiq or RQ.
    Redis(RedisQueue),
    /// Any program that prints the counts as JSON. For the daemon only.
    Command(CommandQueue),
    /// A queue that the embedding program supplies.
    Custom(Custom),
}

impl QueueSource {
    /// Its `kind`, as written in the file.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sqs(_) => "sqs",
            Self::Rabbitmq(_) => "rabbitmq",
            Self::Nsq(_) => "nsq",
            Self::Azure(_) => "azure",
            Self::Redis(_) => "redis",
            Self::Command(_) => "command",
            Self::Custom(_) => "custom",
        }
    }

    /// The queue's short name, as it stands in reasons and as agents know it.
    pub fn name(&self) -> &str {
        match self {
            Self::Sqs(queue) => sqs_queue_name(&queue.url),
            Self::Rabbitmq(queue) => &queue.name,
            Self::Nsq(queue) => &queue.topic,
            Self::Azure(queue) => &queue.name,
            Self::Redis(queue) => &queue.name,
            Self::Command(queue) => queue.name.as_deref().unwrap_or(queue.command.shown()),
            Self::Custom(queue) => &queue.name,
        }
    }

    /// Names the queue and the server that holds it.
    pub fn identity(&self) -> String {
        let place = match self {
            Self::Sqs(queue) => queue.url.trim().to_owned(),
            Self::Rabbitmq(queue) => format!("{} {}", queue.url, queue.vhost),
            Self::Nsq(queue) => queue.lookupd.iter().chain(&queue.nsqd).map(|url| format!("{url} ")).collect(),
            Self::Azure(AzureQueue { url: Some(url), .. }) | Self::Redis(RedisQueue { url, .. }) => url.to_string(),
            Self::Azure(_) | Self::Command(_) | Self::Custom(_) => String::new(),
        };
        format!("{} {} {place}", self.kind(), self.name())
    }

    /// Whether it lives on the scaler's own machine, so that the stack cannot use it.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Command(_) | Self::Custom(_))
    }

    /// What is wrong with the settings, each with its fix.
    pub(super) fn problems(&self) -> Vec<String> {
        match self {
            Self::Sqs(queue) => found([sqs_problem("url", &queue.url)]),
            Self::Rabbitmq(queue) => queue.problems(),
            Self::Nsq(queue) => queue.problems(),
            Self::Azure(queue) => queue.problems(),
            Self::Redis(queue) => queue.problems(),
            Self::Command(queue) => found([bad_name("name", self.name()), bad_variable(&queue.env, &queue.secrets)]),
            Self::Custom(_) => Vec::new(),
        }
    }
}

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

impl RabbitQueue {
    fn problems(&self) -> Vec<String> {
        found([self.url.not_http("url", "HOST:15672"), bad_name("vhost", &self.vhost), bad_name("name", &self.name)])
    }
}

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

impl NsqQueue {
    fn problems(&self) -> Vec<String> {
        let nowhere = self.nsqd.is_empty() && self.lookupd.is_empty();
        found([
            problem_if(
                nowhere,
                "it has no address; add nsqd = [\"http://HOST:4151\"] or lookupd = [\"http://HOST:4161\"]",
            ),
            self.nsqd.iter().find_map(|address| address.not_http("nsqd", "HOST:4151")),
            self.lookupd.iter().find_map(|address| address.not_http("lookupd", "HOST:4161")),
            not_plain("topic", &self.topic, "._-#"),
            not_plain("channel", &self.channel, "._-#"),
        ])
    }
}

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

impl AzureQueue {
    fn problems(&self) -> Vec<String> {
        let identity = self.client_id.is_some() || self.identity_url.is_some();
        let ways = [self.connection_string.is_some(), self.sas.is_some(), identity];
        found([
            not_plain("name", &self.name, "-"),
            problem_if(self.connection_string.is_some() == self.url.is_some(), "give either connection_string or url"),
            problem_if(
                ways.into_iter().filter(|&given| given).count() > 1,
                "it has two ways to sign in; keep one of connection_string, sas and the managed identity's settings",
            ),
            self.url.as_ref().and_then(|url| url.not_http("url", "ACCOUNT.queue.core.windows.net")),
            self.identity_url.as_ref().and_then(|url| url.not_http("identity_url", "HOST/PATH")),
        ])
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedisQueue {
    /// The server and its database, such as "redis://127.0.0.1:6379/0"; "rediss://" for TLS.
    pub url: Address,
    /// The key of a list or a stream, or the queue's name in Celery, Sidekiq or RQ.
    #[serde(alias = "key", alias = "queue")]
    pub name: String,
    /// How the jobs are kept, which tells where the running ones are found. `group` and `processing` imply it.
    #[serde(default, deserialize_with = "some_word")]
    layout: Option<RedisLayout>,
    /// For a stream: the workers' consumer group.
    pub group: Option<String>,
    /// For a list: the list into which workers move a job while they run it.
    pub processing: Option<String>,
    /// For Celery: true if every task has acks_late, so that the workers' heartbeats need not be heard.
    #[serde(default)]
    pub acks_late: bool,
    /// Put before every key, as by Celery's global_keyprefix or a Redis namespace. For RQ: its RQ_KEY_PREFIX.
    #[serde(default)]
    pub prefix: String,
    /// An ACL user.
    pub username: Option<String>,
    /// The user's or the server's password.
    pub password: Option<Secret>,
    /// A private CA or the server's own certificate, trusted in place of the system's CAs.
    pub ca_file: Option<Pem>,
    /// Accept any certificate, as Heroku's Redis needs. Whoever can intercept the connection then learns the password.
    #[serde(default)]
    pub insecure_skip_verify: bool,
}

/// How jobs are kept in Redis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RedisLayout {
    /// One list. Running jobs are seen only with `processing`.
    List,
    /// A stream that a consumer group reads.
    Stream,
    /// Celery's lists, one for each priority, and its unacknowledged messages.
    Celery,
    /// Sidekiq's list, its processes' work, and its scheduled jobs and retries.
    Sidekiq,
    /// RQ's list and its registries of started and scheduled jobs.
    Rq,
}

impl RedisQueue {
    pub fn layout(&self) -> RedisLayout {
        self.layout.unwrap_or(if self.group.is_some() { RedisLayout::Stream } else { RedisLayout::List })
    }

    /// The database's number, if the URL's path is one or is empty.
    pub fn database(&self) -> Option<u16> {
        match self.url.url().path().trim_matches('/') {
            "" => Some(0),
            number => number.parse().ok(),
        }
    }

    fn problems(&self) -> Vec<String> {
        let only_for = |given: bool, layout, problem| problem_if(given && self.layout() != layout, problem);
        let tls = self.url.url().scheme() == "rediss";
        found([
            self.url.unlike("url", &["redis://HOST:6379/0", "rediss://HOST:6380/0"]),
            self.database().is_none().then(|| format!("url (\"{}\") names no database; end it as in /0", self.url)),
            bad_name("name", &self.name),
            // Reading a framework's queue as a bare list would hide its running jobs.
            problem_if(
                self.layout.is_none() && self.group.is_none() && self.processing.is_none(),
                "layout is missing; set it to \"celery\", \"sidekiq\", \"rq\", \"stream\" or \"list\"",
            ),
            problem_if(
                self.layout() == RedisLayout::Stream && self.group.is_none(),
                "group is missing; name the consumer group",
            ),
            only_for(self.group.is_some(), RedisLayout::Stream, "group is for layout \"stream\"; remove it"),
            only_for(self.processing.is_some(), RedisLayout::List, "processing is for layout \"list\"; remove it"),
            only_for(self.acks_late, RedisLayout::Celery, "acks_late is for layout \"celery\"; remove it"),
            problem_if(self.username.is_some() && self.password.is_none(), "username has no password; add one"),
            problem_if(self.ca_file.is_some() && !tls, "ca_file is given, but url is not TLS; begin it with rediss://"),
            problem_if(
                self.insecure_skip_verify && !tls,
                "insecure_skip_verify is set, but url is not TLS; begin it with rediss://",
            ),
            problem_if(
                self.insecure_skip_verify && self.ca_file.is_some(),
                "it has both ca_file and insecure_skip_verify; keep one",
            ),
        ])
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandQueue {
    /// A program that prints the counts, as in {"waiting": 12, "running": 3}.
    pub command: CommandLine,
    /// What to call the queue. The default is the program.
    pub name: Option<String>,
    /// More environment variables for it.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
}

impl CommandLine {
    /// Its program, for names and messages. A word that is more than a path could hold a password, and is not shown.
    pub fn shown(&self) -> &str {
        let is_path = self.program.chars().all(|c| c.is_alphanumeric() || "-_./+~".contains(c));
        if is_path { &self.program } else { "command" }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    /// The name under which the program registered it.
    pub name: String,
}
