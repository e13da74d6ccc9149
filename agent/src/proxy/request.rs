//! A worker's call, in SQS's JSON protocol or in the query protocol of older clients.

use std::collections::BTreeMap;

use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Uri};
use hyper::body::Bytes;
use serde_json::{Map, Value};
use url::form_urlencoded;

const TARGET: &str = "x-amz-target";
pub(super) const JSON_TYPE: &str = "application/x-amz-json-1.0";
const FORM_TYPE: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// The headers that mean something to SQS. The worker's own signature is not among them.
const PASSED_ON: [&str; 4] = [TARGET, "x-amzn-query-mode", "x-amzn-trace-id", "user-agent"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Json,
    Query,
}

impl Protocol {
    pub fn of(headers: &HeaderMap) -> Self {
        if headers.contains_key(TARGET) { Self::Json } else { Self::Query }
    }
}

#[derive(Clone)]
pub struct Request {
    pub(super) protocol: Protocol,
    pub(super) action: String,
    pub(super) headers: HeaderMap,
    /// The region that the worker signed it for, if it did.
    pub(super) region: Option<String>,
    /// In the query protocol every value is a string.
    params: Map<String, Value>,
    /// The body as it came, until a parameter is changed.
    untouched: Option<Bytes>,
}

/// One message of a delete or a change of visibility.
pub(super) struct Entry {
    /// Its id within a batch.
    pub id: Option<String>,
    pub receipt: String,
    pub visibility: Option<u64>,
}

impl Request {
    /// `None` for what is no SQS call.
    pub(super) fn parse(uri: &Uri, all_headers: &HeaderMap, body: Bytes) -> Option<Self> {
        let header = |name: &str| all_headers.get(name)?.to_str().ok();
        let protocol = Protocol::of(all_headers);
        let mut credential = header(AUTHORIZATION.as_str()).map(str::to_owned);
        let mut params = Map::new();
        let action = match protocol {
            Protocol::Json => {
                params = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body }).ok()?;
                header(TARGET)?.strip_prefix("AmazonSQS.")?.to_owned()
            }
            Protocol::Query => {
                let in_url = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
                for (name, value) in in_url.chain(form_urlencoded::parse(&body)) {
                    if name == "X-Amz-Credential" {
                        credential = Some(value.into_owned());
                    } else if !name.starts_with("X-Amz-") {
                        params.insert(name.into_owned(), value.into_owned().into());
                    }
                }
                params.get("Action")?.as_str()?.to_owned()
            }
        };
        let passed_on = all_headers.iter().filter(|(name, _)| PASSED_ON.contains(&name.as_str()));
        let headers = passed_on.map(|(name, value)| (name.clone(), value.clone())).collect();
        // KEY/DATE/REGION/SERVICE/aws4_request
        let region = credential.and_then(|credential| Some(credential.split('/').nth(2)?.to_owned()));
        let untouched = (uri.query().is_none() && !body.is_empty()).then_some(body);
        Some(Self { protocol, action, headers, region, params, untouched })
    }

    /// A call of the proxy's own.
    pub(super) fn new(action: &str) -> Self {
        let target = HeaderValue::try_from(format!("AmazonSQS.{action}")).ok();
        Self {
            protocol: Protocol::Json,
            action: action.to_owned(),
            headers: target.into_iter().map(|target| (http::HeaderName::from_static(TARGET), target)).collect(),
            region: None,
            params: Map::new(),
            untouched: None,
        }
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.params.get(name)?.as_str()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.params.get(name).is_some_and(|value| !value.is_null())
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        number(self.params.get(name)?)
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.params.insert(name.to_owned(), value.into());
        self.untouched = None;
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.params.remove(name);
        self.untouched = None;
    }

    /// Adds a system attribute to a receive call, in the list that the worker uses. No checksum covers these.
    pub(super) fn ask_for(&mut self, attribute: &str) {
        let uses_new_list = self.params.keys().any(|name| name.starts_with("MessageSystemAttributeName"));
        let stem = if uses_new_list { "MessageSystemAttributeName" } else { "AttributeName" };
        let item = |index: usize| format!("{stem}.{index}");
        let list = format!("{stem}s");
        let mut asked: Vec<Value> = match self.protocol {
            Protocol::Json => self.params.get(&list).and_then(Value::as_array).cloned().unwrap_or_default(),
            Protocol::Query => (1..).map_while(|index| self.params.get(&item(index)).cloned()).collect(),
        };
        if asked.iter().any(|name| name == "All" || name == attribute) {
            return;
        }
        asked.push(attribute.into());
        match self.protocol {
            Protocol::Json => self.set(&list, asked),
            Protocol::Query => self.set(&item(asked.len()), attribute),
        }
    }

    pub(super) fn entries(&self) -> Vec<Entry> {
        if !self.action.ends_with("Batch") {
            return Vec::from_iter(entry(&self.params));
        }
        if self.protocol == Protocol::Json {
            let entries = self.params.get("Entries").and_then(Value::as_array).into_iter().flatten();
            return entries.filter_map(|fields| entry(fields.as_object()?)).collect();
        }
        // As in DeleteMessageBatchRequestEntry.1.ReceiptHandle.
        let mut entries = BTreeMap::<&str, Map<String, Value>>::new();
        for (name, value) in &self.params {
            if let Some((place, field)) = name.rsplit_once('.') {
                entries.entry(place).or_default().insert(field.to_owned(), value.clone());
            }
        }
        entries.values().filter_map(entry).collect()
    }

    /// Whether its client sends later calls to a queue's URL, whatever endpoint the environment gives.
    pub(super) fn follows_queue_urls(&self) -> bool {
        let agent = self.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
        self.protocol == Protocol::Query || agent.contains("aws-sdk-js")
    }

    /// The headers and the body to send on.
    pub(super) fn encode(&self) -> (HeaderMap, Bytes) {
        let mut headers = self.headers.clone();
        let content_type = if self.protocol == Protocol::Json { JSON_TYPE } else { FORM_TYPE };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let body = self.untouched.clone().unwrap_or_else(|| match self.protocol {
            Protocol::Json => Value::Object(self.params.clone()).to_string().into(),
            Protocol::Query => {
                let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let pairs = self.params.iter().map(|(name, value)| (name, text(value)));
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into()
            }
        });
        (headers, body)
    }
}

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn entry(fields: &Map<String, Value>) -> Option<Entry> {
    let text = |name: &str| Some(fields.get(name)?.as_str()?.to_owned());
    let visibility = fields.get("VisibilityTimeout").and_then(number);
    Some(Entry { id: text("Id"), receipt: text("ReceiptHandle")?, visibility })
}
