//! Serves `/metrics` and `/health`.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::serve::Listener;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::metrics;
use super::status::{HealthStatus, Status};
use crate::Error;

/// Connections take open files, which the ticks need too.
const MOST_CONNECTIONS: usize = 64;
/// For a connection's one request, and its reply.
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// Returns the address that it listens on, and a guard that ends it.
pub(super) async fn serve(address: SocketAddr, status: Arc<Status>) -> Result<(SocketAddr, DropGuard), Error> {
    let cannot = |cause| Error::Listen { address, cause };
    let listener = TcpListener::bind(address).await.map_err(cannot)?;
    let address = listener.local_addr().map_err(cannot)?;
    let routes = Router::new().route("/metrics", get(scrape)).route("/health", get(health)).with_state(status);
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(accept(listener, routes)));
    tracing::info!("serving http://{address}/metrics and /health");
    Ok((address, stop.drop_guard()))
}

/// At the limit the oldest connection makes way, so that idle ones cannot keep a health check out.
async fn accept(mut listener: TcpListener, routes: Router) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(timeout(CONNECTION_TIME, connection)));
    }
}

async fn scrape(State(status): State<Arc<Status>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics::render(&status))
}

/// Only a stall fails the check: a supervisor answers that with a restart, which would not bring a broker back.
async fn health(State(status): State<Arc<Status>>) -> impl IntoResponse {
    let health = status.health();
    let stalled = health.status == HealthStatus::Stalled;
    (if stalled { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }, Json(health))
}
