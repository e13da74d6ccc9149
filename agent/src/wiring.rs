//! Builds each command's agent from its arguments.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use headcount_access::LocalSecrets;
use headcount_agent_loop::guard::{Guard, Valve};
use headcount_agent_loop::jobs::{JobQueue, Jobs, Settings};
use headcount_agent_loop::proxy::{Proxy, Settings as ProxySettings};
use headcount_agent_loop::{Agent, Membership, Work};
use headcount_aws::Aws;
use headcount_aws::sqs::sqs_queue_name;
use headcount_config::StateLocation;
use headcount_core::redact::name_at_start;
use headcount_databases::{DatabaseStore, Role};
use headcount_store::{FileStore, Store, SystemClock};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::geteuid;

use crate::cli;
use crate::proxy::{Access, Relay, Sqs, listen, serve, worker_variables};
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
    check_named_once(&args.queues)?;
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
    if let Some(address) = args.sqs_proxy {
        return proxy(&args, address, program);
    }
    let lock = args.lock.as_deref().map(LockFile::new).transpose().map_err(BadUsage)?;
    drive(async {
        let (agent, claim) = join(&args.worker, None).await?;
        let valve: Box<dyn Valve> = match lock {
            Some(lock) => Box::new(lock),
            None => valve(&args, program, Vec::new(), claim.as_ref())?.context("--start and --stop are missing")?,
        };
        let queues = args.queues.iter().map(|queue| queue.name.clone()).collect();
        Ok((agent, Guard::new(valve, queues, args.worker.slots), claim))
    })
}

fn proxy(args: &cli::Guard, address: Option<SocketAddr>, program: Option<Program>) -> Result<()> {
    if address.is_none() && (program.is_none() || args.worker_user.is_some()) {
        let fix = "give one, as in --sqs-proxy=127.0.0.1:9324";
        return Err(
            BadUsage(anyhow!("with no COMMAND, or with --worker-user, --sqs-proxy needs an address; {fix}")).into()
        );
    }
    let sqs_address = |cli::GuardedQueue { name, sqs_address }: &cli::GuardedQueue| {
        let problem = || BadUsage(anyhow!("--queue {name:?} is no SQS queue; give its URL, ARN or name"));
        sqs_address.clone().ok_or_else(problem)
    };
    let addresses = args.queues.iter().map(sqs_address).collect::<Result<Vec<_>, _>>()?;
    check_named_once(&addresses)?;
    drive(async {
        let aws = Aws::load().await;
        let (mut agent, claim) = join(&args.worker, Some(&aws)).await?;
        agent.pool.iter_mut().for_each(|pool| pool.retire_after = args.retire_after);
        // After the claim, since an earlier guard keeps the address until it has gone.
        let listener = listen(address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()))?;
        let access = Access::new(listener.local_addr()?, address.map(|_| args.worker_user.unwrap_or_else(geteuid)))?;
        let sqs = Arc::new(Sqs::connect(&aws, &addresses, &access).await?);
        let variables = worker_variables(&args.command, &sqs, &access);
        let (work, handle) = Proxy::new(ProxySettings {
            upstream: Arc::clone(&sqs),
            queues: args.queues.iter().map(|queue| queue.name.clone()).collect(),
            valve: valve(args, program, variables, claim.as_ref())?,
            slots: args.worker.slots,
            deletes_last: args.deletes_last,
        });
        tracing::info!("serving SQS on {}", access.address);
        tokio::spawn(serve(listener, Relay { sqs, handle, access })?);
        Ok((agent, work, claim))
    })
}

/// `None` if the arguments give no way to start and stop the worker.
fn valve(
    args: &cli::Guard,
    program: Option<Program>,
    variables: Vec<(String, String)>,
    claim: Option<&Claim>,
) -> Result<Option<Box<dyn Valve>>> {
    if let Some(program) = program {
        tracing::info!(
            "the worker is stopped with {}; if it then cuts its jobs off after a timeout of its own, \
             set that above your longest job (Sidekiq's jobs are waited for first)",
            args.signal
        );
        return Ok(Some(Box::new(Wrapped::new(
            program,
            variables,
            args.signal,
            Reaper::start(claim)?,
            claim.cloned(),
        ))));
    }
    let Some((start, stop)) = args.start.clone().zip(args.stop.clone()) else { return Ok(None) };
    Ok(Some(Box::new(Service::new(start, stop, Reaper::start(claim)?))))
}

fn check_named_once(queues: &[String]) -> Result<(), BadUsage> {
    let mut names = BTreeSet::new();
    match queues.iter().map(|queue| sqs_queue_name(queue)).find(|name| !names.insert(*name)) {
        Some(twice) => Err(BadUsage(anyhow!("--queue names {twice:?} twice; give each queue once"))),
        None => Ok(()),
    }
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
