//! The connection beneath `kube::Api`, which by itself would read a reply of any size and quote it in errors and logs.

use std::sync::Arc;

use headcount_core::Failure;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::Client;
use kube::client::Body;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;
use url::Url;

use super::{KubernetesFleet, SOURCE, kubeconfig};
use crate::context::{ClientCache, Context};
use crate::failures::{REPLY_BYTES, REPLY_TIMEOUT, Redactor, root_cause, too_large, too_slow};
use crate::fleets::check_listed;
use crate::web::{Reply, Route, Web, below};

pub struct Cluster {
    pub settings: KubernetesFleet,
    web: Web,
    signed_in: Arc<ClientCache<Client>>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The server answered with an error.
    #[error(transparent)]
    Rejected(Failure),
    #[error(transparent)]
    Other(#[from] Failure),
}

impl From<CallError> for Failure {
    fn from((CallError::Rejected(failure) | CallError::Other(failure)): CallError) -> Self {
        failure
    }
}

/// Makes one call of a `kube::Api`.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    // The library logs a reply that it cannot parse, and a pod's environment may hold secrets.
    request.with_subscriber(Dispatch::none()).await.map_err(|error| match error {
        kube::Error::Service(cause) => match cause.downcast::<CallError>() {
            Ok(ours) => *ours,
            Err(other) => kubeconfig::explain(kube::Error::Service(other)).into(),
        },
        kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => nonsense().into(),
        error => kubeconfig::explain(error).into(),
    })
}

pub fn nonsense() -> Failure {
    Failure::uncertain(format!("{SOURCE} gave an answer that makes no sense"))
}

impl Cluster {
    pub fn new(settings: &KubernetesFleet, context: &Context) -> Arc<Self> {
        let KubernetesFleet { kubeconfig, context: name, ca_file, .. } = settings;
        Arc::new(Self {
            settings: settings.clone(),
            web: Web::new(SOURCE, Route::trusting(ca_file), context),
            signed_in: context.shared(format!("{kubeconfig:?} {name:?}")),
        })
    }

    /// A client whose default namespace is the fleet's.
    pub async fn client(self: &Arc<Self>) -> Result<Client, Failure> {
        let namespace = match (&self.settings.namespace, &self.settings.url) {
            (Some(namespace), _) => namespace.clone(),
            (None, Some(_)) => "default".to_owned(),
            (None, None) => self.sign_in().await?.default_namespace().to_owned(),
        };
        let cluster = Arc::clone(self);
        Ok(Client::new(tower::service_fn(move |request| Arc::clone(&cluster).send(request)), namespace))
    }

    async fn sign_in(&self) -> Result<Client, Failure> {
        self.signed_in.get(&[None, None], kubeconfig::sign_in(&self.settings)).await
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, CallError> {
        let method = request.method().clone();
        let reply = match &self.settings.url {
            Some(server) => self.send_to_address(&self.web.locate(server).await?.url, request).await?,
            None => self.send_by_kubeconfig(request).await?,
        };
        if !reply.status.is_success() {
            return Err(CallError::Rejected(rejection(&method, &reply)));
        }
        check_size(&reply)?;
        Ok(Response::new(reply.body.into()))
    }

    async fn send_to_address(&self, server: &Url, request: Request<Body>) -> Result<Reply, Failure> {
        let (head, body) = request.into_parts();
        let mut url = below(server, head.uri.path().split('/').skip(1));
        url.set_query(head.uri.query());
        let mut call = self.web.call(head.method, url);
        if let Some(content_type) = head.headers.get("content-type").and_then(|value| value.to_str().ok()) {
            call = call.body(content_type, body.collect_bytes().await.map_err(Failure::refused)?);
        }
        if let Some(token) = self.web.context.reveal_any(self.settings.token.as_ref()).await? {
            call = call.authorized("Bearer ", token.expose_secret());
        }
        call.send().await
    }

    async fn send_by_kubeconfig(&self, request: Request<Body>) -> Result<Reply, Failure> {
        let client = self.sign_in().await?;
        let reply = tokio::time::timeout(REPLY_TIMEOUT, exchange(&client, request)).await;
        let reply = reply.unwrap_or_else(|_| Err(too_slow(SOURCE)));
        // The kubeconfig may since have been given new credentials, or a new address.
        if !reply.as_ref().is_ok_and(|reply| reply.status != StatusCode::UNAUTHORIZED) {
            self.signed_in.forget().await;
        }
        reply
    }
}

async fn exchange(client: &Client, request: Request<Body>) -> Result<Reply, Failure> {
    let (head, body) = client.send(request).await.map_err(kubeconfig::explain)?.into_parts();
    let body = Limited::new(body, REPLY_BYTES).collect().await.map_err(|error| match error {
        error if error.is::<LengthLimitError>() => too_large(SOURCE, REPLY_BYTES),
        error => Failure::uncertain(format!("{SOURCE} broke off: {}", root_cause(&*error))),
    })?;
    let body = body.to_bytes().into();
    Ok(Reply {
        source: SOURCE.to_owned(),
        status: head.status,
        headers: head.headers,
        body,
        redactor: Redactor::default(),
    })
}

fn rejection(method: &Method, reply: &Reply) -> Failure {
    // A quota or an admission policy forbids a change with the same status as a Role does.
    let by_admission = reply.message().filter(|said| !said.contains("cannot patch resource"));
    match (method, reply.status, by_admission) {
        (&Method::PATCH, StatusCode::CONFLICT, _) => Failure::not_yet(reply.failure()),
        (&Method::PATCH, StatusCode::FORBIDDEN, Some(said)) => Failure::refused(format!("{SOURCE} refuses it: {said}")),
        _ => reply.failure(),
    }
}

/// A parsed object takes many times the memory of its JSON, so a reply is measured before the library parses it.
fn check_size(reply: &Reply) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Outline {
        items: Option<Vec<IgnoredAny>>,
    }
    match reply.json::<Outline>()?.items {
        Some(items) => check_listed(SOURCE, items.len()),
        None => reply.check_small(),
    }
}
