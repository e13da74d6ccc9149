//! Finds the key under which the scaler looks for this worker's record.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::Retryable;
use headcount_agent_loop::jittered;
use headcount_core::FailureKind;
use headcount_store::{AgentBook, Store, agent_key, timed};

use super::Metadata;
use super::platform::platform_id;

/// The kinds of fleet whose workers are EC2 instances, and have their ARNs as keys.
const EC2_FLEETS: [&str; 2] = ["asg", "spot-fleet"];
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub struct Identity {
    pub key: String,
    /// Where the worker is an EC2 instance, whose Spot notices and lifecycle state it must heed.
    pub metadata: Option<Metadata>,
}

impl Identity {
    /// With an id, the instance metadata is asked only if the pool's fleet or the id itself shows that this is EC2.
    pub async fn find(pool: &str, id: Option<&str>, store: &Arc<dyn Store>) -> Result<Self> {
        let named = |id: &str, metadata| Self { key: agent_key(pool, None, id), metadata };
        let Some(id) = id else {
            if let Some(id) = platform_id().await? {
                return Ok(named(&id, None));
            }
            let fix = "this worker cannot learn its id from EC2's instance metadata; off EC2, give --worker-id";
            return Self::of_instance().await.context(fix);
        };
        if id.starts_with("arn:") && id.contains(":instance/") {
            return Ok(Self { key: id.to_owned(), metadata: Metadata::from_env() });
        }
        let fleet = fleet_kind(pool, store).await;
        if fleet.as_deref().is_some_and(|kind| EC2_FLEETS.contains(&kind)) {
            let fix = "the scaler knows this pool's workers by their instances' ARNs, and EC2's instance metadata \
                       cannot be read; allow that, or give the instance's ARN as --worker-id";
            return Self::of_instance().await.context(fix);
        }
        if !is_instance_id(id) {
            return Ok(named(id, None));
        }
        match Self::of_instance().await {
            Ok(instance) if !instance.key.ends_with(&format!("/{id}")) => Ok(named(id, None)),
            // No scaler has named the fleet yet, and one that lists instances is most likely a group.
            Ok(instance) if fleet.is_none() => Ok(instance),
            Ok(instance) => Ok(named(id, instance.metadata)),
            Err(error) => {
                tracing::warn!("--worker-id is an EC2 instance's, but its metadata cannot be read: {error:#}");
                Ok(named(id, None))
            }
        }
    }

    async fn of_instance() -> Result<Self> {
        let metadata = Metadata::from_env().context("AWS_EC2_METADATA_DISABLED is set")?;
        Ok(Self { key: metadata.instance_arn().await?, metadata: Some(metadata) })
    }
}

/// Waits out an outage, in which the agent could take no job anyway. `None` if no scaler has steered the pool.
async fn fleet_kind(pool: &str, store: &Arc<dyn Store>) -> Option<String> {
    let book = AgentBook(Arc::clone(store));
    let fleet = (|| timed(book.fleet(pool)))
        .retry(jittered(MAX_BACKOFF))
        .when(|failure| failure.kind != FailureKind::Missing)
        .notify(|failure, _| tracing::warn!(%failure, "the pool's state could not be reached; trying again"))
        .await
        .ok()??;
    fleet.split(' ').next().map(str::to_owned)
}

fn is_instance_id(id: &str) -> bool {
    let digits = id.strip_prefix("i-").unwrap_or_default();
    matches!(digits.len(), 8 | 17) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}
