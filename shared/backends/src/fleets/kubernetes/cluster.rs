//! Calls to an API server. The client library finds the cluster and signs in; replies are bounded and read here.

use std::sync::Arc;

use headcount_core::Failure;
use headcount_core::config::KubernetesFleet;
use headcount_engine::ExposeSecret;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use serde_json::Value;
use url::Url;

use crate::context::{Context, Kept};
use crate::failures::{Hidden, REPLY_BYTES, REPLY_TIME, root_cause, too_large, too_slow};
use crate::reply::{Reply, below};

const SOURCE: &str = "Kubernetes";

pub struct Cluster {
    settings: KubernetesFleet,
    context: Context,
    client: Arc<Kept<Client>>,
}

/// A signed-in client, in the fleet's namespace.
pub struct Namespace<'a> {
    pub name: String,
    cluster: &'a Cluster,
    client: Client,
    hidden: Hidden,
}

impl Cluster {
    pub fn new(settings: &KubernetesFleet, context: &Context) -> Self {
        let KubernetesFleet { kubeconfig, context: name, url, token, ca_file, .. } = settings;
        let client = context.shared(format!("{kubeconfig:?} {name:?} {url:?} {token:?} {ca_file:?}"));
        Self { settings: settings.clone(), context: context.clone(), client }
    }

    pub async fn namespace(&self) -> Result<Namespace<'_>, Failure> {
        let token = self.context.reveal_any(self.settings.token.as_ref()).await?;
        let token = token.map(|token| token.expose_secret().trim().to_owned());
        let mut hidden = Hidden::default();
        token.iter().for_each(|token| hidden.add(token));
        let material = [token, self.context.pem(self.settings.ca_file.as_ref()).await?];
        let client = self.client.get(&material, self.sign_in(&material)).await?;
        let name = self.settings.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        Ok(Namespace { name, cluster: self, client, hidden })
    }

    async fn sign_in(&self, [token, ca]: &[Option<String>; 2]) -> Result<Client, Failure> {
        let KubernetesFleet { kubeconfig, context, url, .. } = &self.settings;
        let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        let in_cluster = context.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST");
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let from = async |file: Result<Kubeconfig, _>| Config::from_custom_kubeconfig(file?, &options).await;
        let mut config = match (url, kubeconfig) {
            (Some(url), _) => {
                let mut config = Config::new(url.url().as_str().parse().map_err(Failure::refused)?);
                config.auth_info.token = token.clone().map(Into::into);
                config.root_cert = ca.as_deref().map(certificates).transpose()?;
                config
            }
            (None, Some(path)) => from(Kubeconfig::read_from(path)).await.map_err(bad_kubeconfig)?,
            (None, None) if in_cluster => Config::incluster().map_err(Failure::refused)?,
            (None, None) => from(Kubeconfig::read()).await.map_err(bad_kubeconfig)?,
        };
        if config.accept_invalid_certs {
            return Err(Failure::refused("the kubeconfig has insecure-skip-tls-verify; give the cluster's CA instead"));
        }
        // A repeated write could remove a second worker.
        config.default_retry = false;
        config.connect_timeout = Some(REPLY_TIME / 2);
        // This may run a credential plug-in, and wait for it.
        tokio::task::spawn_blocking(|| Client::try_from(config).map_err(failure)).await.map_err(Failure::refused)?
    }
}

fn certificates(pem: &str) -> Result<Vec<Vec<u8>>, Failure> {
    use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
    let all: Vec<Vec<u8>> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().map(|der| der.to_vec()).collect();
    if all.is_empty() { Err(Failure::refused("ca_file holds no certificate; give one in PEM form")) } else { Ok(all) }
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
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(&url[url::Position::BeforePath..]);
        let request = request.header("content-type", kind).body(body.into()).map_err(Failure::refused)?;
        let exchange = async {
            let (head, body) = self.client.send(request).await.map_err(failure)?.into_parts();
            let body = Limited::new(body, REPLY_BYTES).collect().await.map_err(|error| match error {
                error if error.is::<LengthLimitError>() => too_large(SOURCE),
                error => Failure::uncertain(format!("{SOURCE} broke off: {}", root_cause(&*error))),
            })?;
            let (source, hidden) = (SOURCE.to_owned(), self.hidden.clone());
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
