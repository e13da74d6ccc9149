//! Containers from one image, found by a label. They are asked to stop, and never killed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use headcount_config::StateLocation;
use headcount_core::spec::Pool;
use headcount_core::time::since;
use headcount_core::{Control, Failure, FailureKind, FleetReading, Owner, Timestamp, Victims, Worker, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};
use headcount_store::lock;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::{DockerFleet, Engine};
use crate::FleetBackend;
use crate::context::Context;
use crate::failures::{midway, no_such_worker, short};
use crate::fleets::local::{Member, Resize, desired_size};
use crate::fleets::{POOL, STATE, WORKER_ID, agent_state, check_free, check_listed, tagged, wanted_owner};

const FLEET_LABEL: &str = "headcount.fleet";
const WORKER_LABEL: &str = "headcount.worker";
const OWNER_LABEL: &str = "headcount.owner";
/// Labels cannot be changed, so a container that has been asked to stop, or been handed back, is marked in its name.
const STOPPING: &str = "-stopping";
const UNOWNED: &str = "-unowned";
/// A container that fails is not replaced until this long after its creation.
const RESTART_BACKOFF: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_STARTS: usize = 4;

struct Containers {
    settings: DockerFleet,
    pool: String,
    has_agents: bool,
    engine: Engine,
    pulling: Arc<tokio::sync::Mutex<()>>,
    /// Who we are, once we have taken the fleet. Only a new container can be labelled so.
    claim: Mutex<Option<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    id: String,
    names: Vec<String>,
    created: i64,
    state: String,
    status: String,
    labels: BTreeMap<String, String>,
}

impl Container {
    fn worker_id(&self) -> &str {
        self.labels.get(WORKER_LABEL).unwrap_or(&self.id)
    }

    fn is_stopping(&self) -> bool {
        self.names.iter().any(|name| name.ends_with(STOPPING))
    }

    fn owner(&self) -> Option<&str> {
        let is_held = self.is_live() && !self.names.iter().any(|name| name.ends_with(UNOWNED));
        self.labels.get(OWNER_LABEL).filter(|_| is_held).map(String::as_str)
    }

    fn launched(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.created).ok()
    }
}

impl Member for Container {
    fn is_live(&self) -> bool {
        self.state == "running" && !self.is_stopping()
    }

    fn is_backing_off(&self) -> bool {
        let failed = self.state == "exited" && !self.is_stopping() && !self.status.starts_with("Exited (0)");
        failed && self.launched().is_some_and(|launched| since(launched, Timestamp::now()) < RESTART_BACKOFF)
    }

    fn is_finished(&self) -> bool {
        matches!(self.state.as_str(), "created" | "exited" | "dead") && !self.is_backing_off()
    }
}

#[async_trait]
impl FleetBackend for DockerFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        let engine = Engine::new(&self.host, &self.ca_file, &self.client_cert, context)?;
        let pulling = context.shared(format!("pull {} {}", engine.base, self.image));
        Ok(Arc::new(Containers {
            settings: self.clone(),
            pool: pool.name.clone(),
            has_agents: pool.has_agents(),
            engine,
            pulling,
            claim: Mutex::default(),
        }))
    }
}

impl Containers {
    /// Oldest first.
    async fn list(&self, engine: &Engine) -> Result<Vec<Container>, Failure> {
        let filters = json!({ "label": [format!("{FLEET_LABEL}={}", self.settings.name)] }).to_string();
        let call = engine.call(Method::GET, &["containers", "json"]).query("all", "true").query("filters", &filters);
        let mut containers: Vec<Container> = call.send().await?.ok()?.json()?;
        check_listed("Docker", containers.len())?;
        containers.sort_by_key(|container| container.created);
        Ok(containers)
    }

    /// The oldest container that bears a mark decides. A fleet with none is free for anyone to take.
    fn owner(&self, containers: &[Container]) -> Option<String> {
        containers.iter().find_map(Container::owner).map(short).or_else(|| lock(&self.claim).clone())
    }

    async fn start(&self, engine: &Engine, owner: Option<&str>) -> Result<(), Failure> {
        let DockerFleet { image, name, command, env, secrets, network, volumes, stop_signal, .. } = &self.settings;
        let id = format!("headcount-{name}-{:012x}", fastrand::u64(..1 << 48));
        let mut variables = engine.web.context.variables(env, secrets).await?;
        // Only a container with an agent has any use for a database's password.
        let is_wanted = self.has_agents || !matches!(engine.web.context.state, StateLocation::Database(_));
        if is_wanted && !variables.contains_key(STATE) {
            variables.extend(agent_state::variables(&engine.web.context, false).await?);
        }
        variables.extend([(WORKER_ID.to_owned(), id.clone()), (POOL.to_owned(), self.pool.clone())]);
        let mut spec = json!({
            "Image": image,
            "Env": variables.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
            "Labels": { FLEET_LABEL: name, WORKER_LABEL: id },
            "StopSignal": stop_signal.name(),
            // Process 1 ignores a signal for which it has no handler, and would never stop.
            "HostConfig": { "Init": true, "Binds": volumes },
        });
        if let Some(owner) = owner {
            spec["Labels"][OWNER_LABEL] = owner.into();
        }
        if let Some(line) = command {
            spec["Cmd"] = [&line.program].into_iter().chain(&line.arguments).cloned().collect();
        }
        if let Some(network) = network {
            spec["HostConfig"]["NetworkMode"] = network.as_str().into();
        }
        let hiding =
            |call| secrets.keys().fold(call, |call: crate::web::Call<'_>, name| call.redacting(&variables[name]));
        let create = hiding(engine.call(Method::POST, &["containers", "create"]).query("name", &id).json(&spec));
        // A container that was created and never started is no worker, and is cleared away.
        create.send().await.and_then(|reply| reply.ok()).map_err(Failure::unsent)?;
        hiding(engine.call(Method::POST, &["containers", &id, "start"])).send().await?.ok().map(drop)
    }

    /// The engine's own stop call would kill the container after a time.
    async fn stop(&self, engine: &Engine, container: &Container) -> Result<(), Failure> {
        let kill = engine.call(Method::POST, &["containers", &container.id, "kill"]);
        match kill.query("signal", &self.settings.stop_signal.name()).send().await? {
            reply if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::CONFLICT) => return Ok(()),
            reply => reply.ok()?,
        };
        // The mark comes second: a container that was marked and never signalled would work on, uncounted.
        add_to_name(engine, container, STOPPING).await.map_err(midway)
    }

    /// Without `force`, the engine removes no container that runs. One that is left is tried again next time.
    async fn clear(&self, engine: &Engine, containers: Vec<&Container>) {
        for container in containers {
            let _ = engine.call(Method::DELETE, &["containers", &container.id]).query("v", "true").send().await;
        }
    }

    async fn grow(&self, engine: &Engine, containers: &[Container], by: usize) -> Result<(), Failure> {
        let owner = self.owner(containers);
        engine.fetch_image(&self.settings.image, &self.pulling).await.map_err(Failure::unsent)?;
        // One goes alone, so that a fleet that cannot start makes one attempt and not hundreds.
        self.start(engine, owner.as_deref()).await?;
        let rest =
            stream::iter(1..by).map(|_| self.start(engine, owner.as_deref())).buffer_unordered(MAX_CONCURRENT_STARTS);
        rest.collect::<Vec<_>>().await.into_iter().collect::<Result<(), _>>().map_err(midway)
    }
}

/// One that has gone is no failure.
async fn add_to_name(engine: &Engine, container: &Container, suffix: &str) -> Result<(), Failure> {
    let rename = engine.call(Method::POST, &["containers", &container.id, "rename"]);
    match rename.query("name", &format!("{}{suffix}", container.worker_id())).send().await?.ok() {
        Err(failure) if failure.kind != FailureKind::Missing => Err(failure),
        _ => Ok(()),
    }
}

#[async_trait]
impl Fleet for Containers {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let containers = self.list(&self.engine.current().await?).await?;
        let listed = containers.iter().filter(|it| !it.is_finished() && !it.is_backing_off()).map(|container| {
            let state = if container.is_live() { WorkerState::InService } else { WorkerState::Out };
            let worker = tagged(container.worker_id(), state, container.launched(), container.labels.clone());
            Worker { host_names: vec![super::host_name(&container.id)], ..worker }
        });
        let failed = containers.iter().rfind(|container| container.is_backing_off());
        Ok(FleetReading {
            desired: desired_size(&containers),
            workers: listed.collect(),
            victims: Victims::Named,
            owner: Owner::from_mark(self.owner(&containers)),
            launch_failure: failed.map(|it| short(&format!("{}; see `docker logs {}`", it.status, it.worker_id()))),
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let engine = &self.engine.current().await?;
        let containers = self.list(engine).await.map_err(Failure::unsent)?;
        let Resize { start, stop, clear } = Resize::to(to, &containers);
        let change = async {
            for (stopped, container) in stop.into_iter().enumerate() {
                let result = self.stop(engine, container).await;
                result.map_err(|failure| if stopped > 0 { midway(failure) } else { failure })?;
            }
            if start > 0 { self.grow(engine, &containers, start).await } else { Ok(()) }
        };
        let (changed, ()) = futures::join!(change, self.clear(engine, clear));
        changed
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let engine = &self.engine.current().await?;
        let containers = self.list(engine).await.map_err(Failure::unsent)?;
        let container = containers.iter().find(|it| it.is_live() && it.worker_id() == worker);
        self.stop(engine, container.ok_or_else(|| no_such_worker(worker))?).await?;
        if shrink { Ok(()) } else { self.grow(engine, &containers, 1).await.map_err(midway) }
    }

    async fn configure(&self, control: &Control) -> Result<(), Failure> {
        let owner = wanted_owner(control)?;
        let engine = &self.engine.current().await?;
        let containers = self.list(engine).await.map_err(Failure::unsent)?;
        check_free(containers.iter().find_map(Container::owner), owner)?;
        *lock(&self.claim) = owner.map(str::to_owned);
        if owner.is_none() {
            for container in containers.iter().filter(|container| container.owner().is_some()) {
                add_to_name(engine, container, UNOWNED).await?;
            }
        }
        Ok(())
    }

    fn parallel_releases(&self) -> usize {
        MAX_CONCURRENT_STARTS
    }

    async fn inspect(&self, pool: &Pool) -> Vec<Advice> {
        let mut advice = Vec::new();
        if pool.has_agents()
            && matches!(self.engine.web.context.state, StateLocation::File(_))
            && !self.settings.env.contains_key(STATE)
        {
            advice.push(Advice::error(
                "an agent in a container cannot find the state file",
                format!("mount its folder with volumes and name it in env as {STATE}, or keep the state in Redis, PostgreSQL or DynamoDB"),
            ));
        }
        if let Ok(engine) = self.engine.current().await
            && engine.has_image(&self.settings.image).await == Ok(false)
        {
            advice.push(Advice::warning(
                format!("the engine lacks the image {}, and can pull it only if it is public", self.settings.image),
                "pull it now, so that the first job need not wait",
            ));
        }
        advice
    }
}
