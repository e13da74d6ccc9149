//! Serves `/metrics` and `/health`.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::board::{Board, HealthStatus};
use super::metrics;
use crate::Error;

/// Returns the address that it listens on, and a guard that ends it.
pub(super) async fn serve(address: SocketAddr, board: Arc<Board>) -> Result<(SocketAddr, DropGuard), Error> {
    let cannot = |cause| Error::Listen { address, cause };
    let listener = TcpListener::bind(address).await.map_err(cannot)?;
    let address = listener.local_addr().map_err(cannot)?;
    let routes = Router::new().route("/metrics", get(scrape)).route("/health", get(health)).with_state(board);
    let stop = CancellationToken::new();
    tokio::spawn(axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned()).into_future());
    tracing::info!("serving http://{address}/metrics and /health");
    Ok((address, stop.drop_guard()))
}

async fn scrape(State(board): State<Arc<Board>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics::render(&board))
}

/// Only a stall fails the check: a supervisor answers that with a restart, which would not bring a broker back.
async fn health(State(board): State<Arc<Board>>) -> impl IntoResponse {
    let health = board.health();
    let stalled = health.status == HealthStatus::Stalled;
    (if stalled { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }, Json(health))
}
