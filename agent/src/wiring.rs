//! Builds each command's agent from its arguments.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use headcount_agent::guard::{Guard, LockFile, Service, Valve, Wrapped};
use headcount_agent::jobs::{JobQueue, Jobs, Settings};
use headcount_agent::system::{Claim, CommandRunner, Machine, Metadata, Program, Reaper, SqsJobs, platform_id};
use headcount_agent::{Agent, Membership, Work};
use headcount_aws::Aws;
use headcount_core::config::{StateLocation, sqs_queue_name};
use headcount_engine::store::{FileStore, Store};
use headcount_engine::{SystemClock, agent_key};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli;

/// A mistake in the arguments, which is exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadUsage(anyhow::Error);

pub fn run(args: cli::Run) -> Result<()> {
    let program = Program::new(&args.command).map_err(BadUsage)?;
    let mut names = BTreeSet::new();
    if let Some(twice) = args.queues.iter().map(|queue| sqs_queue_name(queue)).find(|name| !names.insert(*name)) {
        return Err(BadUsage(anyhow::anyhow!("--queue names {twice:?} twice; give each queue once")).into());
    }
    drive(async {
        let aws = Aws::load().await;
        let (mut agent, claim) = join(&args.worker, Some(&aws)).await?;
        agent.pool.iter_mut().for_each(|pool| pool.retire_after = args.retire_after);
        let mut queues = Vec::<Arc<dyn JobQueue>>::new();
        for address in &args.queues {
            queues.push(Arc::new(SqsJobs::connect(&aws, address).await?));
        }
        let runner = Arc::new(CommandRunner { program, reaper: Reaper::start(claim.as_ref())? });
        let (slots, job_timeout) = (args.worker.slots, args.job_timeout);
        Ok((agent, Jobs::new(Settings { queues, runner, slots, job_timeout, seed: fastrand::u64(..) }), claim))
    })
}

pub fn guard(args: cli::Guard) -> Result<()> {
    let program = (!args.command.is_empty()).then(|| Program::new(&args.command)).transpose().map_err(BadUsage)?;
    let lock = args.lock.as_deref().map(LockFile::new).transpose().map_err(BadUsage)?;
    drive(async {
        let (agent, claim) = join(&args.worker, None).await?;
        let valve: Box<dyn Valve> = match (lock, program, args.start.zip(args.stop)) {
            (Some(lock), ..) => Box::new(lock),
            (_, Some(program), _) => {
                Box::new(Wrapped::new(program, args.signal, Reaper::start(claim.as_ref())?, claim.clone()))
            }
            (.., commands) => {
                let (start, stop) = commands.context("--start and --stop are missing")?;
                Box::new(Service::new(start, stop, Reaper::start(claim.as_ref())?))
            }
        };
        let queues = args.queues.iter().map(|queue| sqs_queue_name(queue).to_owned()).collect();
        Ok((agent, Guard::new(valve, queues, args.worker.slots), claim))
    })
}

/// Becomes the command, which keeps the lock for as long as it runs.
pub fn ask(args: &cli::Ask) -> Result<()> {
    let program = Program::new(&args.command).map_err(BadUsage)?;
    let permit = headcount_agent::guard::ask(&args.lock)?;
    fcntl(&permit, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Err(program.command().exec()).with_context(|| format!("{program} cannot be started"))
}

/// Runs the agent that `prepare` gives until SIGTERM or SIGINT, either of which also cuts the preparation short.
#[tokio::main(flavor = "current_thread")]
async fn drive<W: Work>(prepare: impl Future<Output = Result<(Agent, W, Option<Claim>)>>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut shutdown = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let (agent, work, claim) = tokio::select! {
        () = &mut shutdown => return Ok(()),
        prepared = prepare => prepared?,
    };
    agent.run(work, shutdown).await?;
    claim.into_iter().for_each(Claim::give_up);
    Ok(())
}

async fn join(worker: &cli::Worker, aws: Option<&Aws>) -> Result<(Agent, Option<Claim>)> {
    let (mut pool, mut claim, mut metadata) = (None, None, None);
    if let (Some(name), Some(state)) = (&worker.pool, &worker.state) {
        let id = if worker.worker_id.is_some() { worker.worker_id.clone() } else { platform_id().await? };
        let key = match id {
            Some(id) => agent_key(name, None, &id),
            None => {
                const FIX: &str =
                    "this worker cannot learn its id from EC2's instance metadata; off EC2, give --worker-id";
                metadata
                    .insert(Metadata::from_env().context(FIX).map_err(BadUsage)?)
                    .instance_arn()
                    .await
                    .context(FIX)?
            }
        };
        let store: Arc<dyn Store> = match (state, aws) {
            (StateLocation::File(path), _) => Arc::new(FileStore::new(path)),
            (StateLocation::DynamoDb { table }, Some(aws)) => aws.store(table),
            (StateLocation::DynamoDb { table }, None) => Aws::load().await.store(table),
        };
        claim = Some(Claim::take(&key).await?);
        tracing::info!(pool = name, key, "joining the pool");
        pool = Some(Membership { store, pool: name.clone(), key, retire_after: None });
    }
    let host = Arc::new(Machine::new(worker.marker.clone(), metadata));
    Ok((Agent { clock: Arc::new(SystemClock), host, pool, seed: fastrand::u64(..) }, claim))
}
