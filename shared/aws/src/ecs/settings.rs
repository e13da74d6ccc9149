//! An ECS service's settings.

use async_trait::async_trait;
use headcount_config::{FleetSettings, NameChecks};
use headcount_core::spec::{FleetAbilities, Pool, Problems};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Ecs, OPTIONAL_ACTIONS, TASK_ACTIONS};
use crate::Aws;
use crate::needs::{Needs, NeedsIam, any_worker, in_use};
use crate::owner_tag::OWNER_MARK;

/// An ECS service.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EcsFleet {
    /// The cluster's name or ARN.
    #[serde(default = "default_cluster")]
    pub cluster: String,
    /// The service's name.
    #[serde(alias = "name")]
    pub service: String,
}

fn default_cluster() -> String {
    "default".to_owned()
}

impl FleetSettings for EcsFleet {
    fn identity(&self) -> String {
        format!("{}/{}", self.cluster, self.service)
    }

    fn canonical(&self) -> String {
        format!("{}/{}", bare_name(&self.cluster), bare_name(&self.service))
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { has_protection: true, owner_mark: Some(OWNER_MARK), ..FleetAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("cluster", &self.cluster);
        problems.check_name("service", &self.service);
    }
}

/// An ARN ends with the name.
fn bare_name(name_or_arn: &str) -> &str {
    name_or_arn.trim().rsplit('/').next().unwrap_or_default()
}

#[async_trait]
impl NeedsIam for EcsFleet {
    async fn add_needs(&self, aws: &Aws, pool: &Pool, needs: &mut Needs) {
        let fleet = Ecs::new(aws, self);
        let Ok(service) = fleet.describe().await else { return };
        let (Some(arn), Some(cluster)) = (service.service_arn(), service.cluster_arn()) else { return };
        let tags = service.tags().iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone()?))).collect();
        let actions = in_use(pool, super::actions(pool));
        let (on_tasks, on_service): (Vec<_>, Vec<_>) = actions.into_iter().partition(|it| TASK_ACTIONS.contains(it));
        needs.add(arn, &tags, on_service);
        let (task, tags) = any_worker(&fleet, tags).await;
        needs.add(&format!("{}/{task}", cluster.replacen(":cluster/", ":task/", 1)), &tags, on_tasks);
        needs.optional.extend(OPTIONAL_ACTIONS);
    }
}
