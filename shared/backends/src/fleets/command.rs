//! Any programs that report and set a fleet's size.

use async_trait::async_trait;
use headcount_core::config::{CommandFleet, Pool};
use headcount_core::{Failure, FleetReading, Timestamp, Victims, WorkerState};
use headcount_engine::{Fleet, FleetExtras};
use serde::Deserialize;

use super::{POOL, worker};
use crate::Context;
use crate::failures::{no_such_worker, unsent};
use crate::program::Runner;

pub struct Command {
    settings: CommandFleet,
    runner: Runner,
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
}

impl Command {
    pub fn new(settings: &CommandFleet, pool: &Pool, context: &Context) -> Self {
        let mut env = settings.env.clone();
        env.insert(POOL.to_owned(), pool.name.clone());
        Self {
            settings: settings.clone(),
            runner: Runner { context: context.clone(), env, secrets: settings.secrets.clone() },
        }
    }

    async fn size(&self) -> Result<Size, Failure> {
        let printed = self.runner.run(&self.settings.get, &[]).await?;
        if printed.is_object() { printed.json() } else { Ok(Size { size: printed.json()?, workers: Vec::new() }) }
    }
}

#[async_trait]
impl Fleet for Command {
    async fn observe(&self, _: FleetExtras) -> Result<FleetReading, Failure> {
        let Size { size, workers } = self.size().await?;
        let by_name = self.settings.release.is_some() && !workers.is_empty();
        let state = |listed: &Listed| if listed.booting { WorkerState::Booting } else { WorkerState::InService };
        Ok(FleetReading {
            desired: size,
            workers: workers.iter().map(|listed| worker(&listed.id, state(listed), listed.launched)).collect(),
            victims: if by_name { Victims::Named } else { Victims::Any },
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        self.runner.run(&self.settings.set, &[&to.to_string()]).await.map(drop)
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let Some(release) = &self.settings.release else {
            return Err(Failure::refused("the fleet has no release program"));
        };
        if !self.size().await.map_err(unsent)?.workers.iter().any(|listed| listed.id == worker) {
            return Err(no_such_worker(worker));
        }
        self.runner.run(release, &[worker, if shrink { "shrink" } else { "replace" }]).await.map(drop)
    }
}
