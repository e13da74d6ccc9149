//! The machine that the agent runs on: its marker file and, on EC2, its instance metadata.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_config::imds::client::Client;
use aws_config::imds::client::error::ImdsError;
use headcount_agent_loop::{Host, HostState, Lifecycle, SPOT_NOTICE};
use headcount_core::time::{after, parse_timestamp};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Mutex;

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// EC2's instance metadata service, version 2.
pub struct Metadata(Client);

impl Metadata {
    /// `None` if the service is switched off and no other address is given for it.
    pub fn from_env() -> Option<Self> {
        let disabled = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
        let redirected = std::env::var_os("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some();
        (redirected || !disabled).then(|| Self(Client::builder().operation_timeout(METADATA_TIMEOUT).build()))
    }

    /// The same text as IAM's `${ec2:SourceInstanceARN}`.
    pub async fn instance_arn(&self) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            account_id: String,
            region: String,
            instance_id: String,
        }
        let document = self.get("dynamic/instance-identity/document").await?.context("it has no identity document")?;
        let Identity { account_id, region, instance_id } = serde_json::from_str(&document)?;
        let partition = self.get("meta-data/services/partition").await?.unwrap_or_else(|| "aws".to_owned());
        Ok(format!("arn:{}:ec2:{region}:{account_id}:instance/{instance_id}", partition.trim()))
    }

    async fn get(&self, path: &str) -> Result<Option<String>, ImdsError> {
        match self.0.get(format!("/latest/{path}")).await {
            Ok(text) => Ok(Some(text.into())),
            Err(ImdsError::ErrorResponse(error)) if error.response().status().as_u16() == 404 => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn refresh(&self, state: &mut HostState) {
        let (notice, lifecycle) = tokio::join!(
            self.get("meta-data/spot/instance-action"),
            self.get("meta-data/autoscaling/target-lifecycle-state")
        );
        if let Some(error) = notice.as_ref().err().or(lifecycle.as_ref().err()) {
            tracing::warn!(%error, "the instance metadata could not be read");
        }
        if let Ok(notice) = notice {
            let unstated = || state.ends_at.unwrap_or_else(|| after(Timestamp::now(), SPOT_NOTICE));
            state.ends_at = notice.map(|notice| notice_time(&notice).unwrap_or_else(unstated));
        }
        if let Ok(lifecycle) = lifecycle {
            state.lifecycle = match lifecycle.as_deref().map(str::trim) {
                None | Some("InService") => Lifecycle::InService,
                Some(other) if other.starts_with("Warmed:") => Lifecycle::Warm,
                Some(_) => Lifecycle::Out,
            };
        }
    }
}

fn notice_time(notice: &str) -> Option<Timestamp> {
    parse_timestamp(serde_json::from_str::<serde_json::Value>(notice).ok()?["time"].as_str()?)
}

pub struct Machine {
    marker: PathBuf,
    metadata: Option<Metadata>,
    last: Mutex<HostState>,
}

impl Machine {
    pub fn new(marker: PathBuf, metadata: Option<Metadata>) -> Self {
        Self { marker, metadata, last: Mutex::default() }
    }
}

#[async_trait]
impl Host for Machine {
    async fn look(&self) -> HostState {
        let mut state = self.last.lock().await;
        if let Some(metadata) = &self.metadata {
            metadata.refresh(&mut state).await;
        }
        state.exempt = self.marker.exists();
        *state
    }
}
