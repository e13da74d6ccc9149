//! The settings of a fleet of local processes.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{CommandLine, FleetSettings, NameChecks, SecretVariables, StopSignal, Variables};
use headcount_core::Failure;
use headcount_core::spec::{FleetAbilities, Pool, Problems, word};
use headcount_engine::Fleet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, FleetBackend};

/// Copies of a command on this machine. For the daemon only.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProcessFleet {
    /// What each worker runs.
    pub command: CommandLine,
    /// The name under which its workers are found again. The default is the pool's name.
    #[serde(default)]
    pub name: String,
    /// The workers' working directory. The default is the daemon's.
    pub directory: Option<PathBuf>,
    /// Environment variables, beside the daemon's own.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
    /// The file to which the workers' output is added. The default is STATE.workers/NAME/output.log.
    pub log: Option<PathBuf>,
    /// The signal that asks a worker to finish its job and end.
    #[serde(default, deserialize_with = "word")]
    pub stop_signal: StopSignal,
}

impl FleetSettings for ProcessFleet {
    fn identity(&self) -> String {
        self.name.clone()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { lets_jobs_finish: true, has_no_set_size: true, is_local: true, ..FleetAbilities::default() }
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
impl FleetBackend for ProcessFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        Ok(Arc::new(super::Processes::new(self, pool, context)?))
    }
}
