//! An EC2 Auto Scaling group as a fleet.
//!
//! Auto Scaling and EC2 are rate limited for the whole account, so all groups are read together ([`batch`]), and what
//! takes a call for each group is looked at within a budget ([`watch`]).

mod batch;
mod inspect;
mod reading;
mod rollout;
mod terminate;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::Tag;
use headcount_aws::call::not_yet_if;
use headcount_aws::needs::{Needs, NeedsIam, in_use};
use headcount_aws::owner_tag::{OWNER_MARK, OWNER_TAG};
use headcount_aws::{Aws, call, cloudwatch, lock};
use headcount_config::{FleetSettings, NameChecks};
use headcount_core::spec::{FleetAbilities, Pool, Problems, WorkerMode};
use headcount_core::{Control, Failure, FailureKind, FleetReading, WorkerId};
use headcount_engine::{Advice, Fleet, FleetExtras};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cpu::Cpu;
use crate::{Ec2, instances};
pub(crate) use batch::Groups;
use watch::Watch;

/// Stands while the drain hook does, as a group's description has its tags but not its hooks.
pub const HOOK_TAG: &str = "headcount:drain-hook";
pub const DRAIN_HOOK: &str = "headcount-drain";
const HOOK_HEARTBEAT_S: i32 = 1800;
const REBALANCING: &str = "AZRebalance";
const IDS_PER_PROTECTION: usize = 50;
/// The error codes of a group that is in the middle of another change.
const BUSY: &[&str] = &["ScalingActivityInProgress", "ResourceInUse"];

const DESCRIBE_GROUPS: &str = "autoscaling:DescribeAutoScalingGroups";
const DESCRIBE_ACTIVITIES: &str = "autoscaling:DescribeScalingActivities";
const DESCRIBE_REFRESHES: &str = "autoscaling:DescribeInstanceRefreshes";
const DESCRIBE_HOOKS: &str = "autoscaling:DescribeLifecycleHooks";
const DESCRIBE_POLICIES: &str = "autoscaling:DescribePolicies";
const DESCRIBE_SCHEDULE: &str = "autoscaling:DescribeScheduledActions";
const SET_CAPACITY: &str = "autoscaling:SetDesiredCapacity";
const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";
const PROTECT: &str = "autoscaling:SetInstanceProtection";
const UPDATE_GROUP: &str = "autoscaling:UpdateAutoScalingGroup";
const SUSPEND: &str = "autoscaling:SuspendProcesses";
const RESUME: &str = "autoscaling:ResumeProcesses";
const PUT_TAGS: &str = "autoscaling:CreateOrUpdateTags";
const DELETE_TAGS: &str = "autoscaling:DeleteTags";
const PUT_HOOK: &str = "autoscaling:PutLifecycleHook";
const DELETE_HOOK: &str = "autoscaling:DeleteLifecycleHook";
const EXTEND_HOOK: &str = "autoscaling:RecordLifecycleActionHeartbeat";
const COMPLETE_HOOK: &str = "autoscaling:CompleteLifecycleAction";

/// The IAM actions that reading a group calls. IAM cannot limit them to one group.
const READ_ACTIONS: &[&str] =
    &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES, DESCRIBE_REFRESHES, instances::DESCRIBE_INSTANCES];

/// The IAM actions that steering this pool's group, and leaving it, call.
pub fn actions(pool: &Pool) -> Vec<&'static str> {
    let by_mode: &[&str] = match pool.workers {
        WorkerMode::SelfProtecting => &[],
        WorkerMode::Interruptible => &[TERMINATE, PROTECT, UPDATE_GROUP],
        WorkerMode::Unknown | WorkerMode::Graceful => &[TERMINATE, PROTECT, UPDATE_GROUP, cloudwatch::GET_DATA],
        WorkerMode::Agent | WorkerMode::Sidekiq | WorkerMode::Celery | WorkerMode::Rq => {
            &[TERMINATE, PROTECT, UPDATE_GROUP, DESCRIBE_HOOKS, PUT_HOOK, DELETE_HOOK, EXTEND_HOOK, COMPLETE_HOOK]
        }
    };
    [READ_ACTIONS, &[SET_CAPACITY, SUSPEND, RESUME, PUT_TAGS, DELETE_TAGS], by_mode].concat()
}

/// An EC2 Auto Scaling group.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AsgFleet {
    /// The group's name.
    pub name: String,
}

impl FleetSettings for AsgFleet {
    fn identity(&self) -> String {
        self.name.clone()
    }

    fn canonical(&self) -> String {
        let name = self.name.trim();
        name.split_once(":autoScalingGroupName/").map_or(name, |(_, name)| name).to_owned()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities {
            has_protection: true,
            has_lasting_settings: true,
            advises_on_limits: true,
            owner_mark: Some(OWNER_MARK),
            ..FleetAbilities::of_instances()
        }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_name("name", &self.name);
    }
}

#[async_trait]
impl NeedsIam for AsgFleet {
    async fn add_needs(&self, _aws: &Aws, pool: &Pool, needs: &mut Needs) {
        needs.groups.insert(self.name.trim().to_owned(), in_use(pool, actions(pool)));
    }
}

impl Ec2 {
    pub fn asg(&self, fleet: &AsgFleet) -> Arc<dyn Fleet> {
        Arc::new(Asg { ec2: self.clone(), group: self.groups.join(fleet.name.trim()), cpu: Cpu::default() })
    }
}

/// One group, and what is remembered of it between readings.
struct Group {
    name: String,
    watch: Mutex<Watch>,
}

impl std::fmt::Display for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "group {}", self.name)
    }
}

struct Asg {
    ec2: Ec2,
    group: Arc<Group>,
    cpu: Cpu,
}

#[async_trait]
impl Fleet for Asg {
    async fn observe(&self, extras: FleetExtras) -> Result<FleetReading, Failure> {
        batch::read(&self.ec2, &self.group, extras).await
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let request = self.client().set_desired_capacity().auto_scaling_group_name(&self.group.name);
        let request = request.desired_capacity(to.try_into().map_err(Failure::refused)?).honor_cooldown(false);
        call(SET_CAPACITY, &self.group, request.send()).await.map(drop).map_err(|failure| not_yet_if(BUSY, failure))
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        terminate::one(self, worker, shrink).await
    }

    fn release_batch_size(&self, workers: usize) -> usize {
        terminate::batch_size(self, workers)
    }

    async fn release_batch(&self, workers: &[WorkerId], shrink: bool) -> Result<(), Failure> {
        terminate::batch(self, workers, shrink).await
    }

    async fn protect(&self, workers: &[WorkerId], on: bool) -> Result<(), Failure> {
        let mut left_out = Vec::new();
        for chunk in workers.chunks(IDS_PER_PROTECTION) {
            // One instance that is not in service fails the whole call.
            if !self.protect_all(chunk, on).await? {
                for worker in chunk {
                    if chunk.len() == 1 || !self.protect_all(std::slice::from_ref(worker), on).await? {
                        left_out.push(worker);
                    }
                }
            }
        }
        if on || left_out.is_empty() {
            return Ok(());
        }
        // One that is still starting has not gone, and would come into service with its protection.
        let fleet = self.observe(FleetExtras::default()).await?;
        match fleet.workers.iter().find(|worker| worker.is_live() && left_out.contains(&&worker.id)) {
            Some(worker) => Err(Failure::not_yet(format!(
                "{} keeps its protection until it is in service; try again then",
                worker.id
            ))),
            None => Ok(()),
        }
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let client = self.client();
        let group = &self.group;
        let name = &self.group.name;
        match control {
            Control::Owner(Some(owner)) => self.tag(OWNER_TAG, owner).await,
            // The hook's tag outlives a hook that somebody else deleted.
            Control::Owner(None) => self.untag(&[OWNER_TAG, HOOK_TAG]).await,
            Control::SuspendRebalancing(true) => {
                let request = client.suspend_processes().auto_scaling_group_name(name).scaling_processes(REBALANCING);
                call(SUSPEND, group, request.send()).await.map(drop)
            }
            Control::SuspendRebalancing(false) => {
                let request = client.resume_processes().auto_scaling_group_name(name).scaling_processes(REBALANCING);
                call(RESUME, group, request.send()).await.map(drop)
            }
            Control::ProtectNew(on) => {
                let request = client.update_auto_scaling_group().auto_scaling_group_name(name);
                call(UPDATE_GROUP, group, request.new_instances_protected_from_scale_in(*on).send()).await.map(drop)
            }
            Control::DrainHook(true) => {
                let request =
                    (client.put_lifecycle_hook().auto_scaling_group_name(name).lifecycle_hook_name(DRAIN_HOOK))
                        .lifecycle_transition("autoscaling:EC2_INSTANCE_TERMINATING")
                        .heartbeat_timeout(HOOK_HEARTBEAT_S)
                        .default_result("CONTINUE");
                // The tag goes first: a tag with no hook is noticed and mended, and a hook with no tag would not be.
                self.tag(HOOK_TAG, DRAIN_HOOK).await?;
                let put = call(PUT_HOOK, group, request.send()).await.map(drop);
                lock(&group.watch).hook_lost = put.is_err();
                put
            }
            Control::DrainHook(false) => {
                let request =
                    client.delete_lifecycle_hook().auto_scaling_group_name(name).lifecycle_hook_name(DRAIN_HOOK);
                unless_gone(call(DELETE_HOOK, group, request.send()).await, &["No Lifecycle Hook found"])?;
                self.untag(&[HOOK_TAG]).await
            }
        }
    }

    async fn extend_leave(&self, worker: &str) -> Result<(), Failure> {
        let request = self.client().record_lifecycle_action_heartbeat().auto_scaling_group_name(&self.group.name);
        let request = request.lifecycle_hook_name(DRAIN_HOOK).instance_id(worker);
        unless_gone(call(EXTEND_HOOK, worker, request.send()).await, NOT_HELD).map(drop)
    }

    async fn finish_leave(&self, worker: &str) -> Result<(), Failure> {
        let request = self.client().complete_lifecycle_action().auto_scaling_group_name(&self.group.name);
        let request = request.lifecycle_hook_name(DRAIN_HOOK).instance_id(worker).lifecycle_action_result("CONTINUE");
        unless_gone(call(COMPLETE_HOOK, worker, request.send()).await, NOT_HELD).map(drop)
    }

    async fn cpu(&self, workers: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
        self.cpu.of(&self.ec2.aws, workers).await
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        inspect::advise(self, pool).await
    }
}

impl Asg {
    fn client(&self) -> &Client {
        self.ec2.aws.autoscaling_client()
    }

    /// False if one of them is not in service in this group.
    async fn protect_all(&self, workers: &[WorkerId], on: bool) -> Result<bool, Failure> {
        let request = (self.client().set_instance_protection().auto_scaling_group_name(&self.group.name))
            .set_instance_ids(Some(workers.iter().map(ToString::to_string).collect()))
            .protected_from_scale_in(on);
        unless_gone(call(PROTECT, &self.group, request.send()).await, &["not in InService", "not part of"])
    }

    async fn tag(&self, key: &str, value: &str) -> Result<(), Failure> {
        let tag =
            Tag::builder().resource_id(&self.group.name).resource_type("auto-scaling-group").key(key).value(value);
        let request = self.client().create_or_update_tags().tags(tag.propagate_at_launch(false).build());
        call(PUT_TAGS, &self.group, request.send()).await.map(drop)
    }

    async fn untag(&self, keys: &[&str]) -> Result<(), Failure> {
        let tag = |key: &&str| {
            Tag::builder().resource_id(&self.group.name).resource_type("auto-scaling-group").key(*key).build()
        };
        let request = self.client().delete_tags().set_tags(Some(keys.iter().map(tag).collect()));
        call(DELETE_TAGS, &self.group, request.send()).await.map(drop)
    }
}

/// The instance has terminated, or only a hook of the user's holds it now.
const NOT_HELD: &[&str] = &["No active Lifecycle Action"];

/// Whether the call's object was still there. Auto Scaling says that it was not in a refusal with one of `phrases`.
fn unless_gone<T>(result: Result<T, Failure>, phrases: &[&str]) -> Result<bool, Failure> {
    result.map(|_| true).or_else(|failure| {
        let says = |phrase: &&str| failure.message.to_lowercase().contains(&phrase.to_lowercase());
        if failure.kind == FailureKind::Missing || phrases.iter().any(says) { Ok(false) } else { Err(failure) }
    })
}
