//! A replicated Swarm service. Swarm picks the tasks that go.

use async_trait::async_trait;
use headcount_core::config::{Pool, SwarmFleet};
use headcount_core::{Failure, FleetReading, Timestamp, Victims, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Engine;
use crate::Context;
use crate::failures::unsent;
use crate::fleets::worker;

const UPDATE_ATTEMPTS: usize = 3;

pub struct Swarm {
    service: String,
    engine: Engine,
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
    created_at: Option<Timestamp>,
    status: TaskStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskStatus {
    state: String,
    err: Option<String>,
}

impl Swarm {
    pub fn new(settings: &SwarmFleet, context: &Context) -> Result<Self, Failure> {
        let engine = Engine::new(&settings.host, &settings.ca_file, &settings.client_cert, context)?;
        Ok(Self { service: settings.service.clone(), engine })
    }

    /// The service and its replicas.
    async fn service(&self, engine: &Engine) -> Result<(Service, u32), Failure> {
        let name = &self.service;
        let reply = engine.call(Method::GET, &["services", name]).send().await?;
        let service: Service = reply.found(|| format!("service {name:?}; create it, or correct the name"))?.json()?;
        let replicas = service.spec["Mode"]["Replicated"]["Replicas"].as_u64().and_then(|count| count.try_into().ok());
        let unsized_service = || Failure::refused(format!("the service {name} has no replicas; use mode replicated"));
        Ok((service, replicas.ok_or_else(unsized_service)?))
    }
}

#[async_trait]
impl Fleet for Swarm {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let engine = self.engine.current().await?;
        let (service, replicas) = self.service(&engine).await?;
        let filters = json!({ "service": [service.id], "desired-state": ["running", "ready"] }).to_string();
        let reply = engine.call(Method::GET, &["tasks"]).query("filters", &filters).send().await?.ok()?;
        let tasks: Vec<Task> = reply.json()?;
        let state = |task: &Task| match task.status.state.as_str() {
            "running" => WorkerState::InService,
            "new" | "allocated" | "pending" | "assigned" | "accepted" | "preparing" | "ready" | "starting" => {
                WorkerState::Booting
            }
            _ => WorkerState::Out,
        };
        let updating = matches!(service.update_status["State"].as_str(), Some("updating" | "rollback_started"));
        Ok(FleetReading {
            desired: replicas,
            workers: tasks.iter().map(|task| worker(&task.id, state(task), task.created_at)).collect(),
            victims: Victims::Any,
            settling: updating.then(|| "Swarm is updating the service".to_owned()),
            launch_failure: tasks.iter().find_map(|task| task.status.err.as_ref()).map(|why| reply.hidden.quote(why)),
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let engine = self.engine.current().await?;
        for _ in 0..UPDATE_ATTEMPTS {
            let (mut service, _) = self.service(&engine).await.map_err(unsent)?;
            service.spec["Mode"]["Replicated"]["Replicas"] = to.into();
            let update = engine.call(Method::POST, &["services", &service.id, "update"]).json(&service.spec);
            let reply = update.query("version", &service.version.index.to_string()).send().await?;
            // A lost race has no status of its own.
            if reply.status.is_success() || !reply.message().is_some_and(|said| said.contains("out of sequence")) {
                return reply.ok().map(drop);
            }
        }
        Err(Failure::refused(format!("somebody else keeps updating the service {}", self.service)))
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let Ok(engine) = self.engine.current().await else { return Vec::new() };
        let Ok((Service { spec, .. }, _)) = self.service(&engine).await else { return Vec::new() };
        let mut advice = Vec::new();
        if spec["Labels"]["com.docker.stack.namespace"].is_string() {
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
