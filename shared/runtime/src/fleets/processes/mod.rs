//! Copies of a command on this machine. They outlive the daemon, are asked to stop, and are never killed.

mod registry;
mod supervisor;
mod system;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use headcount_config::{CommandLine, FleetSettings, NameChecks, SecretVariables, StateLocation, StopSignal, Variables};
use headcount_core::spec::{FleetAbilities, Pool, Problems, word};
use headcount_core::{Failure, FleetReading, Victims, Worker, WorkerId, WorkerState};
use headcount_engine::{Advice, Fleet, FleetExtras};
use schemars::JsonSchema;
use serde::Deserialize;

use super::local::{Member, desired_size};
use super::{POOL, agent_state, worker};
use crate::{Context, FleetBackend};
use registry::{Record, Registry};
use supervisor::Supervisor;
use system::{TICKS_PER_SECOND, host_name, pids_by_group, ticks_by_group};

const CPU_SAMPLE: Duration = Duration::from_millis(300);

/// Copies of a command on this machine. For the daemon only.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProcessFleet {
    /// What each worker runs.
    pub command: CommandLine,
    /// The name under which its workers are found again. The default is the pool's name.
    #[serde(default)]
    pub name: String,
    /// The workers' working directory. The default is the daemon's.
    pub directory: Option<PathBuf>,
    /// Environment variables, beside the daemon's own.
    #[serde(default)]
    pub env: Variables,
    /// Environment variables whose values are secrets.
    #[serde(default)]
    pub secrets: SecretVariables,
    /// The file to which the workers' output is added. The default is STATE.workers/NAME/output.log.
    pub log: Option<PathBuf>,
    /// The signal that asks a worker to finish its job and end.
    #[serde(default, deserialize_with = "word")]
    pub stop_signal: StopSignal,
}

impl FleetSettings for ProcessFleet {
    fn identity(&self) -> String {
        self.name.clone()
    }

    fn abilities(&self) -> FleetAbilities {
        FleetAbilities { lets_jobs_finish: true, has_no_set_size: true, is_local: true, ..FleetAbilities::default() }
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
impl FleetBackend for ProcessFleet {
    async fn connect(&self, pool: &Pool, context: &Context) -> Result<Arc<dyn Fleet>, Failure> {
        // With no state file to lie beside, the roster is in the working directory.
        let beside = agent_state::whole_path(&match &context.state {
            StateLocation::File(path) => path.clone(),
            StateLocation::DynamoDb { table } => table.into(),
            database => database.identity().replace(|c: char| !c.is_ascii_alphanumeric(), "-").into(),
        })?;
        let folder = beside.with_added_extension("workers").join(&self.name);
        let log = self.log.clone().unwrap_or_else(|| folder.join("output.log"));
        Ok(Arc::new(Processes {
            supervisor: Arc::new(Supervisor { settings: self.clone(), registry: Registry { folder }, log }),
            context: context.clone(),
            pool: pool.name.clone(),
        }))
    }
}

struct Processes {
    supervisor: Arc<Supervisor>,
    context: Context,
    pool: String,
}

impl Processes {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Supervisor) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let supervisor = Arc::clone(&self.supervisor);
        tokio::task::spawn_blocking(move || work(&supervisor)).await.map_err(Failure::uncertain)?
    }

    async fn variables(&self) -> Result<Variables, Failure> {
        let ProcessFleet { env, secrets, .. } = &self.supervisor.settings;
        let mut variables = self.context.variables(env, secrets).await?;
        variables.extend(agent_state::variables(&self.context, true).await?);
        variables.insert(POOL.to_owned(), self.pool.clone());
        Ok(variables)
    }

    fn finds_program(&self) -> bool {
        let ProcessFleet { command, directory, env, .. } = &self.supervisor.settings;
        let folders = env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
        which::which_in(&command.program, folders, directory.as_deref().unwrap_or(Path::new("."))).is_ok()
    }
}

#[async_trait]
impl Fleet for Processes {
    async fn observe(&self, extras: FleetExtras) -> Result<FleetReading, Failure> {
        let records = self.with(Supervisor::records).await?;
        let state = |record: &Record| if record.stopping { WorkerState::Out } else { WorkerState::InService };
        let running = || records.iter().filter(|record| record.is_running);
        let mut workers: Vec<Worker> =
            running().map(|record| worker(&record.id, state(record), Some(record.launched))).collect();
        if extras.hosts {
            let mut groups = self.with(|_| Ok(pids_by_group())).await?;
            for (worker, record) in workers.iter_mut().zip(running()) {
                worker.host_names = Vec::from_iter(host_name());
                // With none at all, it would match every process of this host.
                worker.process_ids = groups.remove(&record.pid).unwrap_or_else(|| vec![record.pid]);
            }
        }
        let launch_failure = records.iter().rfind(|record| record.is_backing_off()).map(|record| {
            let how = record.failure.as_ref().map(|how| format!(" ({how})")).unwrap_or_default();
            format!("workers keep ending soon after their start{how}; see {}", self.supervisor.log.display())
        });
        Ok(FleetReading {
            desired: desired_size(&records),
            workers,
            victims: Victims::Named,
            launch_failure,
            ..FleetReading::default()
        })
    }

    async fn resize(&self, to: u32) -> Result<(), Failure> {
        let variables = self.variables().await?;
        self.with(move |supervisor| supervisor.resize(to, &variables)).await
    }

    async fn release(&self, worker: &str, shrink: bool) -> Result<(), Failure> {
        let worker = worker.to_owned();
        let replacement = if shrink { None } else { Some(self.variables().await?) };
        self.with(move |supervisor| supervisor.release(&worker, replacement.as_ref())).await
    }

    fn parallel_releases(&self) -> usize {
        16
    }

    /// Each worker's share of one core, with the processes that it has started.
    async fn cpu(&self, _: &[WorkerId]) -> Result<BTreeMap<WorkerId, f64>, Failure> {
        self.with(|supervisor| {
            let before = ticks_by_group();
            let began = Instant::now();
            std::thread::sleep(CPU_SAMPLE);
            let after = ticks_by_group();
            let ticks_passed = began.elapsed().as_secs_f64() * TICKS_PER_SECOND;
            let share = |record: Record| {
                let used = after.get(&record.pid)?.saturating_sub(*before.get(&record.pid)?);
                Some((record.id.into(), (100.0 * used as f64 / ticks_passed).min(100.0)))
            };
            Ok(supervisor.records()?.into_iter().filter(Record::is_live).filter_map(share).collect())
        })
        .await
    }

    async fn inspect(&self, _: &Pool) -> Vec<Advice> {
        let ProcessFleet { command, directory, .. } = &self.supervisor.settings;
        let mut advice = Vec::new();
        if let Some(directory) = directory.as_ref().filter(|directory| !directory.is_dir()) {
            advice.push(Advice::error(format!("there is no directory {}", directory.display()), "create it"));
        } else if !self.finds_program() {
            let problem = format!("there is no program {} that may be run", command.shown());
            advice.push(Advice::error(problem, "install it, make it executable, or give its whole path"));
        }
        if let Ok(FleetReading { launch_failure: Some(cause), .. }) = self.observe(FleetExtras::default()).await {
            advice.push(Advice::warning(cause, "run the command by hand, and mend what stops it"));
        }
        if let Err(failure) = self.variables().await {
            advice.push(Advice::error(failure.message, "provide the secret"));
        }
        if !matches!(self.context.state, StateLocation::File(_)) {
            advice.push(Advice::warning(
                "each daemon sees only the processes on its own machine, started from its own working directory",
                "steer this pool from one machine",
            ));
        }
        advice
    }
}
