//! The queues and fleets that the embedding program supplies.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use headcount_config::Custom;
use headcount_core::Failure;
use headcount_core::spec::Pool;
use headcount_engine::{Fleet, Queue};

use crate::{Context, FleetBackend, QueueBackend};

/// By the names under which they were registered.
#[derive(Clone, Default)]
pub(crate) struct Registered {
    pub queues: BTreeMap<String, Arc<dyn Queue>>,
    pub fleets: BTreeMap<String, Arc<dyn Fleet>>,
}

#[async_trait]
impl QueueBackend for Custom {
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure> {
        context.registered.queues.get(&self.name).cloned().ok_or_else(|| not_registered("queue", &self.name))
    }
}

#[async_trait]
impl FleetBackend for Custom {
    async fn connect(&self, _pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        context.registered.fleets.get(&self.name).cloned().ok_or_else(|| not_registered("fleet", &self.name))
    }
}

fn not_registered(what: &str, name: &str) -> Failure {
    Failure::missing(format!(
        "there is no custom {what} {name:?}; use another kind, or embed Headcount and call Connector::with_{what}"
    ))
}
