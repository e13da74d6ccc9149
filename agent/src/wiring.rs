//! Builds each command's agent from its arguments.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use headcount_access::LocalSecrets;
use headcount_agent_loop::guard::{Guard, Valve};
use headcount_agent_loop::jobs::{JobQueue, Jobs, Settings};
use headcount_agent_loop::{Agent, Membership, Work};
use headcount_aws::Aws;
use headcount_aws::sqs::sqs_queue_name;
use headcount_config::StateLocation;
use headcount_core::redact::name_at_start;
use headcount_databases::{DatabaseStore, Role};
use headcount_store::{FileStore, Store, SystemClock};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::cli;
use crate::signals::told_to_stop;
use crate::system::{
    Claim, CommandRunner, Identity, Machine, Program, Reaper, SqsJobs, allow_files_for, collect_children,
};
use crate::valves::{self, LockFile, Service, Wrapped};

/// A mistake in the arguments, which is exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadUsage(anyhow::Error);

pub fn run(args: cli::Run) -> Result<()> {
    let program = checked_program(&args.command)?;
    let mut names = BTreeSet::new();
    if let Some(twice) = args.queues.iter().map(|queue| sqs_queue_name(queue)).find(|name| !names.insert(*name)) {
        return Err(BadUsage(anyhow!("--queue names {twice:?} twice; give each queue once")).into());
    }
    allow_files_for(args.worker.slots, args.queues.len()).map_err(BadUsage)?;
    drive(async {
        let aws = Aws::load().await;
        let (mut agent, claim) = join(&args.worker, Some(&aws)).await?;
        agent.pool.iter_mut().for_each(|pool| pool.retire_after = args.retire_after);
        let mut queues = Vec::<Arc<dyn JobQueue>>::new();
        for address in &args.queues {
            queues.push(Arc::new(SqsJobs::connect(&aws, address).await?));
        }
        let runner = Arc::new(CommandRunner::new(program, Reaper::start(claim.as_ref())?));
        let slots = args.worker.slots;
        let job_timeout = args.job_timeout;
        Ok((agent, Jobs::new(Settings { queues, runner, slots, job_timeout, seed: fastrand::u64(..) }), claim))
    })
}

pub fn guard(args: cli::Guard) -> Result<()> {
    let program = (!args.command.is_empty()).then(|| checked_program(&args.command)).transpose()?;
    let lock = args.lock.as_deref().map(LockFile::new).transpose().map_err(BadUsage)?;
    drive(async {
        let (agent, claim) = join(&args.worker, None).await?;
        let valve: Box<dyn Valve> = match (lock, program, args.start.zip(args.stop)) {
            (Some(lock), ..) => Box::new(lock),
            (_, Some(program), _) => {
                tracing::info!(
                    "a drain stops the worker with {}; if it then cuts its jobs off after a timeout of its own, \
                     set that above your longest job (Sidekiq's jobs are waited for first)",
                    args.signal
                );
                Box::new(Wrapped::new(program, args.signal, Reaper::start(claim.as_ref())?, claim.clone()))
            }
            (.., commands) => {
                let (start, stop) = commands.context("--start and --stop are missing")?;
                Box::new(Service::new(start, stop, Reaper::start(claim.as_ref())?))
            }
        };
        Ok((agent, Guard::new(valve, args.queues, args.worker.slots), claim))
    })
}

/// Becomes the command, which keeps the lock for as long as it runs.
pub fn ask(args: &cli::Ask) -> Result<()> {
    let program = program(&args.command)?;
    let permit = valves::ask(&args.lock)?;
    fcntl(&permit, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Err(program.command().exec()).with_context(|| format!("{program} cannot be started"))
}

fn program(words: &[OsString]) -> Result<Program, BadUsage> {
    Program::find(words).ok_or_else(|| {
        let name = name_at_start(&words.first().map(|name| name.to_string_lossy()).unwrap_or_default());
        BadUsage(anyhow!(
            "COMMAND {name:?} is no program that can be run; give its path, and each argument as a word of its own"
        ))
    })
}

/// A program that cannot be started is refused before a message is taken for it.
fn checked_program(words: &[OsString]) -> Result<Program, BadUsage> {
    let program = program(words)?;
    program.problem().map_or(Ok(program), |problem| Err(BadUsage(anyhow!(problem))))
}

/// Runs the agent that `prepare` gives until it is told to stop, which also cuts the preparation short.
#[tokio::main(flavor = "current_thread")]
async fn drive<W: Work>(prepare: impl Future<Output = Result<(Agent, W, Option<Claim>)>>) -> Result<()> {
    let mut shutdown = std::pin::pin!(told_to_stop()?);
    tokio::spawn(collect_children()?);
    let (agent, work, claim) = tokio::select! {
        () = &mut shutdown => return Ok(()),
        prepared = prepare => prepared?,
    };
    agent.run(work, shutdown).await?;
    claim.into_iter().for_each(Claim::give_up);
    Ok(())
}

async fn join(worker: &cli::Worker, aws: Option<&Aws>) -> Result<(Agent, Option<Claim>)> {
    let mut pool = None;
    let mut claim = None;
    let mut metadata = None;
    if let (Some(name), Some(state)) = (&worker.pool, &worker.state) {
        let store: Arc<dyn Store> = match (state, aws) {
            (StateLocation::File(path), _) => Arc::new(FileStore::new(path)),
            (StateLocation::DynamoDb { table }, Some(aws)) => aws.store(table),
            (StateLocation::DynamoDb { table }, None) => Aws::load().await.store(table),
            (StateLocation::Database(database), _) => {
                let store = DatabaseStore::new(database, Arc::new(LocalSecrets), Role::Agent);
                store.check_url().await.map_err(|failure| BadUsage(anyhow!("--state: {failure}")))?;
                Arc::new(store)
            }
        };
        let identity = Identity::find(name, worker.worker_id.as_deref(), &store).await?;
        let key = identity.key;
        metadata = identity.metadata;
        claim = Some(Claim::take(&key).await?);
        tracing::info!(pool = name, key, "joining the pool");
        pool = Some(Membership { store, pool: name.clone(), key, retire_after: None });
    }
    let host = Arc::new(Machine::new(worker.marker.clone(), metadata));
    Ok((Agent { clock: Arc::new(SystemClock), host, pool, seed: fastrand::u64(..) }, claim))
}
