//! The settings of each kind of fleet.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Custom;

/// What a pool resizes.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(tag = "kind")]
pub enum FleetConfig {
    /// An EC2 Auto Scaling group.
    Asg(AsgFleet),
    /// An EC2 Spot Fleet of type maintain.
    SpotFleet(SpotFleet),
    /// An ECS service.
    Ecs(EcsFleet),
    /// A fleet that the embedding program supplies.
    Custom(Custom),
}

impl FleetConfig {
    /// Names the fleet. Two settings that give the same text are the same fleet.
    pub fn identity(&self) -> String {
        match self {
            Self::Asg(fleet) => format!("asg {}", fleet.name),
            Self::SpotFleet(fleet) => format!("spot-fleet {}", fleet.id),
            Self::Ecs(fleet) => format!("ecs {}/{}", fleet.cluster, fleet.service),
            Self::Custom(fleet) => format!("custom {}", fleet.name),
        }
    }

    /// Whether its workers are EC2 instances, which may be billed by the hour.
    pub fn is_ec2(&self) -> bool {
        matches!(self, Self::Asg(_) | Self::SpotFleet(_))
    }

    /// Whether its workers can protect themselves from scale-in.
    pub fn has_protection(&self) -> bool {
        matches!(self, Self::Asg(_) | Self::Ecs(_) | Self::Custom(_))
    }

    /// What is wrong with the settings, each with its fix.
    pub(super) fn problems(&self) -> Vec<String> {
        match self {
            Self::Asg(fleet) => blank("name", &fleet.name).into_iter().collect(),
            Self::SpotFleet(fleet) => blank("id", &fleet.id).into_iter().collect(),
            Self::Ecs(fleet) => {
                blank("cluster", &fleet.cluster).into_iter().chain(blank("service", &fleet.service)).collect()
            }
            Self::Custom(fleet) => blank("name", &fleet.name).into_iter().collect(),
        }
    }
}

fn blank(setting: &str, value: &str) -> Option<String> {
    value.trim().is_empty().then(|| format!("{setting} is empty; fill it in"))
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AsgFleet {
    /// The group's name.
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpotFleet {
    /// The Spot Fleet request's id.
    pub id: String,
}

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
