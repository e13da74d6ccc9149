//! Kinds for pools that are only decided on, as in a replay or a test. They need no back end.
//!
//! ```toml
//! queues = [{ kind = "custom", name = "jobs" }]
//! fleet = { kind = "simulated", name = "workers", abilities = { lets_jobs_finish = true } }
//! ```

use headcount_core::spec::{FleetAbilities, Problems};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Custom, FleetSettings, Kind, Kinds, NameChecks};

pub type Config = crate::Config<Simulated>;

#[derive(Debug, Clone)]
pub struct Simulated;

impl Kinds for Simulated {
    type Queue = Custom;
    type Fleet = dyn FleetSettings;

    fn queues() -> Vec<Kind<Custom>> {
        vec![Kind::of::<Custom>("custom")]
    }

    fn fleets() -> Vec<Kind<dyn FleetSettings>> {
        vec![Kind::of::<SimulatedFleet>("simulated"), Kind::of::<Custom>("custom")]
    }
}

impl<S: FleetSettings + 'static> From<S> for Box<dyn FleetSettings> {
    fn from(settings: S) -> Self {
        Box::new(settings)
    }
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SimulatedFleet {
    name: String,
    /// Those that it lists, and no others. Without this it is a group of instances with scale-in protection.
    #[schemars(skip)]
    abilities: Option<FleetAbilities>,
}

impl FleetSettings for SimulatedFleet {
    fn identity(&self) -> String {
        self.name.clone()
    }

    fn abilities(&self) -> FleetAbilities {
        self.abilities.unwrap_or(FleetAbilities { has_protection: true, ..FleetAbilities::of_instances() })
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("name", &self.name);
    }
}
