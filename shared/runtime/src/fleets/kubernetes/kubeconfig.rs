//! Without a `url`, the client library finds the cluster and signs in, as kubectl would.

use headcount_core::Failure;
use http::Uri;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use url::Url;

use super::{KubernetesFleet, SOURCE};
use crate::failures::{REPLY_TIMEOUT, root_cause};
use crate::web::is_loopback;

pub async fn sign_in(settings: &KubernetesFleet) -> Result<Client, Failure> {
    let KubernetesFleet { kubeconfig, context, .. } = settings;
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
    config.connect_timeout = Some(REPLY_TIMEOUT / 2);
    // This may run a credential plug-in, and wait for it.
    tokio::task::spawn_blocking(|| Client::try_from(config).map_err(explain)).await.map_err(Failure::refused)?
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

/// A failure of the signed-in client, in words that quote no credential.
pub fn explain(error: kube::Error) -> Failure {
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
