//! Turns a group's description into a fleet's reading.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, WarmPoolState};
use headcount_aws::lock;
use headcount_core::time::since;
use headcount_core::{Controls, Failure, FleetReading, Owner, Victims, Worker, WorkerState};
use jiff::Timestamp;

use super::rollout::{Refresh, Template};
use super::{Group, HOOK_TAG, OWNER_TAG, REBALANCING};
use crate::{Ec2, instances};

/// An instance is outdated this long before the end of the group's maximum lifetime.
const LIFETIME_MARGIN: Duration = Duration::from_secs(900);

/// What one description says, before EC2 and the group's history have been asked.
pub(super) struct Snapshot {
    pub group: Arc<Group>,
    pub fleet: FleetReading,
    /// In the order of the workers.
    templates: Vec<Option<Template>>,
    template: Option<Template>,
    lifetime: Option<Duration>,
    deleting: bool,
    /// Its warm pool keeps instances running, so a launch time is no start of a boot.
    runs_warm: bool,
}

impl Snapshot {
    pub fn new(ec2: &Ec2, group: &Arc<Group>, description: &AutoScalingGroup) -> Result<Self, Failure> {
        if is_weighted(description) {
            return Err(Failure::refused(format!(
                "{group} counts its capacity in weighted units, and Headcount counts instances; remove the weights from \
                 its instance types and set DesiredCapacityType to units"
            )));
        }
        let size = |size: Option<i32>| {
            let size = size.and_then(|size| u32::try_from(size).ok());
            size.ok_or_else(|| Failure::uncertain(format!("the description of {group} lacks its sizes")))
        };
        let tag = |key| {
            description.tags().iter().find(|tag| tag.key() == Some(key)).map(|tag| tag.value().unwrap_or_default())
        };
        let controls = Controls {
            rebalancing_suspended: is_suspended(description, REBALANCING),
            protects_new: description.new_instances_protected_from_scale_in.unwrap_or(false),
            drain_hook: tag(HOOK_TAG).is_some(),
        };
        let members = description.instances().iter().filter_map(|instance| {
            Some((worker(instance)?, Template::of(instance.launch_template(), instance.launch_configuration_name())))
        });
        let (workers, templates) = members.unzip();
        let fleet = FleetReading {
            desired: size(description.desired_capacity)?,
            min: size(description.min_size)?,
            max: Some(size(description.max_size)?),
            zones: description.availability_zones().len() as u32,
            workers,
            victims: Victims::Named,
            owner: Owner::from_mark(tag(OWNER_TAG).map(str::to_owned)),
            controls: Some(controls),
            agent_key_prefix: description
                .auto_scaling_group_arn()
                .and_then(|arn| instances::instance_arn_prefix(ec2, arn)),
            ..FleetReading::default()
        };
        let mixed = description
            .mixed_instances_policy()
            .and_then(|policy| policy.launch_template()?.launch_template_specification());
        let mut snapshot = Self {
            group: Arc::clone(group),
            fleet,
            templates,
            template: Template::of(description.launch_template().or(mixed), description.launch_configuration_name()),
            lifetime: size(description.max_instance_lifetime)
                .ok()
                .filter(|&s| s > 0)
                .map(|s| Duration::from_secs(s.into())),
            deleting: description.status().is_some_and(|status| status.starts_with("Delete")),
            runs_warm: description
                .warm_pool_configuration()
                .is_some_and(|pool| pool.pool_state == Some(WarmPoolState::Running)),
        };
        if snapshot.is_short() && is_suspended(description, "Launch") {
            snapshot.fleet.launch_failure = Some("the group's Launch process is suspended; resume it".to_owned());
        }
        Ok(snapshot)
    }

    pub fn is_short(&self) -> bool {
        self.fleet.workers.iter().filter(|worker| worker.is_live()).count() < self.fleet.desired as usize
    }

    /// Whether some instances visibly come from another template than the group's, or than each other.
    pub fn has_drifted(&self) -> bool {
        let newest =
            self.template.iter().filter(|template| template.is_exact()).chain(self.templates.iter().flatten()).next();
        self.templates.iter().flatten().any(|template| Some(template) != newest)
    }

    pub fn complete(
        mut self,
        instances: &instances::Described,
        refresh: Option<&Refresh>,
        now: Timestamp,
    ) -> FleetReading {
        let mut watch = lock(&self.group.watch);
        watch.instances.fill(&mut self.fleet.workers, instances);
        if self.is_short() && self.fleet.launch_failure.is_none() {
            self.fleet.launch_failure = watch.launch_failure.clone();
        }
        let controls = self.fleet.controls.get_or_insert_default();
        controls.drain_hook &= !watch.hook_lost;
        let refresh = refresh.or(watch.skipping_refresh.as_ref());
        for (worker, template) in self.fleet.workers.iter_mut().zip(&self.templates) {
            match worker.state {
                WorkerState::Leaving if !controls.drain_hook => worker.state = WorkerState::Out,
                WorkerState::Booting if self.runs_warm => worker.launched = None,
                _ => {}
            }
            let is_due = |launched| {
                self.lifetime.is_some_and(|lifetime| since(launched, now) + LIFETIME_MARGIN >= lifetime)
                    || refresh
                        .is_some_and(|refresh| refresh.replaces(launched, template.as_ref(), self.template.as_ref()))
            };
            worker.outdated = worker.is_live() && (self.deleting || worker.launched.is_some_and(is_due));
        }
        self.fleet
    }
}

/// `None` for a member of the warm pool. AWS keeps adding lifecycle states, so an unknown one is no error.
fn worker(instance: &Instance) -> Option<Worker> {
    let state = match instance.lifecycle_state().map_or("", |state| state.as_str()) {
        "InService" => WorkerState::InService,
        "Pending" | "Pending:Wait" | "Pending:Proceed" => WorkerState::Booting,
        "Terminating:Wait" => WorkerState::Leaving,
        state if state.starts_with("Warmed:") => return None,
        _ => WorkerState::Out,
    };
    let protected = Some(instance.protected_from_scale_in.unwrap_or(false));
    let is_unhealthy = instance.health_status().is_some_and(|status| status.eq_ignore_ascii_case("Unhealthy"));
    let mut worker = Worker { id: instance.instance_id()?.into(), state, protected, ..Worker::default() };
    worker.trouble = (is_unhealthy && worker.is_live()).then(|| "its group has marked it unhealthy".to_owned());
    Some(worker)
}

pub(super) fn is_suspended(description: &AutoScalingGroup, process: &str) -> bool {
    description.suspended_processes().iter().any(|suspended| suspended.process_name() == Some(process))
}

fn is_weighted(description: &AutoScalingGroup) -> bool {
    let template = description.mixed_instances_policy().and_then(|policy| policy.launch_template());
    let planned = template.into_iter().flat_map(|template| template.overrides()).map(|each| each.weighted_capacity());
    let mut weights = planned.chain(description.instances().iter().map(Instance::weighted_capacity)).flatten();
    description.desired_capacity_type().is_some_and(|unit| unit != "units") || weights.any(|weight| weight != "1")
}
