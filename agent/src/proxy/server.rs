//! Takes the worker's connections, and turns everybody else away.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{Uid, geteuid};
use tokio::net::TcpListener;
use tokio::sync::OnceCell;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::Relay;
use super::replies::{self, Reply};
use super::request::{Protocol, Request};

/// SQS takes 1 MiB in a call, which escaping may make six times as long.
const MAX_BODY_BYTES: usize = 8 << 20;
/// Read from a caller that is not yet known, as the secret may be in its `QueueUrl`.
const MAX_STRANGERS_BYTES: usize = 64 << 10;
const BODY_TIME: Duration = Duration::from_secs(30);
const MAX_CONNECTIONS: u64 = 2048;
/// Open files that are kept for the rest of the agent.
const OWN_FILES: u64 = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub fn listen(address: SocketAddr) -> Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address);
    let listener = listener.with_context(|| format!("--sqs-proxy cannot listen on {address}; give another address"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The future serves for as long as it is polled.
pub fn serve(listener: std::net::TcpListener, relay: Relay) -> Result<impl Future<Output = ()>> {
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // Each may have one to SQS beside it.
    let most = (files.saturating_sub(OWN_FILES) / 2).clamp(1, MAX_CONNECTIONS);
    Ok(accept(TcpListener::from_std(listener)?, Arc::new(relay), most as usize))
}

struct Caller {
    peer: SocketAddr,
    owner: OnceCell<Option<Uid>>,
    is_worker: AtomicBool,
}

/// At the limit the oldest stranger makes way, so that idle connections cannot keep the worker out.
async fn accept(listener: TcpListener, relay: Arc<Relay>, most: usize) {
    let mut connections = VecDeque::<(Arc<Caller>, JoinHandle<_>)>::new();
    let warning = Once::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|(_, task)| !task.is_finished());
        if connections.len() >= most {
            let stranger = connections.iter().position(|(caller, _)| !caller.is_worker.load(Ordering::Relaxed));
            let Some((_, task)) = stranger.and_then(|index| connections.remove(index)) else {
                warning.call_once(|| tracing::warn!("the worker wants over {most} connections; raise `ulimit -n`"));
                continue;
            };
            task.abort();
            let _ = task.await;
        }
        let _ = stream.set_nodelay(true);
        let caller = Arc::new(Caller { peer, owner: OnceCell::new(), is_worker: AtomicBool::new(false) });
        let shared = (Arc::clone(&relay), Arc::clone(&caller));
        let service = service_fn(move |call| {
            let (relay, caller) = shared.clone();
            async move { Ok::<_, Infallible>(answer(&relay, &caller, call).await.map(Full::new)) }
        });
        connections
            .push_back((caller, tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service))));
    }
}

async fn answer(relay: &Relay, caller: &Caller, call: http::Request<Incoming>) -> Reply {
    let access = &relay.access;
    let (head, body) = call.into_parts();
    let protocol = Protocol::of(&head.headers);
    let has_secret = access.has_secret(head.uri.path());
    let find_owner = async || {
        let (access, peer) = (access.clone(), caller.peer);
        spawn_blocking(move || access.owner_of(peer)).await.ok().flatten()
    };
    let owner = if has_secret { None } else { *caller.owner.get_or_init(find_owner).await };
    let is_known = has_secret || owner == Some(access.user.unwrap_or_else(geteuid));

    let limit = if is_known { MAX_BODY_BYTES } else { MAX_STRANGERS_BYTES };
    let body = timeout(BODY_TIME, Limited::new(body, limit).collect()).await.ok().and_then(Result::ok);
    let request = body.and_then(|body| Request::parse(&head.uri, &head.headers, body.to_bytes()));
    let is_workers = |request: &Request| {
        // An SDK signs its calls. A form in the user's browser, or a URL that a job is tricked into fetching, does not.
        let is_users = access.user.is_some() && is_known && request.region.is_some();
        has_secret || is_users || request.text("QueueUrl").is_some_and(|url| access.has_secret(url))
    };
    match request {
        Some(request) if is_workers(&request) => {
            caller.is_worker.store(true, Ordering::Relaxed);
            relay.answer(request, head.uri.path()).await
        }
        None if is_known => {
            let problem = "that is no SQS call in the JSON or the query protocol, or it is over 8 MiB";
            replies::error(protocol, StatusCode::BAD_REQUEST, "InvalidRequest", problem)
        }
        _ => {
            let fix = match access.user {
                Some(_) => "sign the call, and run the worker as the guard's user or name its user in --worker-user",
                None => "use all of AWS_ENDPOINT_URL_SQS, with its path, or give --sqs-proxy an address",
            };
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("the proxy refused a caller; if that was the worker, {fix}"));
            let problem = format!("the proxy serves only its own worker; {fix}");
            replies::error(protocol, StatusCode::FORBIDDEN, "AccessDenied", &problem)
        }
    }
}
