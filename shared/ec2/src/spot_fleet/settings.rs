//! A Spot Fleet's settings.

use async_trait::async_trait;
use headcount_aws::Aws;
use headcount_aws::needs::{Needs, NeedsIam, any_worker, in_use};
use headcount_aws::owner_tag::OWNER_MARK;
use headcount_config::{FleetSettings, NameChecks};
use headcount_core::spec::{FleetAbilities, Pool, Problems};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{OPTIONAL_ACTIONS, SpotFleet, TERMINATE};
use crate::Ec2;

/// An EC2 Spot Fleet of type maintain.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpotFleetRequest {
    /// The Spot Fleet request's id.
    pub id: String,
}

impl FleetSettings for SpotFleetRequest {
    fn identity(&self) -> String {
        self.id.clone()
    }

    fn canonical(&self) -> String {
        self.id.trim().to_lowercase()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { defaults_to_whole_zones: true, owner_mark: Some(OWNER_MARK), ..FleetAbilities::of_instances() }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("id", &self.id);
    }
}

#[async_trait]
impl NeedsIam for SpotFleetRequest {
    async fn add_needs(&self, aws: &Aws, pool: &Pool, needs: &mut Needs) {
        let fleet = SpotFleet::new(&Ec2::new(aws), self);
        let Ok(request) = fleet.describe().await else { return };
        let actions = in_use(pool, super::actions(pool));
        let (on_instances, on_fleet): (Vec<_>, Vec<_>) = actions.into_iter().partition(|&action| action == TERMINATE);
        let arn = needs.arn_here(aws, "ec2", &format!("spot-fleet-request/{}", self.id.trim()));
        needs.add(&arn, &request.tags, on_fleet);
        let (instance, tags) = any_worker(&fleet, request.tags).await;
        needs.add(&needs.arn_here(aws, "ec2", &format!("instance/{instance}")), &tags, on_instances);
        needs.optional.extend(OPTIONAL_ACTIONS);
    }
}
