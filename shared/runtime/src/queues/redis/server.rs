//! Connections to a Redis server. Each serves one reading, so none goes stale, and a limit on its bytes bounds that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

use headcount_access::ServerUrl;
use headcount_access::stream::{self, Duplex};
use headcount_config::redis_database;
use headcount_core::{Failure, FailureKind};
use redis::aio::{MultiplexedConnection, PubSub, PubSubStream};
use redis::{AsyncConnectionConfig, ErrorKind, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, pipe};
use secrecy::ExposeSecret;
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsConnector;
use tokio_util::io::InspectReader;

use super::{RedisLayout, RedisQueue};
use crate::context::{ClientCache, Context};
use crate::failures::{Redactor, short, too_large};
use crate::tls;

const DEFAULT_PORT: u16 = 6379;
/// The most that one connection takes in. It is closed on a reply that goes beyond this.
pub const CONNECTION_BYTES: usize = 8 << 20;

pub struct Server {
    pub source: String,
    settings: RedisQueue,
    context: Context,
    tls: Arc<ClientCache<TlsConnector>>,
    database: Arc<AtomicU16>,
}

pub struct Session {
    connection: MultiplexedConnection,
    database: u16,
    prefix: String,
    errors: Errors,
    received: Arc<AtomicUsize>,
}

pub struct Client {
    pub name: String,
    /// Its latest command, in lower case.
    pub command: String,
    pub idle_seconds: u64,
}

/// Turns this server's errors into failures.
struct Errors {
    source: String,
    redactor: Redactor,
}

impl Server {
    pub fn new(settings: &RedisQueue, context: &Context) -> Self {
        let source = format!("Redis at {}", settings.url);
        let tls = context.shared(format!("{:?} {}", settings.ca_file, settings.insecure_skip_verify));
        let database = settings.url.address().and_then(|address| redis_database(address.url(), &[]).ok());
        let database = Arc::new(database.unwrap_or_default().into());
        Self { source, settings: settings.clone(), context: context.clone(), tls, database }
    }

    /// Where the URL is a secret, this is known only once a connection has been made.
    pub fn database(&self) -> u16 {
        self.database.load(Ordering::Relaxed)
    }

    pub async fn connect(&self) -> Result<Session, Failure> {
        let server = self.locate().await?;
        let (login, errors) = self.login(&server);
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let received = Arc::default();
        let stream = self.open(&server, Arc::clone(&received)).await?;
        let opened = MultiplexedConnection::new_with_config(&login, stream, config).await;
        let (connection, driver) = opened.map_err(|error| errors.failure(error))?;
        tokio::spawn(driver);
        let prefix = match (self.settings.layout(), self.settings.prefix.as_str()) {
            (RedisLayout::Rq, "") => "rq:".to_owned(),
            (RedisLayout::Rq, prefix) => format!("{}:", prefix.trim_end_matches(':')),
            (_, prefix) => prefix.to_owned(),
        };
        Ok(Session { connection, database: self.database(), prefix, errors, received })
    }

    pub async fn listen(&self, pattern: &str) -> Result<PubSubStream, Failure> {
        let server = self.locate().await?;
        let (login, errors) = self.login(&server);
        let stream = self.open(&server, Arc::default()).await?;
        let mut listener = PubSub::new(&login, stream).await.map_err(|error| errors.failure(error))?;
        listener.psubscribe(pattern).await.map_err(|error| errors.failure(error))?;
        Ok(listener.into_on_message())
    }

    async fn locate(&self) -> Result<ServerUrl, Failure> {
        let RedisQueue { url, username, password, ca_file, .. } = &self.settings;
        let server = self.context.locate(url, &["redis", "rediss"]).await?;
        let wrong = |fix| Failure::refused(format!("the URL in {url} cannot be used")).with_fix(fix);
        if ca_file.is_some() && server.url.scheme() != "rediss" {
            return Err(wrong("ca_file is given, so begin it with rediss://"));
        }
        self.database.store(redis_database(&server.url, &server.options()).map_err(wrong)?, Ordering::Relaxed);
        Ok(server.or_login(username.as_deref(), self.context.reveal_any(password.as_ref()).await?))
    }

    fn login(&self, server: &ServerUrl) -> (RedisConnectionInfo, Errors) {
        let mut login = RedisConnectionInfo::default().set_db(self.database().into()).set_skip_set_lib_name();
        if let Some(username) = &server.username {
            login = login.set_username(username);
        }
        if let Some(password) = &server.password {
            login = login.set_password(password.expose_secret());
        }
        (login, Errors { source: self.source.clone(), redactor: server.redactor() })
    }

    async fn open(&self, server: &ServerUrl, received: Arc<AtomicUsize>) -> Result<impl Duplex + use<>, Failure> {
        let unreachable = |error: std::io::Error| {
            let cause = short(&error.to_string());
            let fix = match tls::is_untrusted(&cause) {
                true => {
                    "; set ca_file to it or to its CA, or, where it keeps changing as on Heroku, insecure_skip_verify"
                }
                false => "",
            };
            Failure::refused(format!("{} cannot be reached: {cause}{fix}", self.source))
        };
        let tls = if server.url.scheme() == "rediss" { Some(self.connector().await?) } else { None };
        let stream = stream::open(server, DEFAULT_PORT, tls).await.map_err(unreachable)?;
        let (from, to) = tokio::io::split(stream);
        let count = move |bytes: &[u8]| {
            received.fetch_add(bytes.len(), Ordering::Relaxed);
        };
        Ok(tokio::io::join(InspectReader::new(from.take(CONNECTION_BYTES as u64), count), to))
    }

    async fn connector(&self) -> Result<TlsConnector, Failure> {
        let pems = [self.context.pem(self.settings.ca_file.as_ref()).await?, None];
        let make = async { Ok(Arc::new(tls::client(pems[0].as_deref(), self.settings.insecure_skip_verify)?).into()) };
        self.tls.get(&pems, make).await
    }
}

impl Session {
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// In bytes.
    pub fn received(&self) -> usize {
        self.received.load(Ordering::Relaxed)
    }

    pub async fn query<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T, Failure> {
        match commands.query_async(&mut self.connection).await {
            Err(_) if self.received() >= CONNECTION_BYTES => Err(too_large(&self.errors.source, CONNECTION_BYTES)),
            result => result.map_err(|error| self.errors.failure(error)),
        }
    }

    /// As [`Self::query`], for one command.
    pub async fn one<T: FromRedisValue>(&mut self, command: &Pipeline) -> Result<T, Failure> {
        self.query(command).await.map(|(reply,)| reply)
    }

    /// The server's connections to this database, which show a worker that says nothing.
    /// `None` where the server will not list them.
    pub async fn clients(&mut self) -> Option<Vec<Client>> {
        let lines: String = self.one(pipe().cmd("CLIENT").arg("LIST")).await.ok()?;
        let database = self.database.to_string();
        let client = |line: &str| {
            let field = |name: &str| line.split(' ').find_map(|pair| pair.strip_prefix(name));
            field("db=").filter(|number| *number == database)?;
            Some(Client {
                name: field("name=")?.to_owned(),
                command: field("cmd=")?.to_lowercase(),
                idle_seconds: field("idle=")?.parse().ok()?,
            })
        };
        // Our own connection is among them, so a list with none is not to be believed.
        Some(lines.lines().filter_map(client).collect::<Vec<_>>()).filter(|clients| !clients.is_empty())
    }

    pub async fn lengths(&mut self, lists: impl IntoIterator<Item = String>) -> Result<Vec<u64>, Failure> {
        let mut commands = pipe();
        for list in lists {
            commands.llen(self.key(&list));
        }
        self.query(&commands).await
    }
}

impl Errors {
    fn failure(&self, error: RedisError) -> Failure {
        let said = match error.kind() {
            // These would quote the value, which may be a job.
            ErrorKind::Parse | ErrorKind::UnexpectedReturnType => {
                "its answer makes no sense, or is too large".to_owned()
            }
            _ => self.redactor.quote(&error.to_string()),
        };
        let says = |words: &[&str]| words.iter().any(|word| said.to_uppercase().contains(word));
        let (kind, fix) = match error.kind() {
            ErrorKind::AuthenticationFailed => (FailureKind::Denied, "; check username and password"),
            _ if says(&["NOAUTH", "WRONGPASS", "NOPERM", "AUTHENTICATION"]) => {
                (FailureKind::Denied, "; check the password and what its user may do")
            }
            _ if says(&["WRONGTYPE"]) => (FailureKind::Refused, "; check the name and the layout"),
            _ if says(&["NO SUCH KEY"]) => {
                (FailureKind::Missing, "; create the stream and its group, or correct the name")
            }
            _ if says(&["MOVED"]) => (FailureKind::Refused, "; Redis Cluster's redirects are not followed"),
            _ => (FailureKind::Uncertain, ""),
        };
        Failure::new(kind, format!("{}: {said}{fix}", self.source))
    }
}
