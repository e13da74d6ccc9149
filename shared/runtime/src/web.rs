//! HTTP calls that verify TLS, follow no redirect, and are bounded in size and time, and what their replies mean.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use headcount_access::ServerUrl;
pub(crate) use headcount_access::is_loopback;
use headcount_config::{Endpoint, Pem};
use headcount_core::{Failure, FailureKind};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Client, Identity, Request};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use url::Url;

use crate::context::{ClientCache, Context};
use crate::failures::{REPLY_BYTES, REPLY_TIMEOUT, Redactor, root_cause, too_large, too_slow};
use crate::tls;

pub(crate) const SCHEMES: [&str; 2] = ["https", "http"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than the time after which common servers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(25);
/// Untyped JSON takes many times its size in memory, so less of it is read.
const UNTYPED_BYTES: usize = 1 << 20;

/// How a service is reached. Services that are reached alike share their connections.
#[derive(Debug, Clone, Default)]
pub(crate) struct Route {
    pub ca: Option<Pem>,
    pub client_cert: Option<Pem>,
    pub socket: Option<PathBuf>,
    /// Never through a proxy.
    pub direct: bool,
}

impl Route {
    pub fn trusting(ca: &Option<Pem>) -> Self {
        Self { ca: ca.clone(), ..Self::default() }
    }
}

/// By whether the call uses TLS, and then by whether it may go through a proxy.
type Clients = [[ClientCache<Client>; 2]; 2];

#[derive(Clone)]
pub(crate) struct Web {
    pub context: Context,
    service: &'static str,
    route: Route,
    clients: Arc<Clients>,
}

impl Web {
    pub fn new(service: &'static str, route: Route, context: &Context) -> Self {
        Self { context: context.clone(), service, clients: context.shared(format!("{route:?}")), route }
    }

    /// The service's URL just now, and the login in it.
    pub async fn locate(&self, endpoint: &Endpoint) -> Result<ServerUrl, Failure> {
        let server = self.context.locate(endpoint, &SCHEMES).await?;
        if server.query.is_some() {
            return Err(Failure::refused(format!("the URL in {endpoint} has a query")).with_fix("remove it"));
        }
        Ok(server)
    }

    pub fn call(&self, method: Method, url: Url) -> Call<'_> {
        let mut request = Request::new(method, url);
        *request.timeout_mut() = Some(REPLY_TIMEOUT);
        Call { web: self, request, redactor: Redactor::default(), bad_header: None }
    }

    pub fn get(&self, url: Url) -> Call<'_> {
        self.call(Method::GET, url)
    }

    async fn client(&self, url: &Url) -> Result<Client, Failure> {
        let tls = url.scheme() == "https";
        let direct = self.route.direct || is_loopback(url);
        let Route { ca, client_cert, .. } = &self.route;
        let pems = [self.context.pem(ca.as_ref()).await?, self.context.pem(client_cert.as_ref()).await?];
        self.clients[usize::from(tls)][usize::from(direct)].get(&pems, async { self.build(tls, direct, &pems) }).await
    }

    fn build(&self, is_tls: bool, direct: bool, [ca, client_cert]: &[Option<String>; 2]) -> Result<Client, Failure> {
        let mut builder = Client::builder()
            .user_agent(concat!("headcount/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(16);
        if let Some(ca) = ca {
            builder = builder.tls_backend_preconfigured(tls::trusting(tls::certificates(ca), client_cert.as_deref())?);
        } else if let Some(pem) = client_cert {
            let unusable =
                |_| Failure::refused("client_cert cannot be read; give a certificate and its key in PEM form");
            builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(unusable)?);
        } else if !is_tls {
            // Plain HTTP then needs no system certificates, which take memory and which small images lack.
            builder = builder.tls_certs_only([]);
        }
        if let Some(socket) = &self.route.socket {
            builder = builder.unix_socket(socket.as_path());
        }
        if direct {
            builder = builder.no_proxy();
        }
        builder.build().map_err(|error| Failure::refused(format!("TLS cannot be set up: {}", root_cause(&error))))
    }
}

pub(crate) struct Call<'a> {
    web: &'a Web,
    request: Request,
    redactor: Redactor,
    bad_header: Option<&'static str>,
}

impl Call<'_> {
    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.request.url_mut().query_pairs_mut().append_pair(name, value);
        self
    }

    pub fn queries(self, pairs: &[(&str, &str)]) -> Self {
        pairs.iter().fold(self, |call, (name, value)| call.query(name, value))
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        match HeaderValue::from_str(value) {
            Ok(mut value) => {
                value.set_sensitive(true);
                self.request.headers_mut().insert(name, value);
            }
            Err(_) => self.bad_header = Some(name),
        }
        self
    }

    /// Keeps a secret that the call carries out of its failure.
    pub fn redacting(mut self, secret: &str) -> Self {
        self.redactor.add(secret);
        self
    }

    /// `scheme` ends with its separator, as in "Bearer ".
    pub fn authorized(self, scheme: &str, token: &str) -> Self {
        self.header("authorization", &format!("{scheme}{}", token.trim())).redacting(token)
    }

    pub fn basic(self, user: &str, password: &SecretString) -> Self {
        let password = password.expose_secret();
        self.authorized("Basic ", &BASE64_STANDARD.encode(format!("{user}:{password}"))).redacting(password)
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn body(mut self, content_type: &str, body: impl Into<reqwest::Body>) -> Self {
        *self.request.body_mut() = Some(body.into());
        self.header("content-type", content_type)
    }

    pub fn within(mut self, limit: Duration) -> Self {
        *self.request.timeout_mut() = Some(limit);
        self
    }

    /// Returns the reply, whatever its status.
    pub async fn send(self) -> Result<Reply, Failure> {
        let Self { web, request, redactor, bad_header } = self;
        let source = match &web.route.socket {
            Some(socket) => format!("{} at {}", web.service, socket.display()),
            None => format!("{} at {}", web.service, request.url().origin().ascii_serialization()),
        };
        if let Some(name) = bad_header {
            return Err(Failure::refused(format!("the {name} header for {source} would hold a line break; remove it")));
        }
        let broken = |error: reqwest::Error| match error.without_url() {
            error if error.is_connect() => {
                let cause = root_cause(&error);
                let fix = if tls::is_untrusted(&cause) {
                    "; if it is self-signed or its CA is private, set ca_file"
                } else {
                    ""
                };
                Failure::refused(format!("{source} cannot be reached: {cause}{fix}"))
            }
            error if error.is_timeout() => too_slow(&source),
            error => Failure::uncertain(format!("{source} broke off: {}", root_cause(&error))),
        };
        let client = web.client(request.url()).await?;
        let again = request.try_clone().filter(|request| request.method() == Method::GET);
        let mut response = match (client.execute(request).await, again) {
            // The server may have closed a kept connection just as it was used.
            (Err(error), Some(again)) if !error.is_connect() && !error.is_timeout() => client.execute(again).await,
            (result, _) => result,
        }
        .map_err(broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if body.len() + chunk.len() > REPLY_BYTES {
                return Err(too_large(&source, REPLY_BYTES));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { source, status: response.status(), headers: std::mem::take(response.headers_mut()), body, redactor })
    }
}

pub(crate) struct Reply {
    /// Who answered, as in "RabbitMQ at https://rabbit:15671".
    pub source: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub redactor: Redactor,
}

impl Reply {
    pub fn ok(self) -> Result<Self, Failure> {
        if self.status.is_success() { Ok(self) } else { Err(self.failure()) }
    }

    /// Gives a 404 the words of `missing`.
    pub fn found(self, missing: impl FnOnce() -> String) -> Result<Self, Failure> {
        match self.status {
            StatusCode::NOT_FOUND => Err(Failure::missing(format!("{} has no {}", self.source, missing()))),
            _ => self.ok(),
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.redactor.parse(&self.source, &self.body)
    }

    /// As [`Self::json`], for a type that holds a `serde_json::Value`.
    pub fn untyped_json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.check_small()?;
        self.json()
    }

    pub fn check_small(&self) -> Result<(), Failure> {
        if self.body.len() > UNTYPED_BYTES { Err(too_large(&self.source, UNTYPED_BYTES)) } else { Ok(()) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The service's own words on an error.
    pub fn message(&self) -> Option<String> {
        let body: serde_json::Value = self.untyped_json().unwrap_or_default();
        let said = ["message", "reason", "error_description"].iter().find_map(|key| body[key].as_str());
        said.or(self.header("x-ms-error-code")).map(|text| self.redactor.quote(text))
    }

    pub fn failure(&self) -> Failure {
        let (kind, fix) = match self.status.as_u16() {
            300..400 => (FailureKind::Refused, "; redirects are not followed, so give the address that it leads to"),
            401 | 403 => (FailureKind::Denied, "; check the credentials and what they may do"),
            404 | 410 => (FailureKind::Missing, ""),
            429 => (FailureKind::Throttled, ""),
            400..500 => (FailureKind::Refused, ""),
            _ => (FailureKind::Uncertain, ""),
        };
        let said = self.message().map(|message| format!(" ({message})")).unwrap_or_default();
        Failure::new(kind, format!("{} answered {}{said}{fix}", self.source, self.status))
    }
}

/// `base` with more steps in its path, each encoded.
pub(crate) fn below<'a>(base: &Url, steps: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(steps);
    }
    url
}
