//! Makes one SDK call, and turns its error into a [`Failure`] that names the call and the fix.
//!
//! The SDK reports only its last attempt: a refusal may follow an attempt that timed out yet took effect, and a timeout
//! may follow nothing but refusals. So the HTTP client counts the requests that left and got no clear answer, and a
//! failure is `Uncertain` exactly when there was one.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fmt::Display;

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use headcount_core::redact::{HIDDEN, hide_passwords};
use headcount_core::{Failure, FailureKind};
use http_body_util::Limited;

/// A service's own message is cut to this many characters.
const MESSAGE_CHARS: usize = 400;
/// Several times the largest page that any of our calls gets.
const REPLY_BYTES: usize = 64 << 20;
const ERROR_REPLY_BYTES: usize = 1 << 20;

tokio::task_local! {
    static UNANSWERED: Cell<u32>;
    /// The one that the request carried, which a refusal may repeat.
    static SESSION_TOKEN: RefCell<Option<String>>;
}

/// `action` is the IAM action, as in `sqs:GetQueueUrl`, and `subject` is what it is called on. The request must come
/// from a client made with [`Aws::config`](crate::Aws::config).
pub fn call<T, E>(
    action: &str,
    subject: impl Display,
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> impl Future<Output = Result<T, Failure>>
where
    E: ProvideErrorMetadata + Error + 'static,
{
    // The SDK's futures run to many kilobytes, which every caller's future would carry.
    let request = Box::pin(request);
    let explained = async move {
        request.await.map_err(|error| {
            let mut failure = explain(action, &error);
            if UNANSWERED.with(Cell::get) > 0 {
                failure.kind = FailureKind::Uncertain;
            }
            failure.code = error.code().map(|code| excerpt(code).into());
            failure.after(format_args!("{action} on {} ", hide_passwords(&subject.to_string())))
        })
    };
    UNANSWERED.scope(Cell::new(0), SESSION_TOKEN.scope(RefCell::default(), explained))
}

fn explain<E>(action: &str, error: &SdkError<E, HttpResponse>) -> Failure
where
    E: ProvideErrorMetadata + Error + 'static,
{
    let Some(response) = error.raw_response() else {
        return unanswered(error);
    };
    let status = response.status().as_u16();
    let code = excerpt(error.code().unwrap_or_default());
    // A refused signature goes on to quote the whole request.
    let message = excerpt(error.message().unwrap_or_default().split("The Canonical String").next().unwrap_or_default());
    let said = match (code.as_str(), message.as_str()) {
        ("", _) => format!("HTTP {status}"),
        (_, "") => code.clone(),
        _ => format!("{code}: {message}"),
    };
    let code_has = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
    if status == 429
        || code_has(&["Throttl", "RequestLimitExceeded", "ThroughputExceeded", "TooManyRequests", "SlowDown"])
    {
        Failure::new(FailureKind::Throttled, format!("was throttled ({said})"))
            .with_fix("if this lasts, lengthen the interval")
    } else if !(400..500).contains(&status) {
        Failure::uncertain(format!("got no usable answer ({said})"))
    } else if code_has(&["ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient", "Signature", "AuthFailure"]) {
        Failure::new(FailureKind::Denied, format!("was denied ({said})"))
            .with_fix("renew the AWS credentials, and check this machine's clock")
    } else if matches!(status, 401 | 403) || code_has(&["AccessDenied", "Unauthorized"]) {
        Failure::new(FailureKind::Denied, format!("was denied ({said})"))
            .with_fix(format!("allow {action} in the IAM policy"))
    } else if code_has(&["NotFound", "NonExistent", "DoesNotExist", "NoSuch"])
        // Auto Scaling and CloudFormation tell their refusals apart by message alone.
        || (code == "ValidationError" && (message.contains("not found") || message.contains("does not exist")))
    {
        Failure::new(FailureKind::Missing, format!("found nothing ({said})"))
            .with_fix("check the name, the region and the account")
    } else {
        Failure::refused(format!("was refused ({said})"))
    }
}

fn unanswered<E: Error + 'static>(error: &SdkError<E, HttpResponse>) -> Failure {
    let causes = causes(error);
    let mentions = |word: &str| causes.iter().any(|cause| cause.to_lowercase().contains(word));
    let root = excerpt(causes.last().map_or("", String::as_str));
    let on_the_wire = matches!(error, SdkError::DispatchFailure(failure) if failure.is_io() || failure.is_timeout());
    if let Some(refusal) = failed_login(error) {
        refusal
    } else if matches!(error, SdkError::TimeoutError(_)) {
        Failure::refused("got no answer in time")
    } else if on_the_wire {
        Failure::refused(format!("could not reach AWS ({root})"))
            .with_fix("check the network, and AWS_ENDPOINT_URL if it is set")
    } else if mentions("missing region") || mentions("signing region") || mentions("region must be set") {
        Failure::refused("was not sent, as no AWS region is set").with_fix("set AWS_REGION, or the profile's region")
    } else if mentions("credential") || mentions("identity") || mentions("auth scheme") {
        Failure::refused("was not sent, as no AWS credentials could be loaded")
            .with_fix("set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run with a role")
    } else {
        Failure::refused(format!("failed ({root})"))
    }
}

/// What a login that is set up, but does not work, says for itself.
fn failed_login(error: &(dyn Error + 'static)) -> Option<Failure> {
    let login: &CredentialsError = chain(error).find_map(|cause| cause.downcast_ref())?;
    if matches!(login, CredentialsError::CredentialsNotLoaded(_)) {
        return None;
    }
    let mut said: Vec<String> =
        chain(login).filter(|cause| !cause.is::<CredentialsError>()).map(ToString::to_string).collect();
    said.dedup();
    let said = if said.is_empty() { login.to_string() } else { said.join(": ") };
    let fix = if said.contains("cargo feature") {
        "this program has no SSO or `aws login`, so give it a role, or a profile with credential_process"
    } else if said.contains("external process") {
        "run the profile's credential_process by hand (with mfa_serial, that is the AWS CLI), and mend it"
    } else {
        "sign in again with `aws sso login` or `aws login`, or correct the profile"
    };
    Some(Failure::refused(format!("was not sent, as the AWS login failed ({})", excerpt(&said))).with_fix(fix))
}

/// Somebody else's words, fit for a log and for the state: one short line with no credentials.
fn excerpt(text: &str) -> String {
    let token = SESSION_TOKEN.try_with(|token| token.borrow().clone()).ok().flatten();
    let text = token.map_or_else(|| text.to_owned(), |token| text.replace(&token, HIDDEN));
    let line = hide_passwords(&text).split_whitespace().collect::<Vec<_>>().join(" ");
    line.trim_end_matches('.').chars().take(MESSAGE_CHARS).collect()
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn causes(error: &(dyn Error + 'static)) -> Vec<String> {
    chain(error).map(ToString::to_string).collect()
}

/// Makes `client` keep the count of unanswered requests for [`call`], and give up on a reply that is too large.
pub(crate) fn counting(client: SharedHttpClient) -> SharedHttpClient {
    http_client_fn(move |settings, components| {
        SharedHttpConnector::new(CountingConnector(client.http_connector(settings, components)))
    })
}

#[derive(Debug)]
struct CountingConnector(SharedHttpConnector);

impl HttpConnector for CountingConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let count =
            |change: i32| UNANSWERED.try_with(|count| count.set(count.get().saturating_add_signed(change))).ok();
        let token = request.headers().get("x-amz-security-token").filter(|token| !token.is_empty());
        SESSION_TOKEN.try_with(|sent| sent.replace(token.map(str::to_owned))).ok();
        let reply = self.0.call(request);
        HttpConnectorFuture::new(async move {
            count(1);
            let reply = reply.await;
            let had_no_effect = match &reply {
                // EC2 throttles with 503.
                Ok(response) => response.status().is_client_error() || response.status().as_u16() == 503,
                // Hyper has no typed way to say that the connection was never made.
                Err(error) => causes(error).iter().any(|cause| cause == "client error (Connect)"),
            };
            if had_no_effect {
                count(-1);
            }
            reply.map(limited)
        })
    }
}

fn limited(mut response: HttpResponse) -> HttpResponse {
    let limit = if response.status().is_success() { REPLY_BYTES } else { ERROR_REPLY_BYTES };
    *response.body_mut() = SdkBody::from_body_1_x(Limited::new(response.take_body(), limit));
    response
}

/// A refusal with one of these error codes will pass by itself, and says nothing of the size that was asked for.
pub fn not_yet_if(codes: &[&str], failure: Failure) -> Failure {
    let passes = failure.kind == FailureKind::Refused && codes.iter().any(|code| failure.has_code(code));
    if passes { Failure::not_yet(failure.message) } else { failure }
}

/// Awaits a reading that a tick can do without, until `deadline`.
pub async fn optional<T>(
    deadline: tokio::time::Instant,
    reading: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Err(Failure::uncertain("an optional reading got no answer in time"));
    tokio::time::timeout_at(deadline, reading).await.unwrap_or_else(late).inspect_err(|failure| match failure.kind {
        FailureKind::Denied => tracing::warn!(%failure, "going on without a reading"),
        _ => tracing::debug!(%failure, "going on without a reading"),
    })
}

/// When a read that begins now must give up on its optional parts, so as to answer within the engine's limit.
pub fn optional_deadline() -> tokio::time::Instant {
    tokio::time::Instant::now() + headcount_engine::CALL_TIMEOUT * 3 / 4
}
