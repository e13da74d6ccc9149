//! An ECS service as a fleet.
//!
//! ECS picks the task that goes when the desired count falls, but spares protected ones. So with every task protected,
//! lowering the count ends none, and the task that Headcount names is then stopped.

mod settings;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ecs::Client;
use aws_sdk_ecs::types::{
    AvailabilityZoneRebalancing, DesiredStatus, HealthStatus, ProtectedTask, SchedulingStrategy, Service, ServiceField,
    Tag, Task, TaskField,
};
use futures::future::{join_all, try_join, try_join_all};
use headcount_core::spec::{Pool, WorkerMode};
use headcount_core::time::{HOUR, since};
use headcount_core::{Control, Failure, FailureKind, FleetReading, Labels, Victims, Worker, WorkerId, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras, OwnerMark};

use crate::call::{not_yet_if, optional, optional_deadline};
use crate::owner_tag::{self, OWNER_TAG};
use crate::time::from_sdk;
use crate::{Aws, call};
pub use settings::EcsFleet;

const DESCRIBE: &str = "ecs:DescribeServices";
const LIST_TASKS: &str = "ecs:ListTasks";
const DESCRIBE_TASKS: &str = "ecs:DescribeTasks";
const GET_PROTECTION: &str = "ecs:GetTaskProtection";
const UPDATE: &str = "ecs:UpdateService";
const PROTECT: &str = "ecs:UpdateTaskProtection";
const STOP: &str = "ecs:StopTask";
const TAG: &str = "ecs:TagResource";
const UNTAG: &str = "ecs:UntagResource";

/// The IAM actions that only the owner tag takes. The service is steered without them.
const OPTIONAL_ACTIONS: &[&str] = &[TAG, UNTAG];
/// The IAM actions whose resource is a task.
const TASK_ACTIONS: &[&str] = &[DESCRIBE_TASKS, GET_PROTECTION, PROTECT, STOP];

const TASKS_PER_DESCRIPTION: usize = 100;
const TASKS_PER_PROTECTION: usize = 10;
/// ECS stops one task a call. These calls share one change of the desired count.
const TASKS_PER_RELEASE: usize = 20;
/// The longest that ECS allows, so that protection outlasts a scaler that is down.
const PROTECTION_MINUTES: i32 = 2880;
/// Protection that ends sooner than this reads as none, so that it is renewed.
const RENEWAL_MARGIN: Duration = Duration::from_secs(600);

/// The IAM actions that steering this pool's service calls.
pub fn actions(pool: &Pool) -> Vec<&'static str> {
    let named: &[&str] = if pool.workers == WorkerMode::SelfProtecting { &[] } else { &[PROTECT, STOP] };
    [&[DESCRIBE, LIST_TASKS, DESCRIBE_TASKS, GET_PROTECTION, UPDATE], named, OPTIONAL_ACTIONS].concat()
}

impl Aws {
    pub fn ecs(&self, fleet: &EcsFleet) -> Arc<dyn Fleet> {
        Arc::new(Ecs::new(self, fleet))
    }
}

struct Ecs {
    aws: Aws,
    cluster: String,
    service: String,
    subject: String,
    mark: OwnerMark,
}

#[async_trait]
impl Fleet for Ecs {
    async fn observe(&self, extras: FleetExtras) -> Result<FleetReading, Failure> {
        let deadline = optional_deadline();
        let (service, tasks) = try_join(self.describe(), self.tasks(DesiredStatus::Running, extras)).await?;
        let mut workers: Vec<Worker> = tasks.iter().filter_map(|task| worker(task, &service, extras)).collect();
        let ids: Vec<WorkerId> = workers.iter().map(|worker| worker.id.clone()).collect();
        let mut victims = Victims::Any;
        if let Ok(protected) = optional(deadline, self.protection(&ids)).await
            && !workers.is_empty()
        {
            workers.iter_mut().for_each(|worker| worker.protected = Some(protected.contains(&*worker.id)));
            victims = Victims::Named;
        }
        let desired = service.desired_count.unsigned_abs();
        let launch_failure = self.launch_failure(&service).filter(|_| workers.len() < desired as usize);
        if extras.grace_period
            && let Ok(stopped) = optional(deadline, self.tasks(DesiredStatus::Stopped, FleetExtras::default())).await
        {
            let finishing = stopped.iter().filter(|task| may_be_finishing(task));
            let finishing = finishing.filter_map(|task| worker(task, &service, FleetExtras::default()));
            workers.extend(finishing.filter(|worker| !ids.contains(&worker.id)));
        }
        let tag = service.tags().iter().find(|tag| tag.key() == Some(OWNER_TAG));
        let owner = self.mark.owner(tag.and_then(Tag::value));
        Ok(FleetReading { desired, workers, victims, owner, launch_failure, ..FleetReading::default() })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let request = self.client().update_service().cluster(&self.cluster).service(&self.service);
        let request = request.desired_count(to.try_into().map_err(Failure::refused)?);
        let reply = call(UPDATE, &self.subject, request.send()).await;
        reply.map(drop).map_err(|failure| not_yet_if(&["UpdateInProgress", "ConflictException"], failure))
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        self.release_batch(&[worker.into()], shrink).await
    }

    fn release_batch_size(&self, _workers: usize) -> usize {
        TASKS_PER_RELEASE
    }

    async fn release_batch(&self, workers: &[WorkerId], shrink: bool) -> Result<(), Failure> {
        if !shrink {
            return self.stop(workers).await;
        }
        let lowered = self.spare_all_but(workers).await.map_err(Failure::unsent)?;
        self.resize(lowered).await?;
        let stopped = self.stop(workers).await;
        stopped.map_err(|failure| Failure::uncertain(format!("the desired count was lowered, but {failure}")))
    }

    async fn protect(&self, workers: &[WorkerId], on: bool) -> Result<(), Failure> {
        let mut blocked = false;
        for chunk in workers.chunks(TASKS_PER_PROTECTION) {
            let request = (self.client().update_task_protection().cluster(&self.cluster))
                .set_tasks(Some(chunk.iter().map(ToString::to_string).collect()))
                .protection_enabled(on)
                .set_expires_in_minutes(on.then_some(PROTECTION_MINUTES));
            let reply = call(PROTECT, &self.subject, request.send()).await?;
            for reason in reply.failures().iter().filter_map(|failure| failure.reason()) {
                match reason {
                    "MISSING" | "TASK_NOT_VALID" | "TASK_STOPPING_OR_STOPPED" => {}
                    // It would have more protected tasks than it desires, which only a release mends.
                    "DEPLOYMENT_BLOCKED" => blocked = true,
                    _ => return Err(Failure::refused(format!("{PROTECT} on {} was refused ({reason})", self.subject))),
                }
            }
        }
        if blocked {
            let message =
                format!("{} protects no more tasks until old ones have gone (DEPLOYMENT_BLOCKED)", self.subject);
            return Err(Failure::not_yet(message));
        }
        Ok(())
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let Control::Owner(owner) = control else { return Err(Failure::refused("a service has no such setting")) };
        let arn = self.describe().await?.service_arn;
        let Some(owner) = owner else {
            let request = self.client().untag_resource().set_resource_arn(arn).tag_keys(OWNER_TAG);
            return call(UNTAG, &self.subject, request.send()).await.map(drop);
        };
        let tag = Tag::builder().key(OWNER_TAG).value(owner).build();
        let request = self.client().tag_resource().set_resource_arn(arn).tags(tag);
        owner_tag::write(&self.mark, TAG, &self.subject, request.send()).await
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        // A service that cannot be read is reported by its reading.
        let Ok(service) = self.describe().await else { return Vec::new() };
        let mut advice = Vec::from_iter(owner_tag::advice(&self.mark, &self.subject, OPTIONAL_ACTIONS));
        let rebalances = service.availability_zone_rebalancing == Some(AvailabilityZoneRebalancing::Enabled);
        if rebalances && pool.workers != WorkerMode::Interruptible {
            advice.push(Advice::warning(
                format!("{} rebalances its zones, which may stop a busy task that is not yet protected", self.subject),
                "set the service's AvailabilityZoneRebalancing to DISABLED",
            ));
        }
        advice
    }
}

impl Ecs {
    fn new(aws: &Aws, fleet: &EcsFleet) -> Self {
        let cluster = fleet.cluster.trim().to_owned();
        let service = fleet.service.trim().to_owned();
        let aws = aws.for_arn(&cluster);
        let subject = format!("service {service} of cluster {cluster}");
        Self { aws, cluster, service, subject, mark: OwnerMark::default() }
    }

    fn client(&self) -> &Client {
        self.aws.ecs_client()
    }

    async fn stop(&self, workers: &[WorkerId]) -> Result<(), Failure> {
        let calls = workers.iter().map(|worker| {
            let request = self.client().stop_task().cluster(&self.cluster).task(&**worker);
            call(STOP, worker, request.reason("Released by Headcount").send())
        });
        match join_all(calls).await.into_iter().find_map(Result::err) {
            // The others may have been stopped.
            Some(failure) if workers.len() > 1 => Err(Failure::uncertain(failure)),
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }

    async fn describe(&self) -> Result<Service, Failure> {
        let request = || self.client().describe_services().cluster(&self.cluster).services(&self.service);
        let reply = match call(DESCRIBE, &self.subject, request().include(ServiceField::Tags).send()).await {
            Err(denial) if denial.kind == FailureKind::Denied => {
                let without_tags = call(DESCRIBE, &self.subject, request().send()).await?;
                self.mark.rejected(denial);
                without_tags
            }
            reply => reply?,
        };
        // A missing service is a success with no entry, and a deleted one is still listed.
        let services = reply.services.unwrap_or_default();
        let service = services.into_iter().find(|service| service.status() == Some("ACTIVE")).ok_or_else(|| {
            Failure::missing(format!(
                "there is no active ECS {}; check the names, the region and the account",
                self.subject
            ))
        })?;
        if service.scheduling_strategy == Some(SchedulingStrategy::Daemon) {
            return Err(Failure::refused(format!(
                "{} runs a task on every host; use the REPLICA strategy",
                self.subject
            )));
        }
        Ok(service)
    }

    /// Protects the other tasks, as one may have started since the reading. Returns the desired count without `workers`.
    async fn spare_all_but(&self, workers: &[WorkerId]) -> Result<u32, Failure> {
        let (service, arns) = try_join(self.describe(), self.task_arns(DesiredStatus::Running)).await?;
        let mut others: Vec<WorkerId> = arns.iter().map(|arn| task_id(arn).into()).collect();
        if let Some(gone) = workers.iter().find(|worker| !others.contains(worker)) {
            let kind = if workers.len() == 1 { FailureKind::Missing } else { FailureKind::NotYet };
            return Err(Failure::new(kind, format!("the task {gone} is no longer in {}", self.subject)));
        }
        others.retain(|id| !workers.contains(id));
        let protected = self.protection(&others).await?;
        self.protect(&Vec::from_iter(others.into_iter().filter(|id| !protected.contains(&**id))), true).await?;
        Ok(service.desired_count.unsigned_abs().saturating_sub(workers.len() as u32))
    }

    async fn task_arns(&self, desired: DesiredStatus) -> Result<Vec<String>, Failure> {
        let request = self.client().list_tasks().cluster(&self.cluster).service_name(&self.service);
        let pages = request.desired_status(desired).into_paginator().items().send();
        call(LIST_TASKS, &self.subject, pages.try_collect()).await
    }

    async fn tasks(&self, desired: DesiredStatus, extras: FleetExtras) -> Result<Vec<Task>, Failure> {
        let arns = self.task_arns(desired).await?;
        let replies = try_join_all(arns.chunks(TASKS_PER_DESCRIPTION).map(|arns| {
            let request = self.client().describe_tasks().cluster(&self.cluster).set_tasks(Some(arns.to_vec()));
            call(
                DESCRIBE_TASKS,
                &self.subject,
                request.set_include(extras.labels.then(|| vec![TaskField::Tags])).send(),
            )
        }));
        Ok(replies.await?.into_iter().flat_map(|reply| reply.tasks.unwrap_or_default()).collect())
    }

    /// Those of the tasks that are protected for some time to come.
    async fn protection(&self, ids: &[WorkerId]) -> Result<HashSet<String>, Failure> {
        let calls = ids.chunks(TASKS_PER_DESCRIPTION).map(|ids| {
            let request = self.client().get_task_protection().cluster(&self.cluster);
            call(
                GET_PROTECTION,
                &self.subject,
                request.set_tasks(Some(ids.iter().map(ToString::to_string).collect())).send(),
            )
        });
        let replies = try_join_all(calls).await?;
        let lasts = |task: &&ProtectedTask| {
            task.protection_enabled
                && from_sdk(task.expiration_date()).is_none_or(|end| since(self.aws.now(), end) > RENEWAL_MARGIN)
        };
        let tasks = replies.iter().flat_map(|reply| reply.protected_tasks()).filter(lasts);
        Ok(tasks.filter_map(|task| Some(task_id(task.task_arn()?).to_owned())).collect())
    }

    /// The service's newest event, if it is a recent complaint.
    fn launch_failure(&self, service: &Service) -> Option<String> {
        let event = service.events().iter().max_by_key(|event| event.created_at)?;
        let is_recent = since(from_sdk(event.created_at())?, self.aws.now()) < 6 * HOUR;
        event
            .message
            .clone()
            .filter(|message| is_recent && (message.contains("unable to") || message.contains("failed to")))
    }
}

fn task_id(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}

/// Under `awsvpc` its host name is made from its address, and under `bridge` from a container's id.
fn host_names(task: &Task) -> Vec<String> {
    let mut names = Vec::new();
    for container in task.containers() {
        let addresses = container.network_interfaces().iter().filter_map(|interface| interface.private_ipv4_address());
        names.extend(addresses.map(|address| format!("ip-{}", address.replace('.', "-"))));
        if let Some(id) = container.runtime_id() {
            names.extend([id.to_owned(), id.chars().take(12).collect()]);
        }
    }
    names
}

/// Of a task that has been told to stop. ECS lists it for an hour more once it has.
fn may_be_finishing(task: &Task) -> bool {
    matches!(task.last_status(), Some("RUNNING" | "DEACTIVATING" | "STOPPING"))
}

fn worker(task: &Task, service: &Service, extras: FleetExtras) -> Option<Worker> {
    let state = match (task.desired_status(), task.last_status()) {
        (Some("RUNNING"), Some("RUNNING")) => WorkerState::InService,
        (Some("RUNNING"), Some("PROVISIONING" | "PENDING" | "ACTIVATING")) => WorkerState::Booting,
        _ => WorkerState::Out,
    };
    // A task is started by its deployment's id. A deployment that is no longer the primary one is being replaced.
    let deployment = service
        .deployments()
        .iter()
        .find(|deployment| deployment.id().is_some() && deployment.id() == task.started_by());
    let is_unhealthy = state != WorkerState::Out && task.health_status() == Some(&HealthStatus::Unhealthy);
    let labels = || Labels {
        zone: task.availability_zone.clone(),
        tags: task
            .tags()
            .iter()
            .filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default())))
            .collect(),
        ..Labels::default()
    };
    Some(Worker {
        id: task_id(task.task_arn()?).into(),
        state,
        launched: from_sdk(task.created_at()),
        trouble: is_unhealthy.then(|| "a container is failing its health check".to_owned()),
        outdated: deployment.is_some_and(|deployment| deployment.status() != Some("PRIMARY")),
        labels: extras.labels.then(|| Box::new(labels())),
        host_names: if extras.hosts { host_names(task) } else { Vec::new() },
        ..Worker::default()
    })
}
