//! The tag that names who steers a fleet.

use std::error::Error;
use std::fmt::Display;

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use headcount_core::Failure;
use headcount_engine::{Advice, OwnerMark};

use crate::call;

pub const OWNER_TAG: &str = "headcount:owner";
/// The tag, as a message names it.
pub const OWNER_MARK: &str = "the fleet's headcount:owner tag";

/// As [`call`], for a fleet that is steered without the tag if it must be. Its IAM policy may not allow tagging, or it
/// may have all the tags that it can hold.
pub async fn write<T, E: ProvideErrorMetadata + Error + 'static>(
    mark: &OwnerMark,
    action: &str,
    subject: impl Display,
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> Result<(), Failure> {
    let mut was_answered = false;
    let request = async { request.await.inspect_err(|error| was_answered = error.raw_response().is_some()) };
    let result = call(action, subject, request).await;
    result.map(drop).map_err(|failure| if was_answered { mark.rejected(failure) } else { failure })
}

pub fn advice(mark: &OwnerMark, subject: impl Display, actions: &[&str]) -> Option<Advice> {
    let obstacle = mark.obstacle()?;
    Some(Advice::warning(
        format!("{subject} cannot be tagged {OWNER_TAG}, so a second Headcount could steer it too: {obstacle}"),
        format!("allow {} on it and reading its tags, and restart", actions.join(" and ")),
    ))
}
