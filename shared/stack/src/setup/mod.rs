//! The template's two custom resources. Every request is answered, or CloudFormation would wait for it.

mod adoption;
mod settings;
mod warnings;

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use headcount_core::Failure;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{Invocation, Stack};

const MAX_ANSWER_BYTES: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 1500;
const ANSWER_TRIES: u32 = 3;
const TIME_FOR_ONE_TRY: Duration = Duration::from_secs(5);

/// What `Fn::GetAtt` reads.
type Attributes = BTreeMap<&'static str, String>;

/// Whether CloudFormation sent it.
pub fn is_request(invocation: &Invocation) -> bool {
    invocation.event["ResponseURL"].is_string()
}

/// Fails only if the answer could not be delivered.
pub async fn run(stack: &Stack, Invocation { event, deadline }: Invocation) -> Result<(), Failure> {
    let left = deadline - Instant::now();
    let end = deadline - (left / 4).min(TIME_FOR_ONE_TRY * (ANSWER_TRIES + 1));
    let late = |_| Err(Failure::uncertain("AWS did not answer in time; deploy again"));
    let mut result = timeout_at(end, handle(stack, &event, end)).await.unwrap_or_else(late);
    if answer(&event, &result).len() > MAX_ANSWER_BYTES {
        result = Err(Failure::refused("the parameters are too long for CloudFormation; put the pool in a ConfigFile"));
    }
    let request = event["RequestType"].as_str();
    let resource = event["LogicalResourceId"].as_str();
    match &result {
        Ok(_) => tracing::info!(request, resource, "done"),
        Err(failure) => tracing::error!(request, resource, "{failure}"),
    }
    deliver(event["ResponseURL"].as_str().unwrap_or_default(), answer(&event, &result)).await
}

async fn handle(stack: &Stack, event: &Value, end: Instant) -> Result<Attributes, Failure> {
    let properties = &event["ResourceProperties"];
    let malformed = |error| Failure::refused(format!("the template does not match the functions: {error}"));
    match (event["ResourceType"].as_str(), event["RequestType"] == "Delete") {
        (Some("Custom::HeadcountAdoption"), true) => adoption::uninstall(stack, end).await.map(|()| Attributes::new()),
        (Some("Custom::HeadcountAdoption"), false) => {
            let source = serde_json::from_str(properties["Source"].as_str().unwrap_or_default()).map_err(malformed)?;
            adoption::install(stack, &source, properties["Network"].as_str().unwrap_or_default(), end).await
        }
        (_, true) => Ok(Attributes::new()),
        (_, false) => {
            let parameters = Deserialize::deserialize(&properties["Parameters"]).map_err(malformed)?;
            settings::resolve(stack, &parameters)
        }
    }
}

fn answer(event: &Value, result: &Result<Attributes, Failure>) -> String {
    // The id never changes: a new one would have CloudFormation delete the old, and so uninstall.
    let mut answer = json!({ "PhysicalResourceId": event["PhysicalResourceId"].as_str().unwrap_or("headcount") });
    for name in ["StackId", "RequestId", "LogicalResourceId"] {
        answer[name] = event[name].clone();
    }
    match result {
        Ok(attributes) => {
            answer["Status"] = "SUCCESS".into();
            answer["Data"] = json!(attributes);
        }
        Err(failure) => {
            answer["Status"] = "FAILED".into();
            answer["Reason"] = brief(&failure.message).into();
        }
    }
    answer.to_string()
}

/// One line that fits in an answer, even if JSON escapes all of it.
fn brief(message: &str) -> String {
    let line = headcount_engine::printable(&message.replace('\n', ". "));
    match line.floor_char_boundary(MAX_MESSAGE_BYTES) {
        end if end < line.len() => format!("{}... (the scaler's log has the rest)", &line[..end]),
        _ => line,
    }
}

async fn deliver(url: &str, answer: String) -> Result<(), Failure> {
    // The address is a credential, so it is kept out of the log.
    let undelivered =
        |error: reqwest::Error| Failure::uncertain(format!("the answer was lost: {}", error.without_url()));
    let client = reqwest::Client::builder().timeout(TIME_FOR_ONE_TRY).build().map_err(undelivered)?;
    let put = || async { client.put(url).body(answer.clone()).send().await?.error_for_status() };
    put.retry(ConstantBuilder::new().with_max_times(ANSWER_TRIES as usize - 1)).await.map(drop).map_err(undelivered)
}
