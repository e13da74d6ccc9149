//! Any programs that report and set a fleet's size.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use headcount_config::{CommandLine, FleetSettings, NameChecks, SecretVariables, Variables};
use headcount_core::spec::{FleetAbilities, Pool, Problems};
use headcount_core::{Failure, FleetReading, Timestamp, Victims, Worker, WorkerState};
use headcount_engine::{Fleet, FleetExtras};
use headcount_store::lock;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{POOL, check_listed, worker};
use crate::failures::no_such_worker;
use crate::program::Runner;
use crate::{Context, FleetBackend};

const MAX_ID_BYTES: usize = 512;

/// Any programs that report and set a size. For the daemon only.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandFleet {
    /// A program that prints the size, as in 3 or {"size": 3, "workers": [{"id": "a"}]}.
    pub get: CommandLine,
    /// A program that sets the size, which is added as its last argument.
    pub set: CommandLine,
    /// A program that ends one worker. Two arguments are added: the worker's id, and "shrink" or "replace".
    pub release: Option<CommandLine>,
    /// What to call the fleet. The default is the pool's name.
    #[serde(default)]
    pub name: String,
    /// More environment variables for these programs.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
}

impl FleetSettings for CommandFleet {
    fn identity(&self) -> String {
        self.name.clone()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { is_local: true, ..FleetAbilities::default() }
    }

    fn name_after(&mut self, pool: &str) {
        if self.name.is_empty() {
            self.name = pool.to_owned();
        }
    }

    fn check(&self, problems: &mut Problems) {
        problems.check_plain_name("name", &self.name, "-_.");
        problems.check_variables(&self.env, &self.secrets);
    }
}

#[async_trait]
impl FleetBackend for CommandFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        let mut env = self.env.clone();
        env.insert(POOL.to_owned(), pool.name.clone());
        Ok(Arc::new(Command {
            settings: self.clone(),
            runner: Runner { context: context.clone(), env, secrets: self.secrets.clone() },
            last_size: Mutex::default(),
        }))
    }
}

struct Command {
    settings: CommandFleet,
    runner: Runner,
    /// The size that was last read or set.
    last_size: Mutex<Option<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Size {
    size: u32,
    #[serde(default)]
    workers: Vec<Listed>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    id: String,
    #[serde(default)]
    booting: bool,
    launched: Option<Timestamp>,
    trouble: Option<String>,
    host: Option<String>,
    #[serde(default)]
    pids: Vec<u32>,
}

impl From<Listed> for Worker {
    fn from(listed: Listed) -> Self {
        let state = if listed.booting { WorkerState::Booting } else { WorkerState::InService };
        Self {
            trouble: listed.trouble,
            host_names: Vec::from_iter(listed.host),
            process_ids: listed.pids,
            ..worker(&listed.id, state, listed.launched)
        }
    }
}

impl Command {
    async fn size(&self) -> Result<Size, Failure> {
        let output = self.runner.run(&self.settings.get, &[]).await?.ok()?;
        if !output.is_object() {
            return Ok(Size { size: output.json()?, workers: Vec::new() });
        }
        let mut size: Size = output.json()?;
        let source = format!("the program {}", self.settings.get.shown());
        check_listed(&source, size.workers.len())?;
        if size.workers.iter().any(|listed| listed.id.len() > MAX_ID_BYTES) {
            return Err(Failure::uncertain(format!("{source} gave an id of more than {MAX_ID_BYTES} bytes")));
        }
        for listed in &mut size.workers {
            listed.trouble = listed.trouble.as_ref().map(|why| output.quote(why)).filter(|why| !why.is_empty());
        }
        Ok(size)
    }
}

#[async_trait]
impl Fleet for Command {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let Size { size, workers } = self.size().await?;
        let by_name = self.settings.release.is_some() && !workers.is_empty();
        *lock(&self.last_size) = Some(size);
        Ok(FleetReading {
            desired: size,
            workers: workers.into_iter().map(Worker::from).collect(),
            victims: if by_name { Victims::Named } else { Victims::Any },
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let before = lock(&self.last_size).take();
        let Err(failure) = self.runner.run(&self.settings.set, &[&to.to_string()]).await?.ok() else {
            *lock(&self.last_size) = Some(to);
            return Ok(());
        };
        // A program that has failed and left the size as it was has refused this one, and may take a smaller one.
        if failure.may_have_taken_effect() && self.size().await.is_ok_and(|now| Some(now.size) == before) {
            *lock(&self.last_size) = before;
            return Err(Failure::refused(failure));
        }
        Err(failure)
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let Some(release) = &self.settings.release else {
            return Err(Failure::refused("the fleet has no release program"));
        };
        if !self.size().await.map_err(Failure::unsent)?.workers.iter().any(|listed| listed.id == worker) {
            return Err(no_such_worker(worker));
        }
        self.runner.run(release, &[worker, if shrink { "shrink" } else { "replace" }]).await?.ok().map(drop)
    }
}
