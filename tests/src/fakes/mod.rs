//! Stand-ins for the services that can be neither installed nor emulated. Each follows its service's published API,
//! with the quirks that a scaler could trip on, and no more of it than Headcount calls.

pub mod docker;
pub mod heroku;
pub mod marathon;
pub mod nsq;
pub mod relay;
pub mod sqs;

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::Query;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::Value;
use tokio::sync::oneshot;

/// A call as a fake received it.
#[derive(Debug, Clone)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Request {
    /// Its method and the steps of its path, to match on.
    pub fn route(&self) -> (&str, Vec<&str>) {
        (self.method.as_str(), self.uri.path().split('/').skip(1).collect())
    }

    /// Every value of one name in its query.
    pub fn queries(&self, name: &str) -> Vec<String> {
        let pairs = Query::<Vec<(String, String)>>::try_from_uri(&self.uri).map(|query| query.0).unwrap_or_default();
        pairs.into_iter().filter(|(key, _)| key == name).map(|(_, value)| value).collect()
    }

    /// Empty if it is absent, as is [`Self::header`].
    pub fn query(&self, name: &str) -> String {
        self.queries(name).pop().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

pub fn reply(status: u16, body: Value) -> Response {
    let status = StatusCode::from_u16(status).expect("an HTTP status");
    if body.is_null() { status.into_response() } else { (status, Json(body)).into_response() }
}

pub fn with_header(mut response: Response, name: &'static str, value: impl ToString) -> Response {
    response.headers_mut().insert(HeaderName::from_static(name), value.to_string().parse().expect("a header's value"));
    response
}

/// A service's state, and how it answers. A closure is a service with none.
pub trait Service: Send + 'static {
    fn answer(&mut self, request: &Request) -> Response;
}

impl<F: FnMut(&Request) -> Response + Send + 'static> Service for F {
    fn answer(&mut self, request: &Request) -> Response {
        self(request)
    }
}

/// A service on loopback, on a thread of its own, until it is dropped.
pub struct Fake<S> {
    url: String,
    state: Arc<Mutex<(S, Vec<Request>)>>,
    running: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

impl<S: Service> Fake<S> {
    pub fn start(service: S) -> Result<Self> {
        let port = headcount_testbed::free_port()?;
        let listener = std::net::TcpListener::bind(("127.0.0.1", port))?;
        listener.set_nonblocking(true)?;
        Self::serve(service, format!("http://127.0.0.1:{port}"), || tokio::net::TcpListener::from_std(listener))
    }

    pub fn start_on_socket(service: S, path: &Path) -> Result<Self> {
        let listener = std::os::unix::net::UnixListener::bind(path)?;
        listener.set_nonblocking(true)?;
        Self::serve(service, format!("unix://{}", path.display()), || tokio::net::UnixListener::from_std(listener))
    }

    fn serve<L>(service: S, url: String, listener: impl FnOnce() -> std::io::Result<L>) -> Result<Self>
    where
        L: axum::serve::Listener<Addr: std::fmt::Debug>,
    {
        let state = Arc::new(Mutex::new((service, Vec::new())));
        let shared = Arc::clone(&state);
        let router = Router::new().fallback(move |method, uri, headers, body: Bytes| async move {
            let request = Request { method, uri, headers, body: serde_json::from_slice(&body).unwrap_or_default() };
            let (service, received) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
            received.push(request.clone());
            service.answer(&request)
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _entered = runtime.enter();
            listener()?
        };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            runtime.spawn(axum::serve(listener, router).into_future());
            let _ = runtime.block_on(stopped);
        });
        Ok(Self { url, state, running: Some((stop, thread)) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Of one that listens on loopback.
    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().and_then(|port| port.parse().ok()).expect("a port")
    }

    /// Reads or changes the service's state.
    pub fn with<T>(&self, act: impl FnOnce(&mut S) -> T) -> T {
        act(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner).0)
    }

    pub fn received(&self) -> Vec<Request> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }
}

impl<S> Drop for Fake<S> {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
