//! Any programs that report and set a fleet's size.

mod settings;

use std::sync::Mutex;

use async_trait::async_trait;
use headcount_core::spec::Pool;
use headcount_core::{Failure, FleetReading, Timestamp, Victims, Worker, WorkerState};
use headcount_engine::{Fleet, FleetExtras};
use serde::Deserialize;

use super::{POOL, check_listed, worker};
use crate::context::{Context, locked};
use crate::failures::no_such_worker;
use crate::program::Runner;
pub use settings::CommandFleet;

const MAX_ID_BYTES: usize = 512;

pub struct Command {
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
}

impl From<Listed> for Worker {
    fn from(listed: Listed) -> Self {
        let state = if listed.booting { WorkerState::Booting } else { WorkerState::InService };
        Self { trouble: listed.trouble, ..worker(&listed.id, state, listed.launched) }
    }
}

impl Command {
    pub fn new(settings: &CommandFleet, pool: &Pool, context: &Context) -> Self {
        let mut env = settings.env.clone();
        env.insert(POOL.to_owned(), pool.name.clone());
        Self {
            settings: settings.clone(),
            runner: Runner { context: context.clone(), env, secrets: settings.secrets.clone() },
            last_size: Mutex::default(),
        }
    }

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
        *locked(&self.last_size) = Some(size);
        Ok(FleetReading {
            desired: size,
            workers: workers.into_iter().map(Worker::from).collect(),
            victims: if by_name { Victims::Named } else { Victims::Any },
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let before = locked(&self.last_size).take();
        let Err(failure) = self.runner.run(&self.settings.set, &[&to.to_string()]).await?.ok() else {
            *locked(&self.last_size) = Some(to);
            return Ok(());
        };
        // A program that has failed and left the size as it was has refused this one, and may take a smaller one.
        if failure.may_have_taken_effect() && self.size().await.is_ok_and(|now| Some(now.size) == before) {
            *locked(&self.last_size) = before;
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
