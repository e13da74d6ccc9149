//! A loopback proxy before an AWS emulator, which records every call and can make chosen ones go wrong.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use tokio::net::TcpSocket;
use tokio::sync::oneshot;

/// Hundreds of pools connect at once, and a connection that finds no room waits a second to try again.
const BACKLOG: u32 = 4096;

/// One request, so a call that the SDK retries is recorded once for each attempt.
#[derive(Debug, Clone)]
pub struct Call {
    /// As it is signed: `sqs`, `autoscaling`, `ec2`, `dynamodb`, `monitoring`.
    pub service: String,
    pub region: String,
    /// As in `SetDesiredCapacity`.
    pub action: String,
    pub body: Bytes,
    protocol: Protocol,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Json,
    Cbor,
    Query,
}

/// What happens to a call instead of its being passed on as it is.
#[derive(Clone)]
pub enum Fault {
    Throttle,
    Deny,
    /// HTTP 500, with no effect.
    Fail,
    /// HTTP 400 with this code and message.
    Refuse(&'static str, String),
    /// S3's answer for a bucket that is in this other region.
    BucketIn(&'static str),
    /// It is passed on after this long.
    Delay(Duration),
    /// It is passed on to the emulator at this address.
    Divert(String),
    /// It takes effect, and is never answered.
    TimeOut,
    /// It takes effect, and is answered with HTTP 500: as [`Fault::TimeOut`], without the wait.
    FailAfterEffect,
    /// It is answered with this body, for what the emulator does not model.
    Reply(String),
    ReplyAfter(Duration, String),
    /// It is passed on, and the body of its reply is changed.
    Edit(Arc<dyn Fn(String) -> String + Send + Sync>),
}

impl Fault {
    pub fn edit(edit: impl Fn(String) -> String + Send + Sync + 'static) -> Self {
        Self::Edit(Arc::new(edit))
    }
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

/// It runs on a thread of its own, until it is dropped.
pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

struct Shared {
    upstream: String,
    client: reqwest::Client,
    calls: Mutex<Vec<Call>>,
    rules: Mutex<Vec<Rule>>,
}

impl Proxy {
    pub fn start(upstream: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = {
            let _context = runtime.enter();
            socket.listen(BACKLOG)?
        };
        let url = format!("http://{}", listener.local_addr()?);
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let shared = Arc::new(Shared {
            upstream: upstream.to_owned(),
            client,
            calls: Mutex::default(),
            rules: Mutex::default(),
        });
        let app = Router::new().fallback(handle).layer(DefaultBodyLimit::disable()).with_state(Arc::clone(&shared));
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::spawn(axum::serve(listener, app).into_future());
                stopped.await.ok()
            })
        });
        Ok(Self { url, shared, _stop: stop })
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn calls(&self) -> Vec<Call> {
        lock(&self.shared.calls).clone()
    }

    /// Returns the calls so far, and forgets them.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut lock(&self.shared.calls))
    }

    pub fn calls_of(&self, action: &str) -> Vec<Call> {
        lock(&self.shared.calls).iter().filter(|call| call.action == action).cloned().collect()
    }

    pub fn count(&self, action: &str) -> usize {
        self.calls_of(action).len()
    }

    /// Every call of `action` meets `fault`, until [`Proxy::heal`].
    pub fn inject(&self, action: &'static str, fault: Fault) {
        self.intercept(move |call| (call.action == action).then(|| fault.clone()));
    }

    /// The next call of `action` meets `fault`.
    pub fn inject_once(&self, action: &'static str, fault: Fault) {
        let mut fault = Some(fault);
        self.intercept(move |call| fault.take_if(|_| call.action == action));
    }

    /// Lets `rule` choose each call's fault. Later rules are asked first.
    pub fn intercept(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        lock(&self.shared.rules).push(Box::new(rule));
    }

    pub fn heal(&self) {
        lock(&self.shared.rules).clear();
    }
}

impl Call {
    fn new(uri: &Uri, headers: &HeaderMap, body: Bytes) -> Self {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        // Credential=KEY/DATE/REGION/SERVICE/aws4_request
        let scope =
            |part| text("authorization").and_then(|value| value.split('/').nth(part)).unwrap_or_default().to_owned();
        let mut call =
            Self { service: scope(3), region: scope(2), action: String::new(), body, protocol: Protocol::Query };
        (call.protocol, call.action) = match (text("x-amz-target"), uri.path().split_once("/operation/")) {
            (Some(target), _) => (Protocol::Json, target.rsplit('.').next().unwrap_or(target).to_owned()),
            (_, Some((_, operation))) => (Protocol::Cbor, operation.to_owned()),
            _ => (Protocol::Query, call.params().remove("Action").unwrap_or_default()),
        };
        call
    }

    /// The parameters of a call to Auto Scaling or EC2.
    pub fn params(&self) -> BTreeMap<String, String> {
        url::form_urlencoded::parse(&self.body).into_owned().collect()
    }

    /// The values of the parameters whose names start with `prefix`, as those of a list do.
    pub fn list(&self, prefix: &str) -> Vec<String> {
        self.params().into_iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, value)| value).collect()
    }

    /// The body of a call to SQS, DynamoDB, ECS, SSM or Secrets Manager.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Whether it only reads.
    pub fn is_read(&self) -> bool {
        ["Describe", "Get", "List", "BatchGet"].iter().any(|verb| self.action.starts_with(verb))
    }

    fn error(&self, status: StatusCode, code: &str, message: &str) -> Response {
        let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        match self.protocol {
            Protocol::Json => {
                (status, serde_json::json!({ "__type": code, "message": message }).to_string()).into_response()
            }
            Protocol::Query if self.service == "ec2" => {
                (status, format!("<Response><Errors>{error}</Errors></Response>")).into_response()
            }
            Protocol::Query => (status, format!("<ErrorResponse>{error}</ErrorResponse>")).into_response(),
            Protocol::Cbor => {
                // A map of two pairs of strings, each with a length of two bytes.
                let string = |text: &str| [&[0x79][..], &(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
                let body = [vec![0xa2], string("__type"), string(code), string("message"), string(message)].concat();
                (status, [("smithy-protocol", "rpc-v2-cbor")], body).into_response()
            }
        }
    }
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let call = Call::new(&uri, &headers, body);
    lock(&shared.calls).push(call.clone());
    let fault = lock(&shared.rules).iter_mut().rev().find_map(|rule| rule(&call));
    let failed = || call.error(StatusCode::INTERNAL_SERVER_ERROR, "InternalFailure", "An internal error occurred");
    match &fault {
        Some(Fault::Throttle) if call.service == "ec2" => {
            return call.error(StatusCode::SERVICE_UNAVAILABLE, "RequestLimitExceeded", "Request limit exceeded.");
        }
        Some(Fault::Throttle) => return call.error(StatusCode::BAD_REQUEST, "Throttling", "Rate exceeded"),
        Some(Fault::Deny) => return call.error(StatusCode::FORBIDDEN, "AccessDenied", "The caller is not authorized"),
        Some(Fault::Fail) => return failed(),
        Some(Fault::Refuse(code, message)) => return call.error(StatusCode::BAD_REQUEST, code, message),
        Some(Fault::BucketIn(region)) => {
            let body = "<Error><Code>PermanentRedirect</Code><Message>Use the specified endpoint.</Message></Error>";
            return (StatusCode::MOVED_PERMANENTLY, [("x-amz-bucket-region", *region)], body).into_response();
        }
        Some(Fault::Reply(body)) => return body.clone().into_response(),
        Some(Fault::ReplyAfter(time, body)) => {
            tokio::time::sleep(*time).await;
            return body.clone().into_response();
        }
        Some(Fault::Delay(time)) => tokio::time::sleep(*time).await,
        _ => {}
    }
    let upstream = if let Some(Fault::Divert(other)) = &fault { other } else { &shared.upstream };
    let (status, headers, body) = match forward(&shared.client, upstream, method, &uri, headers, &call).await {
        Ok(reply) => reply,
        Err(error) => return call.error(StatusCode::BAD_GATEWAY, "BadGateway", &error.to_string()),
    };
    match fault {
        Some(Fault::TimeOut) => std::future::pending().await,
        Some(Fault::FailAfterEffect) => failed(),
        Some(Fault::Edit(edit)) => (status, edit(String::from_utf8_lossy(&body).into_owned())).into_response(),
        _ => (status, headers, body).into_response(),
    }
}

async fn forward(
    client: &reqwest::Client,
    upstream: &str,
    method: Method,
    uri: &Uri,
    headers: HeaderMap,
    call: &Call,
) -> Result<(StatusCode, HeaderMap, Bytes)> {
    // moto's threads share its state without locks, so a conditional write is atomic only if calls take turns.
    // Each upstream has its own turns, so one proxy may stand before another.
    static TURNS: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());
    let turns = Arc::clone(lock(&TURNS).entry(upstream.to_owned()).or_default());
    let long_polls = call.action == "ReceiveMessage";
    let _turn = if long_polls { None } else { Some(turns.lock().await) };
    let request = client.request(method, format!("{upstream}{uri}"));
    let reply = request.headers(end_to_end(headers)).body(call.body.clone()).send().await?;
    Ok((reply.status(), end_to_end(reply.headers().clone()), reply.bytes().await?))
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    const HOP_BY_HOP: [HeaderName; 3] = [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING];
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    headers
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
