//! The id that a container platform gives this worker.

use std::env::{var, var_os};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

const METADATA_TIMEOUT: Duration = Duration::from_secs(10);

/// The dyno's name, the ECS task's id or the pod's name. `None` on none of these.
pub async fn platform_id() -> Result<Option<String>> {
    if let Ok(dyno) = var("DYNO") {
        Ok(Some(dyno))
    } else if let Ok(metadata) = var("ECS_CONTAINER_METADATA_URI_V4") {
        task_id(&metadata).await.map(Some).context("this worker cannot learn its ECS task's id; give --worker-id")
    } else if var_os("KUBERNETES_SERVICE_HOST").is_some() {
        Ok(Some(nix::unistd::gethostname()?.to_string_lossy().into_owned()))
    } else {
        Ok(None)
    }
}

async fn task_id(metadata: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct Task {
        #[serde(rename = "TaskARN")]
        arn: String,
    }
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(METADATA_TIMEOUT).build()?;
    let Task { arn } = client.get(format!("{metadata}/task")).send().await?.error_for_status()?.json().await?;
    Ok(arn.rsplit('/').next().unwrap_or_default().to_owned())
}
