//! Calls to an API server. Without a `url`, the client library finds the cluster and signs in.

use std::sync::Arc;

use headcount_core::Failure;
use http::{Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::KubernetesFleet;
use crate::context::{Context, Kept};
use crate::failures::{Hidden, REPLY_BYTES, REPLY_TIME, root_cause, too_large, too_slow};
use crate::reply::{Reply, below};
use crate::web::{Route, Web, is_loopback};

const SOURCE: &str = "Kubernetes";

pub struct Cluster {
    settings: KubernetesFleet,
    web: Web,
    client: Arc<Kept<Client>>,
}

/// A signed-in client, in the fleet's namespace.
pub struct Namespace<'a> {
    pub name: String,
    cluster: &'a Cluster,
    access: Access<'a>,
}

enum Access<'a> {
    Address { url: &'a Url, token: Option<SecretString> },
    Library(Client),
}

impl Cluster {
    pub fn new(settings: &KubernetesFleet, context: &Context) -> Self {
        let KubernetesFleet { kubeconfig, context: name, ca_file, .. } = settings;
        Self {
            settings: settings.clone(),
            web: Web::new(SOURCE, Route::trusting(ca_file), context),
            client: context.shared(format!("{kubeconfig:?} {name:?}")),
        }
    }

    pub async fn namespace(&self) -> Result<Namespace<'_>, Failure> {
        let (access, usual) = match &self.settings.url {
            Some(url) => {
                let token = self.web.context.reveal_any(self.settings.token.as_ref()).await?;
                (Access::Address { url: url.url(), token }, "default".to_owned())
            }
            None => {
                let client = self.client.get(&[None, None], self.sign_in()).await?;
                let usual = client.default_namespace().to_owned();
                (Access::Library(client), usual)
            }
        };
        Ok(Namespace { name: self.settings.namespace.clone().unwrap_or(usual), cluster: self, access })
    }

    async fn sign_in(&self) -> Result<Client, Failure> {
        let KubernetesFleet { kubeconfig, context, .. } = &self.settings;
        let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        let in_cluster = context.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST");
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let from = async |file: Result<Kubeconfig, _>| Config::from_custom_kubeconfig(file?, &options).await;
        let mut config = match kubeconfig {
            Some(path) => from(Kubeconfig::read_from(path)).await.map_err(bad_kubeconfig)?,
            None if in_cluster => Config::incluster().map_err(Failure::refused)?,
            None => from(Kubeconfig::read()).await.map_err(bad_kubeconfig)?,
        };
        if config.accept_invalid_certs {
            return Err(Failure::refused("the kubeconfig has insecure-skip-tls-verify; give the cluster's CA instead"));
        }
        config.proxy_url = proxy(&config);
        // A repeated write could remove a second worker.
        config.default_retry = false;
        config.connect_timeout = Some(REPLY_TIME / 2);
        // This may run a credential plug-in, and wait for it.
        tokio::task::spawn_blocking(|| Client::try_from(config).map_err(failure)).await.map_err(Failure::refused)?
    }
}

/// As with kubectl, the environment's proxy is not used for this machine, and one with no scheme speaks HTTP.
fn proxy(config: &Config) -> Option<Uri> {
    let proxy = config.proxy_url.clone()?;
    let names_it = |variable| std::env::var(variable).is_ok_and(|value| value.parse().is_ok_and(|it: Uri| it == proxy));
    let is_local = Url::parse(&config.cluster_url.to_string()).is_ok_and(|url| is_loopback(&url));
    if is_local && ["HTTPS_PROXY", "https_proxy"].into_iter().any(names_it) {
        return None;
    }
    if proxy.scheme().is_some() { Some(proxy) } else { format!("http://{proxy}").parse().ok() }
}

fn bad_kubeconfig(error: KubeconfigError) -> Failure {
    match error {
        // The parser would quote the file, and so its tokens.
        KubeconfigError::Parse(_) => Failure::refused("the kubeconfig cannot be parsed; try it with kubectl"),
        error => Failure::refused(format!("the kubeconfig cannot be used: {error}")),
    }
}

fn failure(error: kube::Error) -> Failure {
    let is_unsent = |error: &hyper_util::client::legacy::Error| error.is_connect();
    let cause = root_cause(&error);
    match &error {
        // The library would quote a credential plug-in's output.
        kube::Error::Auth(_) => {
            Failure::refused("no credentials for Kubernetes could be had; try the kubeconfig with kubectl")
        }
        // It would quote the proxy's address, and so its password.
        kube::Error::ProxyProtocolUnsupported { .. } => {
            Failure::refused("the proxy for Kubernetes cannot be used; begin it with http://, https:// or socks5://")
        }
        kube::Error::Service(inner) if inner.is::<kube::client::AuthError>() => {
            Failure::refused("the credentials for Kubernetes could not be renewed; try the kubeconfig with kubectl")
        }
        kube::Error::Service(inner) if inner.downcast_ref().is_some_and(is_unsent) => {
            Failure::refused(format!("{SOURCE} cannot be reached: {cause}"))
        }
        kube::Error::Service(_) | kube::Error::HyperError(_) => {
            Failure::uncertain(format!("{SOURCE} broke off: {cause}"))
        }
        _ => Failure::refused(format!("{SOURCE} cannot be called: {cause}")),
    }
}

impl Namespace<'_> {
    /// The address of something in this namespace. `group` is as in "apis/apps/v1".
    pub fn at(&self, group: &str, path: &[&str]) -> Url {
        below(&root(group), ["namespaces", &self.name].into_iter().chain(path.iter().copied()))
    }

    pub async fn get(&self, url: Url) -> Result<Reply, Failure> {
        self.send(Method::GET, url, &Value::Null).await
    }

    /// A PATCH is a JSON patch if its body is a list, and otherwise a merge.
    pub async fn send(&self, method: Method, url: Url, body: &Value) -> Result<Reply, Failure> {
        let kind = match (&method, body) {
            (&Method::PATCH, Value::Array(_)) => "application/json-patch+json",
            (&Method::PATCH, _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match &self.access {
            Access::Library(client) => self.send_through(client, method, &url, kind, body).await,
            Access::Address { url: server, token } => {
                let mut target = below(server, url.path_segments().into_iter().flatten());
                target.set_query(url.query());
                let mut call = self.cluster.web.call(method, target).body(kind, body);
                if let Some(token) = token {
                    call = call.authorized("Bearer ", token.expose_secret());
                }
                call.send().await
            }
        }
    }

    async fn send_through(
        &self,
        client: &Client,
        method: Method,
        url: &Url,
        kind: &str,
        body: String,
    ) -> Result<Reply, Failure> {
        let request = Request::builder().method(method).uri(&url[url::Position::BeforePath..]);
        let request = request.header("content-type", kind).body(body.into_bytes().into()).map_err(Failure::refused)?;
        let exchange = async {
            let (head, body) = client.send(request).await.map_err(failure)?.into_parts();
            let body = Limited::new(body, REPLY_BYTES).collect().await.map_err(|error| match error {
                error if error.is::<LengthLimitError>() => too_large(SOURCE, REPLY_BYTES),
                error => Failure::uncertain(format!("{SOURCE} broke off: {}", root_cause(&*error))),
            })?;
            let (source, hidden) = (SOURCE.to_owned(), Hidden::default());
            Ok(Reply { source, status: head.status, headers: head.headers, body: body.to_bytes().into(), hidden })
        };
        let reply = tokio::time::timeout(REPLY_TIME, exchange).await.unwrap_or_else(|_| Err(too_slow(SOURCE)));
        // The kubeconfig may since have been given new credentials, or a new address.
        if !reply.as_ref().is_ok_and(|reply: &Reply| reply.status != StatusCode::UNAUTHORIZED) {
            self.cluster.client.forget().await;
        }
        reply
    }
}

/// Only the path and the query of such a URL are used. The client adds the server's address.
pub fn root(group: &str) -> Url {
    below(&Url::parse("http://localhost").expect("a constant"), group.split('/'))
}
