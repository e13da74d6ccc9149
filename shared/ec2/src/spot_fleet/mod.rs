//! An EC2 Spot Fleet of type `maintain` as a fleet.
//!
//! Its target is only ever changed with `noTermination`, so the fleet never picks a victim itself.

mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ec2::types::{
    ActiveInstance, ActivityStatus, BatchState, EventType, ExcessCapacityTerminationPolicy, FleetType,
    InstanceHealthStatus, SpotFleetRequestConfigData as Settings, Tag,
};
use backon::{ConstantBuilder, Retryable};
use headcount_aws::call::{not_yet_if, optional, optional_deadline};
use headcount_aws::owner_tag::{self, OWNER_TAG};
use headcount_aws::time::to_sdk;
use headcount_aws::{call, cloudwatch, lock};
use headcount_core::spec::{Pool, WorkerMode};
use headcount_core::time::HOUR;
use headcount_core::{Control, Failure, FailureKind, FleetReading, Victims, Worker, WorkerId};
use headcount_engine::{Advice, Fleet, FleetExtras, OwnerMark};
use tokio::time::Instant;

use crate::cpu::Cpu;
use crate::{Ec2, instances};
pub use settings::SpotFleetRequest;

const DESCRIBE: &str = "ec2:DescribeSpotFleetRequests";
const LIST: &str = "ec2:DescribeSpotFleetInstances";
const HISTORY: &str = "ec2:DescribeSpotFleetRequestHistory";
const MODIFY: &str = "ec2:ModifySpotFleetRequest";
const TERMINATE: &str = "ec2:TerminateInstances";
const TAG: &str = "ec2:CreateTags";
const UNTAG: &str = "ec2:DeleteTags";

/// The IAM actions that only the owner tag takes. The fleet is steered without them.
const OPTIONAL_ACTIONS: &[&str] = &[TAG, UNTAG];

const SETTLE_POLL: Duration = Duration::from_millis(500);
const BATCH_SIZE: usize = 100;

/// The IAM actions that steering this pool's fleet calls.
pub fn actions(pool: &Pool) -> Vec<&'static str> {
    let cpu = matches!(pool.workers, WorkerMode::Unknown | WorkerMode::Graceful).then_some(cloudwatch::GET_DATA);
    [DESCRIBE, LIST, HISTORY, instances::DESCRIBE_INSTANCES, MODIFY, TERMINATE, TAG, UNTAG]
        .into_iter()
        .chain(cpu)
        .collect()
}

impl Ec2 {
    pub fn spot_fleet(&self, fleet: &SpotFleetRequest) -> Arc<dyn Fleet> {
        Arc::new(SpotFleet::new(self, fleet))
    }
}

struct SpotFleet {
    ec2: Ec2,
    id: String,
    instances: Mutex<instances::Known>,
    cpu: Cpu,
    mark: OwnerMark,
}

struct Request {
    settings: Settings,
    target: u32,
    tags: BTreeMap<String, String>,
    /// It shows its old target, and takes no new one.
    settling: bool,
    failing: bool,
}

#[async_trait]
impl Fleet for SpotFleet {
    async fn observe(&self, extras: FleetExtras) -> Result<FleetReading, Failure> {
        let deadline = optional_deadline();
        let request = self.describe().await?;
        let mut workers = self.list().await?;
        let lacking = lock(&self.instances).lacking(&workers, extras.labels, self.ec2.aws.now());
        let described = instances::describe(&self.ec2, &lacking, extras.labels, deadline).await;
        lock(&self.instances).fill(&mut workers, &described);
        let mut launch_failure = None;
        if request.failing && workers.len() < request.target as usize {
            let cause = optional(deadline, self.last_error()).await.ok().flatten();
            launch_failure =
                Some(cause.unwrap_or_else(|| "the Spot Fleet reports an error; see its history".to_owned()));
        }
        Ok(FleetReading {
            desired: request.target,
            min: request.settings.on_demand_target_capacity.unwrap_or(0).unsigned_abs(),
            zones: zones(&request.settings),
            workers,
            victims: Victims::Named,
            owner: self.mark.owner(request.tags.get(OWNER_TAG).map(String::as_str)),
            settling: request.settling.then(|| "the Spot Fleet is taking on a new target".to_owned()),
            launch_failure,
            agent_key_prefix: request
                .settings
                .iam_fleet_role()
                .and_then(|role| instances::instance_arn_prefix(&self.ec2, role)),
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let deadline = optional_deadline();
        match self.set_target(to).await {
            // As when the engine tries one size after another.
            Err(failure) if failure.kind == FailureKind::NotYet => {
                self.settled(deadline).await.map_err(|_| failure)?;
                self.set_target(to).await
            }
            result => result,
        }
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        self.release_batch(&[worker.into()], shrink).await
    }

    fn release_batch_size(&self, _workers: usize) -> usize {
        BATCH_SIZE
    }

    async fn release_batch(&self, workers: &[WorkerId], shrink: bool) -> Result<(), Failure> {
        if !shrink {
            return self.terminate(workers).await;
        }
        let deadline = optional_deadline();
        let target = self.settled(deadline).await.map_err(Failure::unsent)?.target;
        let members = self.list().await.map_err(Failure::unsent)?;
        if let Some(gone) = workers.iter().find(|id| members.iter().all(|member| member.id != **id)) {
            let kind = if workers.len() == 1 { FailureKind::Missing } else { FailureKind::NotYet };
            return Err(Failure::new(kind, format!("{gone} is no longer in the Spot Fleet {}", self.id)));
        }
        self.set_target(target.saturating_sub(workers.len() as u32)).await?;
        // Ended any sooner, the instances would be replaced. Left running, they are a surplus that a later tick ends.
        let ended = async {
            self.settled(deadline).await?;
            self.terminate(workers).await
        };
        ended.await.map_err(|failure| Failure::uncertain(format!("the target was lowered, but {failure}")))
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let client = self.ec2.client();
        let tag = Tag::builder().key(OWNER_TAG);
        match control {
            Control::Owner(Some(owner)) => {
                let request = client.create_tags().resources(&self.id).tags(tag.value(owner).build());
                owner_tag::write(&self.mark, TAG, &self.id, request.send()).await
            }
            Control::Owner(None) => {
                call(UNTAG, &self.id, client.delete_tags().resources(&self.id).tags(tag.build()).send()).await.map(drop)
            }
            _ => Err(Failure::refused("a Spot Fleet has no such setting")),
        }
    }

    async fn cpu(&self, workers: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
        self.cpu.of(&self.ec2.aws, workers).await
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let fleet = self.observe(FleetExtras::default()).await.unwrap_or_default();
        let untagged = owner_tag::advice(&self.mark, format!("the Spot Fleet {}", self.id), OPTIONAL_ACTIONS);
        instances::minute_55_advice(pool, &fleet.workers).into_iter().chain(untagged).collect()
    }
}

impl SpotFleet {
    fn new(ec2: &Ec2, fleet: &SpotFleetRequest) -> Self {
        Self {
            ec2: ec2.clone(),
            id: fleet.id.trim().to_owned(),
            instances: Mutex::default(),
            cpu: Cpu::default(),
            mark: OwnerMark::default(),
        }
    }

    async fn set_target(&self, to: u32) -> Result<(), Failure> {
        let request = (self.ec2.client().modify_spot_fleet_request().spot_fleet_request_id(&self.id))
            .target_capacity(to.try_into().map_err(Failure::refused)?)
            .excess_capacity_termination_policy(ExcessCapacityTerminationPolicy::NoTermination);
        let reply = call(MODIFY, &self.id, request.send()).await;
        match reply.map_err(|failure| not_yet_if(&["FleetNotInModifiableState"], failure))?.r#return {
            Some(false) => Err(Failure::refused(format!("{MODIFY} on {} was refused", self.id))),
            _ => Ok(()),
        }
    }

    /// It is safe to repeat. One instance that EC2 will not end fails the call for some of the others, or for all.
    async fn terminate(&self, workers: &[WorkerId]) -> Result<(), Failure> {
        if let [worker] = workers {
            return self.call_terminate(worker, workers).await;
        }
        match self.call_terminate(&format!("instances of {}", self.id), workers).await {
            Err(failure) if failure.kind != FailureKind::Throttled => {}
            result => return result,
        }
        let mut left = None;
        for worker in workers {
            let failure = self.call_terminate(worker, std::slice::from_ref(worker)).await.err();
            left = left.or(failure.filter(|failure| failure.kind != FailureKind::Missing));
        }
        left.map_or(Ok(()), |failure| Err(Failure::uncertain(failure)))
    }

    async fn call_terminate(&self, subject: &str, workers: &[WorkerId]) -> Result<(), Failure> {
        let ids = workers.iter().map(ToString::to_string).collect();
        let request = self.ec2.client().terminate_instances().set_instance_ids(Some(ids));
        call(TERMINATE, subject, request.send()).await.map(drop)
    }

    async fn describe(&self) -> Result<Request, Failure> {
        let id = &self.id;
        let request = self.ec2.client().describe_spot_fleet_requests().spot_fleet_request_ids(id);
        let found = call(DESCRIBE, id, request.send()).await?.spot_fleet_request_configs.unwrap_or_default().pop();
        let missing = || {
            Failure::missing(format!("there is no active Spot Fleet {id}; check the id, the region and the account"))
        };
        let found = found.ok_or_else(missing)?;
        let settling = match found.spot_fleet_request_state {
            Some(BatchState::Active) => false,
            Some(BatchState::Modifying | BatchState::Submitted) => true,
            _ => return Err(missing()),
        };
        let incomplete = || Failure::uncertain(format!("{DESCRIBE} on {id} gave no target capacity"));
        let tags = found.tags().iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone()?))).collect();
        let settings = found.spot_fleet_request_config.ok_or_else(incomplete)?;
        let target = settings.target_capacity.ok_or_else(incomplete)?.unsigned_abs();
        if let Some(kind) = settings.r#type().filter(|&kind| *kind != FleetType::Maintain) {
            return Err(Failure::refused(format!(
                "the Spot Fleet {id} has type {kind}, which cannot be resized; use type maintain"
            )));
        }
        if is_weighted(&settings) {
            return Err(Failure::refused(format!(
                "the Spot Fleet {id} counts its capacity in weighted units, and Headcount counts instances; remove the weights"
            )));
        }
        Ok(Request { settings, target, tags, settling, failing: found.activity_status == Some(ActivityStatus::Error) })
    }

    async fn settled(&self, deadline: Instant) -> Result<Request, Failure> {
        let look = || async {
            let request = self.describe().await?;
            if request.settling {
                return Err(Failure::not_yet(format!("the Spot Fleet {} is still taking on a new target", self.id)));
            }
            Ok(request)
        };
        look.retry(ConstantBuilder::new().with_delay(SETTLE_POLL).without_max_times())
            .when(|failure| failure.kind == FailureKind::NotYet && Instant::now() + SETTLE_POLL <= deadline)
            .await
    }

    async fn list(&self) -> Result<Vec<Worker>, Failure> {
        let mut workers = Vec::new();
        let mut token = None;
        loop {
            let request = self.ec2.client().describe_spot_fleet_instances().spot_fleet_request_id(&self.id);
            let page = call(LIST, &self.id, request.set_next_token(token).send()).await?;
            workers.extend(page.active_instances().iter().filter_map(worker));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(workers);
            }
        }
    }

    async fn last_error(&self) -> Result<Option<String>, Failure> {
        let request = self.ec2.client().describe_spot_fleet_request_history().spot_fleet_request_id(&self.id);
        let request = request.event_type(EventType::Error).start_time(to_sdk(self.ec2.aws.now() - HOUR));
        let records = call(HISTORY, &self.id, request.send()).await?.history_records.unwrap_or_default();
        let newest =
            records.into_iter().max_by_key(|record| record.timestamp).and_then(|record| record.event_information);
        Ok(newest.and_then(|event| event.event_description.or(event.event_sub_type)))
    }
}

fn worker(instance: &ActiveInstance) -> Option<Worker> {
    let is_unhealthy = instance.instance_health() == Some(&InstanceHealthStatus::UnhealthyStatus);
    let trouble = is_unhealthy.then(|| "it is failing an EC2 status check".to_owned());
    Some(Worker { id: instance.instance_id()?.into(), trouble, ..Worker::default() })
}

fn overrides(settings: &Settings) -> impl Iterator<Item = &aws_sdk_ec2::types::LaunchTemplateOverrides> {
    settings.launch_template_configs().iter().flat_map(|config| config.overrides())
}

fn is_weighted(settings: &Settings) -> bool {
    let specified = settings.launch_specifications().iter().map(|each| each.weighted_capacity);
    let mut weights = specified.chain(overrides(settings).map(|each| each.weighted_capacity)).flatten();
    settings.target_capacity_unit_type().is_some_and(|unit| unit.as_str() != "units")
        || weights.any(|weight| weight != 1.0)
}

/// The zones or subnets that it names. A fleet takes one subnet for each zone, and one field may list several.
fn zones(settings: &Settings) -> u32 {
    let specified = settings.launch_specifications().iter().map(|each| {
        let interface = each.network_interfaces().first().and_then(|interface| interface.subnet_id());
        each.placement().and_then(|placement| placement.availability_zone()).or(each.subnet_id()).or(interface)
    });
    let overridden =
        overrides(settings).map(|each| each.availability_zone().or(each.availability_zone_id()).or(each.subnet_id()));
    let places = specified.chain(overridden).flatten().flat_map(|list| list.split(',')).map(str::trim);
    places.filter(|place| !place.is_empty()).collect::<BTreeSet<_>>().len() as u32
}
