//! Makes one SDK call, and turns its error into a [`Failure`] that names the call and the fix.
//!
//! The SDK reports only its last attempt: a refusal may follow an attempt that timed out yet took effect, and a timeout
//! may follow nothing but refusals. So the HTTP client counts the requests that left and got no clear answer, and a
//! failure is `Uncertain` exactly when there was one.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Display;

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use headcount_core::{Failure, FailureKind};

/// A service's own message is cut to this many characters.
const MESSAGE_CHARS: usize = 400;

tokio::task_local! {
    static UNANSWERED: Cell<u32>;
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
    UNANSWERED.scope(Cell::new(0), async move {
        request.await.map_err(|error| {
            let (kind, what) = explain(action, &error);
            let kind = if UNANSWERED.with(Cell::get) > 0 { FailureKind::Uncertain } else { kind };
            Failure::new(kind, format!("{action} on {subject} {what}"))
        })
    })
}

fn explain<E>(action: &str, error: &SdkError<E, HttpResponse>) -> (FailureKind, String)
where
    E: ProvideErrorMetadata + Error + 'static,
{
    let Some(response) = error.raw_response() else {
        return (FailureKind::Refused, unanswered(error));
    };
    let status = response.status().as_u16();
    let code = error.code().unwrap_or_default();
    let message: String =
        error.message().unwrap_or_default().trim_end_matches('.').chars().take(MESSAGE_CHARS).collect();
    let said = match (code, message.as_str()) {
        ("", _) => format!("HTTP {status}"),
        (_, "") => code.to_owned(),
        _ => format!("{code}: {message}"),
    };
    let code_has = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
    if status == 429
        || code_has(&["Throttl", "RequestLimitExceeded", "ThroughputExceeded", "TooManyRequests", "SlowDown"])
    {
        (FailureKind::Throttled, format!("was throttled ({said}); if this lasts, lengthen the interval"))
    } else if !(400..500).contains(&status) {
        (FailureKind::Uncertain, format!("got no usable answer ({said})"))
    } else if code_has(&["ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient", "Signature", "AuthFailure"]) {
        (FailureKind::Denied, format!("was denied ({said}); renew the AWS credentials, and check this machine's clock"))
    } else if matches!(status, 401 | 403) || code_has(&["AccessDenied", "Unauthorized"]) {
        (FailureKind::Denied, format!("was denied ({said}); allow {action} in the IAM policy"))
    } else if code_has(&["NotFound", "NonExistent", "DoesNotExist", "NoSuch"])
        // Auto Scaling and CloudFormation tell their refusals apart by message alone.
        || (code == "ValidationError" && (message.contains("not found") || message.contains("does not exist")))
    {
        (FailureKind::Missing, format!("found nothing ({said}); check the name, the region and the account"))
    } else {
        (FailureKind::Refused, format!("was refused ({said})"))
    }
}

fn unanswered<E: Error + 'static>(error: &SdkError<E, HttpResponse>) -> String {
    let causes = causes(error);
    let mentions = |word: &str| causes.iter().any(|cause| cause.to_lowercase().contains(word));
    let root = causes.last().map_or("", String::as_str);
    let on_the_wire = matches!(error, SdkError::DispatchFailure(failure) if failure.is_io() || failure.is_timeout());
    if matches!(error, SdkError::TimeoutError(_)) {
        "got no answer in time".to_owned()
    } else if on_the_wire {
        format!("could not reach AWS ({root}); check the network, and AWS_ENDPOINT_URL if it is set")
    } else if mentions("missing region") || mentions("signing region") || mentions("region must be set") {
        "was not sent, as no AWS region is set; set AWS_REGION".to_owned()
    } else if mentions("credential") || mentions("identity") || mentions("auth scheme") {
        "was not sent, as no AWS credentials could be loaded; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and \
         AWS_SECRET_ACCESS_KEY, or run with a role"
            .to_owned()
    } else {
        format!("failed ({root})")
    }
}

fn causes(error: &(dyn Error + 'static)) -> Vec<String> {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect()
}

/// Makes `client` keep the count of unanswered requests for [`call`].
pub(crate) fn witnessed(client: SharedHttpClient) -> SharedHttpClient {
    http_client_fn(move |settings, components| {
        SharedHttpConnector::new(Witness(client.http_connector(settings, components)))
    })
}

#[derive(Debug)]
struct Witness(SharedHttpConnector);

impl HttpConnector for Witness {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let count =
            |change: i32| UNANSWERED.try_with(|count| count.set(count.get().saturating_add_signed(change))).ok();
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
            reply
        })
    }
}

/// Awaits a reading that a tick can do without, until `deadline`.
pub(crate) async fn optional<T>(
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
pub(crate) fn optional_deadline() -> tokio::time::Instant {
    tokio::time::Instant::now() + headcount_engine::CALL_TIMEOUT * 3 / 4
}
