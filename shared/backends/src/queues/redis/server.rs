//! Connections to a Redis server. Each serves one reading, so none goes stale, and a limit on its bytes bounds that.

use std::sync::Arc;

use headcount_core::config::{RedisLayout, RedisQueue};
use headcount_core::{Failure, FailureKind};
use headcount_engine::ExposeSecret;
use redis::aio::{MultiplexedConnection, PubSub, PubSubStream};
use redis::{AsyncConnectionConfig, ErrorKind, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, pipe};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::context::{Context, Kept};
use crate::failures::{Hidden, REPLY_BYTES};

const DEFAULT_PORT: u16 = 6379;

pub struct Server {
    pub source: String,
    settings: RedisQueue,
    context: Context,
    tls: Arc<Kept<TlsConnector>>,
}

pub struct Session {
    connection: MultiplexedConnection,
    prefix: String,
    errors: Errors,
}

/// What it takes to word this server's errors.
struct Errors {
    source: String,
    hidden: Hidden,
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Server {
    pub fn new(settings: &RedisQueue, context: &Context) -> Self {
        let (source, tls) = (format!("Redis at {}", settings.url), context.shared(format!("{:?}", settings.ca_file)));
        Self { source, settings: settings.clone(), context: context.clone(), tls }
    }

    pub async fn connect(&self) -> Result<Session, Failure> {
        let (login, errors) = self.login().await?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(&login, self.open().await?, config).await;
        let (connection, driver) = opened.map_err(|error| errors.word(error))?;
        tokio::spawn(driver);
        let prefix = match (self.settings.layout(), self.settings.prefix.as_str()) {
            (RedisLayout::Rq, "") => "rq:".to_owned(),
            (RedisLayout::Rq, prefix) => format!("{}:", prefix.trim_end_matches(':')),
            (_, prefix) => prefix.to_owned(),
        };
        Ok(Session { connection, prefix, errors })
    }

    pub async fn listen(&self, pattern: &str) -> Result<PubSubStream, Failure> {
        let (login, errors) = self.login().await?;
        let mut listener = PubSub::new(&login, self.open().await?).await.map_err(|error| errors.word(error))?;
        listener.psubscribe(pattern).await.map_err(|error| errors.word(error))?;
        Ok(listener.into_on_message())
    }

    async fn login(&self) -> Result<(RedisConnectionInfo, Errors), Failure> {
        let database = self.settings.database().unwrap_or_default();
        let mut login = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        let mut errors = Errors { source: self.source.clone(), hidden: Hidden::default() };
        if let Some(username) = &self.settings.username {
            login = login.set_username(username);
        }
        if let Some(password) = self.context.reveal_any(self.settings.password.as_ref()).await? {
            errors.hidden.add(password.expose_secret());
            login = login.set_password(password.expose_secret());
        }
        Ok((login, errors))
    }

    async fn open(&self) -> Result<impl Duplex + use<>, Failure> {
        let url = self.settings.url.url();
        let unreachable =
            |error: std::io::Error| Failure::refused(format!("{} cannot be reached: {error}", self.source));
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, url.port().unwrap_or(DEFAULT_PORT))).await.map_err(unreachable)?;
        tcp.set_nodelay(true).map_err(unreachable)?;
        let stream: Box<dyn Duplex> = if url.scheme() == "rediss" {
            let pems = [self.context.pem(self.settings.ca_file.as_ref()).await?, None];
            let tls = self.tls.get(&pems, async { connector(pems[0].as_deref()) }).await?;
            let name = ServerName::try_from(host.to_owned()).map_err(Failure::refused)?;
            Box::new(tls.connect(name, tcp).await.map_err(unreachable)?)
        } else {
            Box::new(tcp)
        };
        let (from, to) = tokio::io::split(stream);
        Ok(tokio::io::join(from.take(REPLY_BYTES as u64), to))
    }
}

fn connector(ca: Option<&str>) -> Result<TlsConnector, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(Failure::refused("there is no CA to trust; set ca_file to a certificate in PEM form"));
    }
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().map_err(Failure::refused)?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

impl Session {
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub async fn ask<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T, Failure> {
        commands.query_async(&mut self.connection).await.map_err(|error| self.errors.word(error))
    }

    pub async fn lengths(&mut self, lists: impl IntoIterator<Item = String>) -> Result<Vec<u64>, Failure> {
        let mut commands = pipe();
        for list in lists {
            commands.llen(self.key(&list));
        }
        self.ask(&commands).await
    }
}

impl Errors {
    fn word(&self, error: RedisError) -> Failure {
        let said = match error.kind() {
            // These would quote the value, which may be a job.
            ErrorKind::Parse | ErrorKind::UnexpectedReturnType => {
                "its answer makes no sense, or is too large".to_owned()
            }
            _ => self.hidden.quote(&error.to_string()),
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
