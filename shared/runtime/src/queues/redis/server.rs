//! Connections to a Redis server. Each serves one reading, so none goes stale, and a limit on its bytes bounds that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use headcount_core::{Failure, FailureKind};
use redis::aio::{MultiplexedConnection, PubSub, PubSubStream};
use redis::{AsyncConnectionConfig, ErrorKind, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, pipe};
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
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

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Server {
    pub fn new(settings: &RedisQueue, context: &Context) -> Self {
        let source = format!("Redis at {}", settings.url);
        let tls = context.shared(format!("{:?} {}", settings.ca_file, settings.insecure_skip_verify));
        Self { source, settings: settings.clone(), context: context.clone(), tls }
    }

    pub fn database(&self) -> u16 {
        self.settings.database().unwrap_or_default()
    }

    pub async fn connect(&self) -> Result<Session, Failure> {
        let (login, errors) = self.login().await?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let received = Arc::default();
        let stream = self.open(Arc::clone(&received)).await?;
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
        let (login, errors) = self.login().await?;
        let stream = self.open(Arc::default()).await?;
        let mut listener = PubSub::new(&login, stream).await.map_err(|error| errors.failure(error))?;
        listener.psubscribe(pattern).await.map_err(|error| errors.failure(error))?;
        Ok(listener.into_on_message())
    }

    async fn login(&self) -> Result<(RedisConnectionInfo, Errors), Failure> {
        let mut login = RedisConnectionInfo::default().set_db(self.database().into()).set_skip_set_lib_name();
        let mut errors = Errors { source: self.source.clone(), redactor: Redactor::default() };
        if let Some(username) = &self.settings.username {
            login = login.set_username(username);
        }
        if let Some(password) = self.context.reveal_any(self.settings.password.as_ref()).await? {
            errors.redactor.add(password.expose_secret());
            login = login.set_password(password.expose_secret());
        }
        Ok((login, errors))
    }

    async fn open(&self, received: Arc<AtomicUsize>) -> Result<impl Duplex + use<>, Failure> {
        let url = self.settings.url.url();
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
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, url.port().unwrap_or(DEFAULT_PORT))).await.map_err(unreachable)?;
        tcp.set_nodelay(true).map_err(unreachable)?;
        let stream: Box<dyn Duplex> = if url.scheme() == "rediss" {
            let pems = [self.context.pem(self.settings.ca_file.as_ref()).await?, None];
            let tls = self.tls.get(&pems, async { self.connector(pems[0].as_deref()) }).await?;
            let name = ServerName::try_from(host.to_owned()).map_err(Failure::refused)?;
            Box::new(tls.connect(name, tcp).await.map_err(unreachable)?)
        } else {
            Box::new(tcp)
        };
        let (from, to) = tokio::io::split(stream);
        let count = move |bytes: &[u8]| {
            received.fetch_add(bytes.len(), Ordering::Relaxed);
        };
        Ok(tokio::io::join(InspectReader::new(from.take(CONNECTION_BYTES as u64), count), to))
    }

    fn connector(&self, ca: Option<&str>) -> Result<TlsConnector, Failure> {
        let config = match ca {
            _ if self.settings.insecure_skip_verify => tls::unverified(),
            Some(pem) => tls::trusting(tls::certificates(pem), None),
            None => tls::trusting(rustls_native_certs::load_native_certs().certs, None),
        };
        Ok(Arc::new(config?).into())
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
