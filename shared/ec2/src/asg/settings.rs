//! An Auto Scaling group's settings.

use async_trait::async_trait;
use headcount_aws::Aws;
use headcount_aws::needs::{Needs, NeedsIam, in_use};
use headcount_aws::owner_tag::OWNER_MARK;
use headcount_config::{FleetSettings, NameChecks};
use headcount_core::spec::{FleetAbilities, Pool, Problems};
use schemars::JsonSchema;
use serde::Deserialize;

/// An EC2 Auto Scaling group.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AsgFleet {
    /// The group's name.
    pub name: String,
}

impl FleetSettings for AsgFleet {
    fn identity(&self) -> String {
        self.name.clone()
    }

    fn canonical(&self) -> String {
        let name = self.name.trim();
        name.split_once(":autoScalingGroupName/").map_or(name, |(_, name)| name).to_owned()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities {
            has_protection: true,
            has_lasting_settings: true,
            advises_on_limits: true,
            owner_mark: Some(OWNER_MARK),
            ..FleetAbilities::of_instances()
        }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("name", &self.name);
    }
}

#[async_trait]
impl NeedsIam for AsgFleet {
    async fn add_needs(&self, _aws: &Aws, pool: &Pool, needs: &mut Needs) {
        needs.groups.insert(self.name.trim().to_owned(), in_use(pool, super::actions(pool)));
    }
}
