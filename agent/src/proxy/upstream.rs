//! The real SQS. Calls are signed with the guard's credentials, and go only to the endpoint that its own settings give.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sqs::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_types::service_config::ServiceConfigKey;
use headcount_agent_loop::proxy::{Polled, Upstream};
use headcount_aws::Aws;
use headcount_aws::sqs::SqsAddress;
use headcount_core::Failure;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http_body_util::{BodyExt, Limited};
use tokio::sync::Mutex;
use url::Url;

use super::Access;
use super::queues::Queue;
use super::replies::{self, Reply};
use super::request::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than the longest poll.
const CALL_TIMEOUT: Duration = Duration::from_secs(50);
/// Ten messages of 1 MiB, with every character escaped.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Credentials are fetched anew this often, or sooner if they are about to expire.
const CREDENTIALS_TTL: Duration = Duration::from_secs(300);
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
const CREDENTIALS_RETRY: Duration = Duration::from_secs(10);

pub struct Sqs {
    aws: Aws,
    pub(super) queues: Vec<Queue>,
    /// Set in the environment or the profile.
    endpoint: Option<String>,
    resolver: DefaultResolver,
    client: reqwest::Client,
    credentials: Mutex<Option<Cached>>,
}

struct Cached {
    credentials: Credentials,
    refresh_at: SystemTime,
}

impl Sqs {
    pub async fn connect(aws: &Aws, addresses: &[String], access: &Access) -> Result<Self> {
        let config = aws.config();
        let key =
            ServiceConfigKey::builder().service_id("SQS").env("AWS_ENDPOINT_URL").profile("endpoint_url").build()?;
        let endpoint = config.service_config().and_then(|services| services.load_config(key));
        let endpoint = endpoint.or_else(|| config.endpoint_url().map(str::to_owned));
        ensure!(
            !endpoint.as_deref().is_some_and(|endpoint| is_at_port(endpoint, access.address.port())),
            "the guard's own SQS endpoint is its proxy, {}; set AWS_ENDPOINT_URL_SQS for the worker only",
            access.address
        );
        let mut queues = Vec::new();
        for address in addresses {
            queues.push(Queue::find(aws, address).await?);
        }
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(CALL_TIMEOUT)
            .build()?;
        let resolver = DefaultResolver::new();
        Ok(Self { aws: aws.clone(), queues, endpoint, resolver, client, credentials: Mutex::default() })
    }

    /// Whatever SQS answers, or else an error that the worker will retry.
    pub(super) async fn send(&self, request: &Request) -> Reply {
        self.try_send(request).await.unwrap_or_else(|error| {
            tracing::warn!("a call of the worker's did not reach SQS: {error:#}");
            replies::unavailable(request.protocol, &format!("the call did not reach SQS: {error:#}"))
        })
    }

    async fn try_send(&self, request: &Request) -> Result<Reply> {
        let region = self.region_of(request);
        let url = self.endpoint_in(region).await?;
        let identity = self.credentials().await?.into();
        let signing = SigningParams::builder().identity(&identity).region(region).name("sqs").time(SystemTime::now());
        let signing = signing.settings(SigningSettings::default()).build()?.into();

        let (headers, body) = request.encode();
        let texts = headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signable = SignableRequest::new("POST", url.as_str(), texts, SignableBody::Bytes(&body))?;
        let (signature, _) = sign(signable, &signing)?.into_parts();
        let mut call = self.client.post(url).headers(headers).body(body);
        for (name, value) in signature.headers() {
            call = call.header(name, value);
        }

        let response = call.send().await.map_err(reqwest::Error::without_url)?;
        let (mut head, body) = http::Response::<reqwest::Body>::from(response).into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| anyhow!(error))?;
        for name in [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
            head.headers.remove(name);
        }
        let mut reply = Reply::new(body.to_bytes());
        *reply.status_mut() = head.status;
        *reply.headers_mut() = head.headers;
        Ok(reply)
    }

    /// The region becomes part of a host's name, so only what looks like one is taken from the worker.
    fn region_of<'a>(&'a self, request: &'a Request) -> &'a str {
        let of_queue = request.text("QueueUrl").and_then(SqsAddress::parse).and_then(|address| address.region);
        let is_region = |name: &&str| {
            let parts: Vec<&str> = name.split('-').collect();
            matches!(&parts[..], [words @ .., number] if words.len() >= 2
                && number.parse::<u8>().is_ok()
                && words.iter().all(|word| word.bytes().all(|letter| letter.is_ascii_lowercase())))
        };
        of_queue.or(request.region.as_deref()).filter(is_region).unwrap_or(&self.queues[0].region)
    }

    async fn endpoint_in(&self, region: &str) -> Result<Url> {
        let config = self.aws.config();
        let params = (Params::builder().region(region).set_endpoint(self.endpoint.clone()))
            .use_fips(config.use_fips().unwrap_or(false))
            .use_dual_stack(config.use_dual_stack().unwrap_or(false))
            .build()?;
        let endpoint = self.resolver.resolve_endpoint(&params).await.map_err(|error| anyhow!(error))?;
        Ok(endpoint.url().parse()?)
    }

    /// The SDK's providers keep no cache of their own. Credentials that cannot be renewed serve until they expire.
    async fn credentials(&self) -> Result<Credentials> {
        let mut cache = self.credentials.lock().await;
        let now = SystemTime::now();
        if let Some(cached) = cache.as_ref().filter(|cached| now < cached.refresh_at) {
            return Ok(cached.credentials.clone());
        }
        let provider = self.aws.config().credentials_provider().context("the guard has no AWS credentials")?;
        let is_valid = |cached: &Cached| cached.credentials.expiry().is_none_or(|expiry| now < expiry);
        let (credentials, ttl) = match (provider.provide_credentials().await, cache.take().filter(is_valid)) {
            (Ok(fresh), _) => (fresh, CREDENTIALS_TTL),
            (Err(_), Some(cached)) => (cached.credentials, CREDENTIALS_RETRY),
            (Err(error), None) => return Err(anyhow!("the guard has no AWS credentials: {error}")),
        };
        let due = credentials.expiry().map_or(now + ttl, |expiry| (expiry - EXPIRY_MARGIN).min(now + ttl));
        *cache = Some(Cached { credentials: credentials.clone(), refresh_at: due.max(now + CREDENTIALS_RETRY) });
        Ok(credentials)
    }
}

/// Whether a URL names this port of this machine.
pub(super) fn is_at_port(url: &str, port: u16) -> bool {
    let is_local = |host: &str| host == "localhost" || host == "[::1]" || host.starts_with("127.");
    Url::parse(url).is_ok_and(|url| url.port() == Some(port) && url.host_str().is_some_and(is_local))
}

#[async_trait]
impl Upstream for Sqs {
    type Request = Request;
    type Reply = Reply;

    async fn receive(&self, request: &Request, most: u32, wait: Duration) -> Polled<Reply> {
        let mut request = request.clone();
        request.set("MaxNumberOfMessages", most);
        request.set("WaitTimeSeconds", wait.as_secs());
        let reply = self.send(&request).await;
        if !reply.status().is_success() {
            return Polled { reply, deliveries: Vec::new() };
        }
        match replies::deliveries(request.protocol, reply.body()) {
            Some(mut deliveries) => {
                let queue =
                    self.queues.iter().find(|queue| request.text("QueueUrl").is_some_and(|url| queue.is_at(url)));
                let delay = queue.map_or(Duration::ZERO, |queue| queue.delay);
                deliveries.iter_mut().for_each(|delivery| delivery.delay = delay);
                Polled { reply, deliveries }
            }
            // The worker must get no message that the proxy does not know of.
            None => {
                let reply = replies::unavailable(request.protocol, "SQS's reply could not be read");
                Polled { reply, deliveries: Vec::new() }
            }
        }
    }

    async fn hand_back(&self, queue: usize, receipt: &str) -> Result<(), Failure> {
        let mut request = Request::new("ChangeMessageVisibility");
        request.region = Some(self.queues[queue].region.clone());
        request.set("QueueUrl", self.queues[queue].url.as_str());
        request.set("ReceiptHandle", receipt);
        request.set("VisibilityTimeout", 0);
        // The body of a refusal quotes the receipt.
        match self.send(&request).await.status() {
            status if status.is_success() => Ok(()),
            status => Err(Failure::refused(format!("sqs:ChangeMessageVisibility was answered with {status}"))),
        }
    }
}
