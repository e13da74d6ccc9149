//! The calls that steer the pools, by the resource that IAM judges each on.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use headcount_core::spec::Pool;
use headcount_engine::{Fleet, FleetExtras};

use crate::{Arn, Aws};

const EVERYTHING: &str = "*";
/// The beginnings of the actions that IAM has no way to limit to a resource.
const UNSCOPED: [&str; 4] = ["autoscaling:Describe", "ec2:Describe", "ecs:ListTasks", "cloudwatch:"];

pub type Tags = BTreeMap<String, String>;

/// The settings of a fleet on AWS.
#[async_trait]
pub trait NeedsIam: Sync {
    /// Adds the calls that steer the fleet for this pool. A fleet that cannot be found adds none.
    async fn add_needs(&self, aws: &Aws, pool: &Pool, needs: &mut Needs);
}

#[derive(Default)]
pub struct Needs {
    /// The ARN of whoever makes the calls.
    pub principal: String,
    /// By the resource's ARN.
    pub resources: BTreeMap<String, Need>,
    /// The actions on Auto Scaling groups, by name. Their ARNs are looked up later, many to a call.
    pub groups: BTreeMap<String, Vec<&'static str>>,
    /// The actions without which the pools are still steered, though less well.
    pub optional: BTreeSet<&'static str>,
}

#[derive(Default)]
pub struct Need {
    pub actions: BTreeSet<&'static str>,
    /// A policy may depend on them, as the stack's does, and the simulator does not look them up.
    pub tags: Tags,
}

impl Needs {
    pub fn add(&mut self, arn: &str, tags: &Tags, actions: impl IntoIterator<Item = &'static str>) {
        for action in actions {
            let is_unscoped = UNSCOPED.iter().any(|start| action.starts_with(start));
            let need = self.resources.entry(if is_unscoped { EVERYTHING } else { arn }.to_owned()).or_default();
            need.actions.insert(action);
            if !is_unscoped {
                need.tags.clone_from(tags);
            }
        }
    }

    /// An ARN in this region, and in the principal's account.
    pub fn arn_here(&self, aws: &Aws, service: &str, resource: &str) -> String {
        let region = aws.config().region().map_or("", AsRef::as_ref);
        Arn { service, region, resource, ..Arn::parse(&self.principal).unwrap_or_default() }.to_string()
    }
}

/// Those of the actions that the pool calls. A dry run only reads.
pub fn in_use(pool: &Pool, mut actions: Vec<&'static str>) -> Vec<&'static str> {
    actions.retain(|action| !pool.dry_run || [":Describe", ":Get", ":List"].iter().any(|verb| action.contains(verb)));
    actions
}

/// The id and the tags of one worker, which stands for all. While there is none, it is taken to get the fleet's tags.
pub async fn any_worker(fleet: &dyn Fleet, fleet_tags: Tags) -> (String, Tags) {
    let reading = fleet.observe(FleetExtras { labels: true, ..FleetExtras::default() }).await.unwrap_or_default();
    let found = reading.workers.into_iter().find_map(|worker| Some((worker.id.to_string(), worker.labels?.tags)));
    found.unwrap_or_else(|| ("any".to_owned(), fleet_tags))
}
