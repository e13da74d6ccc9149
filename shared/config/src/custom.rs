//! The settings of a queue or a fleet that the embedding program supplies.

use headcount_core::spec::{FleetAbilities, Problems, QueueAbilities, WorkerMode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{FleetSettings, NameChecks, QueueSettings};

/// A back end that the embedding program supplies.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    /// The name under which the program registered it.
    pub name: String,
}

impl QueueSettings for Custom {
    fn name(&self) -> &str {
        &self.name
    }

    fn abilities(&self) -> QueueAbilities {
        QueueAbilities { frameworks: &WorkerMode::FRAMEWORKS, is_local: true, ..QueueAbilities::default() }
    }

    fn check(&self, _problems: &mut Problems) {}
}

impl FleetSettings for Custom {
    fn identity(&self) -> String {
        self.name.clone()
    }

    /// Whoever wrote the fleet knows what it can do, so no setting is refused.
    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { may_bill_hourly: true, has_protection: true, is_local: true, ..FleetAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("name", &self.name);
    }
}
