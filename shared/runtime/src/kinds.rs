//! What a kind of queue or fleet must do to be named in a configuration. The lists are in `queues` and `fleets`.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
#[cfg(feature = "aws")]
use headcount_aws::{needs::NeedsIam, sqs::SqsQueue};
use headcount_config::{Custom, FleetSettings, Kind, Kinds, QueueSettings};
use headcount_core::Failure;
use headcount_core::spec::{Pool, Problems};
use headcount_engine::{Fleet, Queue};

use crate::{Context, fleets, queues};

/// A queue's settings, which connect it.
#[async_trait]
pub trait QueueBackend: QueueSettings {
    /// It calls no server, so an outage shows in a reading and never stops a start.
    async fn connect(&self, context: &Context) -> Result<Arc<dyn Queue>, Failure>;

    /// For what only SQS has: its history in CloudWatch, its bill and its IAM policy.
    #[cfg(feature = "aws")]
    fn as_sqs(&self) -> Option<&SqsQueue> {
        None
    }
}

/// A fleet's settings, which connect it.
#[async_trait]
pub trait FleetBackend: FleetSettings {
    /// It calls no server, so an outage shows in a reading and never stops a start.
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure>;

    /// `None` unless the fleet is on AWS.
    #[cfg(feature = "aws")]
    fn iam(&self) -> Option<&dyn NeedsIam> {
        None
    }
}

impl<S: QueueBackend + 'static> From<S> for Box<dyn QueueBackend> {
    fn from(settings: S) -> Self {
        Box::new(settings)
    }
}

impl<S: FleetBackend + 'static> From<S> for Box<dyn FleetBackend> {
    fn from(settings: S) -> Self {
        Box::new(settings)
    }
}

/// The queues and fleets that the embedding program supplies, by the names under which they were registered.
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

/// Every kind that Headcount has.
#[derive(Debug, Clone)]
pub struct BuiltIn;

impl Kinds for BuiltIn {
    type Queue = dyn QueueBackend;
    type Fleet = dyn FleetBackend;

    fn queues() -> Vec<Kind<Self::Queue>> {
        queues::kinds()
    }

    fn fleets() -> Vec<Kind<Self::Fleet>> {
        fleets::kinds()
    }

    #[cfg(feature = "aws")]
    fn check_audit_queue(address: &str, job_queues: &[Box<Self::Queue>], problems: &mut Problems) {
        headcount_aws::sqs::audit::check(address, job_queues.iter().filter_map(|queue| queue.as_sqs()), problems);
    }

    #[cfg(not(feature = "aws"))]
    fn check_audit_queue(_address: &str, _job_queues: &[Box<Self::Queue>], problems: &mut Problems) {
        let problem = "audit_queue needs the \"aws\" feature, which this build lacks";
        problems.add(&["audit_queue"], problem, "build it with that feature");
    }
}

/// One line of a list of kinds. Without its feature the kind is still known, so that an error can name the feature.
macro_rules! kind {
    ($name:literal, feature = $feature:literal, $settings:ty) => {{
        #[cfg(feature = $feature)]
        let kind = headcount_config::Kind::of::<$settings>($name);
        #[cfg(not(feature = $feature))]
        let kind = headcount_config::Kind::lacking($name, $feature);
        kind
    }};
}
pub(crate) use kind;
