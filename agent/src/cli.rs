//! The command line.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};
use headcount_aws::sqs::{sqs_problem, sqs_queue_name};
use headcount_config::{Endpoint, Secret, StateDatabase, StateLocation};
use headcount_core::redact::{is_name, may_hold_password};
use headcount_core::time::parse_duration;
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::system::Reaper;

const MAX_SLOTS: i64 = 10_000;

/// Runs or guards a worker's jobs, so that Headcount never ends a busy one.
#[derive(Parser)]
#[command(name = "headcount-agent", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run COMMAND once for each SQS message, with the body on standard input. Exit status 0 deletes the message.
    Run(Run),
    /// Stop and start a worker that reads its queue itself, as the scaler drains it.
    Guard(Guard),
    /// Wait until `guard --lock` allows a job, then run COMMAND as that job.
    Ask(Ask),
    #[command(name = Reaper::COMMAND, hide = true)]
    Reap,
}

#[derive(Args)]
pub struct Run {
    /// An SQS queue's URL, ARN or name. Repeat it to serve several.
    #[arg(long = "queue", value_name = "URL", required = true, value_parser = sqs_queue)]
    pub queues: Vec<String>,
    /// End a job, and all its processes, after this long, as in 30m. There is no limit by default.
    #[arg(long, visible_alias = "timeout", value_name = "DURATION", value_parser = duration)]
    pub job_timeout: Option<Duration>,
    /// After this long without a job, drain this worker and ask the scaler to retire it.
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "pool")]
    pub retire_after: Option<Duration>,
    #[command(flatten)]
    pub worker: Worker,
    /// The program and its arguments.
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("way").args(["command", "start", "lock"])))]
#[command(group(ArgGroup::new("any").required(true).multiple(true).args(["command", "start", "lock", "sqs_proxy"])))]
pub struct Guard {
    /// The signal on which COMMAND finishes its jobs and exits.
    #[arg(long, default_value = "TERM", value_parser = signal, conflicts_with_all = ["start", "lock"])]
    pub signal: Signal,
    /// A shell command that starts the worker's service.
    #[arg(long, value_name = "SCRIPT", requires = "stop", value_parser = text)]
    pub start: Option<String>,
    /// A shell command that stops the service gracefully, and returns once it has stopped.
    #[arg(long, value_name = "SCRIPT", requires = "start", conflicts_with_all = ["command", "lock"], value_parser = text)]
    pub stop: Option<String>,
    /// A file that the worker consults before each job: see `ask`.
    #[arg(long, value_name = "FILE")]
    pub lock: Option<PathBuf>,
    /// A queue that the worker reads. Needed, once for each, with --sqs-proxy or when the pool has profiles or several queues.
    #[arg(long = "queue", value_name = "NAME", value_parser = guarded_queue)]
    pub queues: Vec<GuardedQueue>,
    /// Serve SQS to the worker, to see its jobs and stop its intake with no signal. COMMAND gets AWS_ENDPOINT_URL_SQS.
    /// For a worker that the guard does not start, give a loopback address, as in --sqs-proxy=127.0.0.1:9324.
    #[arg(long, value_name = "ADDRESS", require_equals = true, value_parser = loopback)]
    #[arg(requires = "queues", conflicts_with = "lock")]
    pub sqs_proxy: Option<Option<SocketAddr>>,
    /// The user whose processes may call --sqs-proxy=ADDRESS. By default the guard's own.
    #[arg(long, value_name = "USER", requires = "sqs_proxy", value_parser = user)]
    pub worker_user: Option<Uid>,
    /// The worker deletes a message only when its job is done, so even after short jobs a drain need not stop it.
    #[arg(long, requires = "sqs_proxy")]
    pub deletes_last: bool,
    /// After this long without a job, drain this worker and ask the scaler to retire it.
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "pool", requires = "sqs_proxy")]
    pub retire_after: Option<Duration>,
    #[command(flatten)]
    pub worker: Worker,
    /// The worker's program and its arguments. It must stay in the foreground.
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone)]
pub struct GuardedQueue {
    pub name: String,
    /// What was given, if it can be an SQS queue.
    pub sqs_address: Option<String>,
}

#[derive(Args)]
pub struct Ask {
    /// The guard's lock file.
    #[arg(long, value_name = "FILE")]
    pub lock: PathBuf,
    /// A program that takes one job, does it and exits.
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Worker {
    /// How many jobs this worker runs at once.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_SLOTS))]
    pub slots: u32,
    /// The pool to join. Without one the agent runs on its own.
    #[arg(long, env = "HEADCOUNT_POOL", value_name = "NAME", requires = "state", value_parser = text)]
    pub pool: Option<String>,
    /// The scaler's state: dynamodb://TABLE, a redis://, rediss:// or postgres:// URL, or a file's path. A URL with a
    /// password is named as env:NAME or file:PATH.
    #[arg(long, env = "HEADCOUNT_STATE", hide_env_values = true, value_name = "PLACE", requires = "pool", value_parser = state)]
    pub state: Option<StateLocation>,
    /// This worker's id in its fleet. By default that of its dyno, ECS task or pod, or else of its EC2 instance.
    #[arg(long, env = "HEADCOUNT_WORKER_ID", value_name = "ID", value_parser = text)]
    pub worker_id: Option<String>,
    /// While this file exists, the worker is never drained or retired.
    #[arg(long, env = "HEADCOUNT_MARKER", value_name = "FILE", default_value = "/etc/headcount/keep")]
    pub marker: PathBuf,
}

fn text(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it is empty; fill it in or leave it out")
}

fn sqs_queue(address: &str) -> Result<String, &'static str> {
    if address.contains(['@', '?']) {
        return Err("it may hold no credentials; give the queue's URL, ARN or name, and AWS's keys in the environment");
    }
    match sqs_problem("--queue", address) {
        Some(_) => Err("that is no SQS queue; give its URL, ARN or name"),
        None => Ok(address.trim().to_owned()),
    }
}

/// Any queue's name, which may hold a colon or a slash, or an SQS queue's address.
fn guarded_queue(name: &str) -> Result<GuardedQueue, &'static str> {
    match sqs_queue(name) {
        Ok(address) => Ok(GuardedQueue { name: sqs_queue_name(&address).to_owned(), sqs_address: Some(address) }),
        Err(_) if name.contains("://") || may_hold_password(name) => Err("that is an address; give the queue's name"),
        Err(_) => text(name).map(|name| GuardedQueue { name, sqs_address: None }),
    }
}

fn loopback(address: &str) -> Result<SocketAddr, &'static str> {
    let address = address.trim().replacen("localhost", &Ipv4Addr::LOCALHOST.to_string(), 1);
    match address.parse::<SocketAddr>() {
        Ok(address) if !address.ip().is_loopback() => {
            Err("the proxy lends its credentials, so it listens on loopback only; give one such as 127.0.0.1:9324")
        }
        Ok(address) if address.port() != 0 => Ok(address),
        _ => Err("that is no address and port; give one such as 127.0.0.1:9324"),
    }
}

fn user(name: &str) -> Result<Uid, &'static str> {
    let by_name = || Some(User::from_name(name).ok()??.uid);
    name.parse().ok().map(Uid::from_raw).or_else(by_name).ok_or("there is no such user; give a name or a number")
}

fn state(place: &str) -> Result<StateLocation, String> {
    let place = place.trim();
    let no_place = || {
        "that is no place for state; give a file's path, dynamodb://TABLE, or a redis:// or postgres:// URL. \
         Name one that has a password as env:NAME or file:PATH"
            .to_owned()
    };
    let is_database = place.split_once("://").is_some_and(|(scheme, _)| StateDatabase::SCHEMES.contains(&scheme));
    match StateLocation::try_from(place.to_owned()) {
        Ok(StateLocation::Database(database)) => match database.url {
            Endpoint::Secret(Secret::Ssm(_) | Secret::SecretsManager(_)) => {
                Err("an agent reads no secret from AWS; name it as env:NAME or file:PATH".to_owned())
            }
            _ => Ok(StateLocation::Database(database)),
        },
        Ok(_) if may_hold_password(place) && !place.starts_with('/') => Err(no_place()),
        // The configuration's complaint about anything else quotes the value.
        Err(_) if !is_name(place) && !is_database => Err(no_place()),
        parsed => parsed,
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| "it is zero; leave it out for no limit".into())
}

fn signal(name: &str) -> Result<Signal, &'static str> {
    let name = name.trim().to_uppercase();
    let by_number = name.parse::<i32>().ok().and_then(|number| Signal::try_from(number).ok());
    match by_number.or_else(|| format!("SIG{}", name.trim_start_matches("SIG")).parse().ok()) {
        Some(Signal::SIGKILL | Signal::SIGSTOP) => {
            Err("no worker can finish its jobs on that signal; give TERM, INT or QUIT")
        }
        signal => signal.ok_or("that is no signal; give a name such as TERM, INT or QUIT"),
    }
}
