//! Reads what the proxy must know from SQS's replies, and makes its own, in either protocol.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use headcount_agent_loop::proxy::Delivery;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use hyper::body::Bytes;
use jiff::Timestamp;
use quick_xml::escape::escape;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::request::{JSON_TYPE, Protocol};

pub type Reply = http::Response<Bytes>;

pub(super) const SENT: &str = "SentTimestamp";
pub(super) const RECEIVES: &str = "ApproximateReceiveCount";
const XML_NAMESPACE: &str = "http://queue.amazonaws.com/doc/2012-11-05/";

/// The part of any reply that matters here. XML repeats an element where JSON has a list.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Outcome {
    #[serde(alias = "Message")]
    messages: Option<Vec<Message>>,
    failed: Option<Vec<Failed>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    receipt_handle: String,
    #[serde(default)]
    body: String,
    attributes: Option<BTreeMap<String, String>>,
    #[serde(default)]
    attribute: Vec<Attribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failed {
    id: String,
}

#[derive(Deserialize)]
struct XmlReply<T> {
    #[serde(rename = "ReceiveMessageResult", alias = "DeleteMessageBatchResult")]
    #[serde(alias = "ChangeMessageVisibilityBatchResult")]
    result: Option<T>,
}

/// Its two kinds of entry come in any order.
#[derive(Default, Deserialize)]
struct XmlBatch {
    #[serde(default, rename = "$value")]
    entries: Vec<XmlEntry>,
}

#[derive(Deserialize)]
enum XmlEntry {
    BatchResultErrorEntry(Failed),
    #[serde(other)]
    Succeeded,
}

fn xml<T: DeserializeOwned + Default>(body: &[u8]) -> Option<T> {
    Some(quick_xml::de::from_reader::<_, XmlReply<T>>(body).ok()?.result.unwrap_or_default())
}

/// `None` if the reply cannot be read.
pub(super) fn deliveries(protocol: Protocol, body: &[u8]) -> Option<Vec<Delivery>> {
    let outcome: Outcome = match protocol {
        Protocol::Json => serde_json::from_slice(body).ok()?,
        Protocol::Query => xml(body)?,
    };
    Some(outcome.messages.into_iter().flatten().map(delivery).collect())
}

fn delivery(message: Message) -> Delivery {
    let mut attributes = message.attributes.unwrap_or_default();
    attributes.extend(message.attribute.into_iter().map(|Attribute { name, value }| (name, value)));
    Delivery {
        sent: attributes.get(SENT).and_then(|text| Timestamp::from_millisecond(text.parse().ok()?).ok()),
        is_celery: is_celery(&message.body),
        receipt: message.receipt_handle,
        receives: attributes.get(RECEIVES).and_then(|text| text.parse().ok()).unwrap_or(1),
        ..Delivery::default()
    }
}

/// Celery's envelope is JSON with a delivery tag, by default in base64.
fn is_celery(body: &str) -> bool {
    let is_envelope = |text: &str| text.starts_with('{') && text.contains("\"delivery_tag\"");
    let decoded = || String::from_utf8(BASE64_STANDARD.decode(body).ok()?).ok();
    is_envelope(body) || (body.starts_with("eyJ") && decoded().is_some_and(|text| is_envelope(&text)))
}

/// The ids of a batch's entries that failed. `None` if the reply cannot be read.
pub(super) fn failed_ids(protocol: Protocol, body: &[u8]) -> Option<Vec<String>> {
    let failed = match protocol {
        Protocol::Json => serde_json::from_slice::<Outcome>(body).ok()?.failed.unwrap_or_default(),
        Protocol::Query => (xml::<XmlBatch>(body)?.entries.into_iter())
            .filter_map(|entry| match entry {
                XmlEntry::BatchResultErrorEntry(failed) => Some(failed),
                XmlEntry::Succeeded => None,
            })
            .collect(),
    };
    Some(failed.into_iter().map(|failed| failed.id).collect())
}

pub(super) fn no_messages(protocol: Protocol) -> Reply {
    let body = match protocol {
        Protocol::Json => "{}".to_owned(),
        Protocol::Query => format!(
            "<ReceiveMessageResponse xmlns=\"{XML_NAMESPACE}\"><ReceiveMessageResult/>\
             <ResponseMetadata><RequestId>headcount</RequestId></ResponseMetadata></ReceiveMessageResponse>"
        ),
    };
    reply(protocol, StatusCode::OK, body)
}

pub(super) fn error(protocol: Protocol, status: StatusCode, code: &str, message: &str) -> Reply {
    let message = format!("headcount-agent: {message}");
    let body = match protocol {
        Protocol::Json => json!({ "__type": format!("com.amazonaws.sqs#{code}"), "message": message }).to_string(),
        Protocol::Query => format!(
            "<ErrorResponse xmlns=\"{XML_NAMESPACE}\"><Error><Type>{}</Type><Code>{code}</Code>\
             <Message>{}</Message></Error></ErrorResponse>",
            if status.is_server_error() { "Receiver" } else { "Sender" },
            escape(message.as_str())
        ),
    };
    reply(protocol, status, body)
}

/// An error that the worker's SDK retries.
pub(super) fn unavailable(protocol: Protocol, message: &str) -> Reply {
    error(protocol, StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
}

fn reply(protocol: Protocol, status: StatusCode, body: String) -> Reply {
    let mut reply = Reply::new(body.into());
    *reply.status_mut() = status;
    let content_type = if protocol == Protocol::Json { JSON_TYPE } else { "text/xml" };
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_failures_of_a_batch_are_found_among_its_successes() {
        let done = "<DeleteMessageBatchResultEntry><Id>done</Id></DeleteMessageBatchResultEntry>";
        let failed = |id| format!("<BatchResultErrorEntry><Id>{id}</Id><Code>X</Code></BatchResultErrorEntry>");
        let result =
            format!("<DeleteMessageBatchResult>{}{done}{}</DeleteMessageBatchResult>", failed("a"), failed("b"));
        let xml = format!("<DeleteMessageBatchResponse>{result}<ResponseMetadata/></DeleteMessageBatchResponse>");
        let json = r#"{"Successful": [{"Id": "done"}], "Failed": [{"Id": "a"}, {"Id": "b"}]}"#;
        assert_eq!(failed_ids(Protocol::Query, xml.as_bytes()).unwrap(), ["a", "b"]);
        assert_eq!(failed_ids(Protocol::Json, json.as_bytes()).unwrap(), ["a", "b"]);
    }

    #[test]
    fn an_empty_reply_is_told_from_one_that_cannot_be_read() {
        for protocol in [Protocol::Json, Protocol::Query] {
            assert_eq!(deliveries(protocol, no_messages(protocol).body()), Some(Vec::new()));
            assert_eq!(deliveries(protocol, b"<cut"), None);
        }
    }
}
