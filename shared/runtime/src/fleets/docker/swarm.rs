//! A replicated Swarm service. Swarm picks the tasks that go.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use headcount_core::spec::Pool;
use headcount_core::{Control, Failure, FleetReading, Timestamp, Victims, Worker, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras, OwnerMark};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Engine, SwarmFleet};
use crate::failures::short;
use crate::fleets::{check_free, check_listed, wanted_owner, worker};
use crate::web::Reply;
use crate::{Context, FleetBackend};

const UPDATE_RETRIES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(2);
/// On the service and not on its containers, so setting it restarts nothing.
const OWNER_LABEL: &str = "headcount.owner";
const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(10);

struct Swarm {
    service: String,
    engine: Engine,
    mark: OwnerMark,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: String,
    version: Version,
    /// An update replaces the whole spec, so it is kept untyped, with every field that the engine knows.
    spec: Value,
    #[serde(default)]
    update_status: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    slot: u64,
    created_at: Option<Timestamp>,
    #[serde(default)]
    desired_state: String,
    status: TaskStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskStatus {
    state: String,
    err: Option<String>,
    container_status: Option<ContainerStatus>,
}

#[derive(Deserialize)]
struct ContainerStatus {
    #[serde(rename = "ContainerID", default)]
    id: String,
}

impl Service {
    fn owner(&self) -> Option<&str> {
        self.spec["Labels"][OWNER_LABEL].as_str()
    }

    fn grace_period(&self) -> Duration {
        let nanoseconds = self.spec["TaskTemplate"]["ContainerSpec"]["StopGracePeriod"].as_u64();
        nanoseconds.map_or(DEFAULT_GRACE_PERIOD, Duration::from_nanos)
    }

    /// Why it must not be updated now. Any update would take a paused rollout on to the tasks that still work.
    fn rollout(&self) -> Option<&'static str> {
        match self.update_status["State"].as_str()? {
            "updating" | "rollback_started" => Some("Swarm is updating the service"),
            "paused" | "rollback_paused" => {
                Some("Swarm has paused a failed update of the service; roll it back, or update it again")
            }
            _ => None,
        }
    }
}

impl Task {
    /// The service has been scaled down past it.
    fn is_released(&self) -> bool {
        self.desired_state == "remove"
    }

    fn state(&self) -> WorkerState {
        match self.status.state.as_str() {
            _ if self.is_released() => WorkerState::Out,
            "running" => WorkerState::InService,
            "new" | "allocated" | "pending" | "assigned" | "accepted" | "preparing" | "ready" | "starting" => {
                WorkerState::Booting
            }
            _ => WorkerState::Out,
        }
    }
}

async fn tasks(engine: &Engine, service: &Service, desired_states: &[&str]) -> Result<Vec<Task>, Failure> {
    let filters = json!({ "service": [service.id], "desired-state": desired_states }).to_string();
    let reply = engine.call(Method::GET, &["tasks"]).query("filters", &filters).send().await?.ok()?;
    let tasks: Vec<Task> = reply.json()?;
    check_listed("Swarm", tasks.len()).map(|()| tasks)
}

/// By slot, the error with which its last task ended, if that had one.
async fn last_errors(engine: &Engine, service: &Service) -> HashMap<u64, Option<String>> {
    let mut ended = tasks(engine, service, &["shutdown"]).await.unwrap_or_default();
    ended.sort_by_key(|task| task.created_at);
    ended.into_iter().map(|task| (task.slot, task.status.err)).collect()
}

#[async_trait]
impl FleetBackend for SwarmFleet {
    async fn connect(&self, _pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        let engine = Engine::new(&self.host, &self.ca_file, &self.client_cert, context)?;
        Ok(Arc::new(Swarm { service: self.service.clone(), engine, mark: OwnerMark::default() }))
    }
}

impl Swarm {
    /// The service and its replicas.
    async fn service(&self, engine: &Engine) -> Result<(Service, u32), Failure> {
        let name = &self.service;
        let reply = engine.call(Method::GET, &["services", name]).send().await?;
        let service: Service =
            reply.found(|| format!("service {name:?}; create it, or correct the name"))?.untyped_json()?;
        let replicas = service.spec["Mode"]["Replicated"]["Replicas"].as_u64().and_then(|count| count.try_into().ok());
        let unsized_service = || Failure::refused(format!("the service {name} has no replicas; use mode replicated"));
        Ok((service, replicas.ok_or_else(unsized_service)?))
    }

    /// Sends back the spec as `change` leaves it, and returns the engine's reply.
    async fn update(&self, change: impl Fn(&mut Service) -> Result<(), Failure>) -> Result<Reply, Failure> {
        let engine = self.engine.current().await?;
        let lost_race = Failure::not_yet(format!("somebody else keeps updating the service {}", self.service));
        let attempt = || async {
            let (mut service, _) = self.service(&engine).await.map_err(Failure::unsent)?;
            if let Some(rollout) = service.rollout() {
                return Err(Failure::not_yet(rollout));
            }
            change(&mut service)?;
            let update = engine.call(Method::POST, &["services", &service.id, "update"]).json(&service.spec);
            let reply = update.query("version", &service.version.index.to_string()).send().await?;
            // A lost race has no status of its own.
            if !reply.status.is_success() && reply.message().is_some_and(|said| said.contains("out of sequence")) {
                return Err(lost_race.clone());
            }
            Ok(reply)
        };
        attempt.retry(UPDATE_RETRIES).when(|failure| *failure == lost_race).await
    }
}

#[async_trait]
impl Fleet for Swarm {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let engine = self.engine.current().await?;
        let (service, replicas) = self.service(&engine).await?;
        let mut tasks = tasks(&engine, &service, &["running", "ready", "remove"]).await?;
        tasks.retain(|task| !task.is_released() || task.status.state == "running");
        let is_booting = |task: &Task| task.state() == WorkerState::Booting;
        let last_errors =
            if tasks.iter().any(is_booting) { last_errors(&engine, &service).await } else { HashMap::new() };
        let as_worker = |task: &Task| {
            // It fits on no node, or it waits to take the place of one that crashed.
            let error = task.status.err.as_deref().or_else(|| last_errors.get(&task.slot)?.as_deref());
            Worker {
                trouble: error.filter(|_| is_booting(task)).map(short),
                host_names: task
                    .status
                    .container_status
                    .iter()
                    .filter(|it| !it.id.is_empty())
                    .map(|it| super::host_name(&it.id))
                    .collect(),
                ..worker(&task.id, task.state(), task.created_at)
            }
        };
        Ok(FleetReading {
            desired: replicas,
            workers: tasks.iter().map(as_worker).collect(),
            victims: Victims::Any,
            grace_period: Some(service.grace_period()),
            owner: self.mark.owner(service.owner()),
            settling: service.rollout().map(str::to_owned),
            launch_failure: tasks.iter().find_map(|task| task.status.err.as_deref()).map(short),
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let resize = |service: &mut Service| {
            service.spec["Mode"]["Replicated"]["Replicas"] = to.into();
            Ok(())
        };
        self.update(resize).await?.ok().map(drop)
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let owner = wanted_owner(control)?;
        let label = |service: &mut Service| {
            check_free(service.owner(), owner)?;
            let mut labels = service.spec["Labels"].as_object().cloned().unwrap_or_default();
            labels.remove(OWNER_LABEL);
            labels.extend(owner.map(|owner| (OWNER_LABEL.to_owned(), owner.into())));
            service.spec["Labels"] = labels.into();
            Ok(())
        };
        let reply = self.update(label).await?;
        reply.ok().map(drop).map_err(|failure| self.mark.rejected(failure))
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let Ok(engine) = self.engine.current().await else { return Vec::new() };
        let Ok((service, _)) = self.service(&engine).await else { return Vec::new() };
        let mut advice = Vec::new();
        if let Some(rollout) = service.rollout() {
            advice.push(Advice::warning(rollout, "end the update, as the size stays until then"));
        }
        if service.spec["Labels"]["com.docker.stack.namespace"].is_string() {
            advice.push(Advice::warning(
                "the service belongs to a stack, and a deploy of a file that states replicas resets them",
                "leave replicas out of the stack's file",
            ));
        }
        if pool.has_agents() {
            advice.push(Advice::warning(
                "Swarm picks the task that goes, so even with agents the service shrinks only while its queues are quiet",
                "to release idle workers at any time, use the fleet kind \"docker\"",
            ));
        }
        advice
    }
}
