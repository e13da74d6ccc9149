//! The settings of a queue that a program counts.

use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::{CommandLine, NameChecks, QueueSettings, SecretVariables, Variables};
use headcount_core::Failure;
use headcount_core::spec::{Problems, QueueAbilities};
use headcount_engine::Queue;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Context, QueueBackend};

/// Any program that prints the counts as JSON. For the daemon only.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandQueue {
    /// A program that prints the counts, as in {"waiting": 12, "running": 3}.
    pub command: CommandLine,
    /// What to call the queue. The default is the program.
    pub name: Option<String>,
    /// More environment variables for it.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
}

impl QueueSettings for CommandQueue {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.command.shown())
    }

    fn abilities(&self) -> QueueAbilities {
        QueueAbilities { is_local: true, ..QueueAbilities::default() }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("name", self.name());
        problems.check_variables(&self.env, &self.secrets);
    }
}

#[async_trait]
impl QueueBackend for CommandQueue {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        Ok(Arc::new(super::Command::new(self, context)))
    }
}
