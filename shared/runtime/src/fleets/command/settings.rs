//! The settings of a fleet that programs resize.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{CommandLine, FleetSettings, NameChecks, SecretVariables, Variables};
use headcount_core::Failure;
use headcount_core::spec::{FleetAbilities, Pool, Problems};
use headcount_engine::Fleet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, FleetBackend};

/// Any programs that report and set a size. For the daemon only.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandFleet {
    /// A program that prints the size, as in 3 or {"size": 3, "workers": [{"id": "a"}]}.
    pub get: CommandLine,
    /// A program that sets the size, which is added as its last argument.
    pub set: CommandLine,
    /// A program that ends one worker. Two arguments are added: the worker's id, and "shrink" or "replace".
    pub release: Option<CommandLine>,
    /// What to call the fleet. The default is the pool's name.
    #[serde(default)]
    pub name: String,
    /// More environment variables for these programs.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
}

impl FleetSettings for CommandFleet {
    fn identity(&self) -> String {
        self.name.clone()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { is_local: true, ..FleetAbilities::default() }
    }

    fn name_after(&mut self, pool: &str) {
        if self.name.is_empty() {
            self.name = pool.to_owned();
        }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_plain_name("name", &self.name, "-_.");
        problems.check_variables(&self.env, &self.secrets);
    }
}

#[async_trait]
impl FleetBackend for CommandFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(super::Command::new(self, pool, context)))
    }
}
