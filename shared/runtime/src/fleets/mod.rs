//! The fleets.

#[cfg(any(feature = "docker", feature = "processes"))]
mod agent_state;
#[cfg(feature = "command")]
pub mod command;
#[cfg(feature = "docker")]
pub mod docker;
#[cfg(feature = "heroku")]
pub mod heroku;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
#[cfg(any(feature = "docker", feature = "processes"))]
mod local;
#[cfg(feature = "marathon")]
pub mod marathon;
#[cfg(feature = "processes")]
pub mod processes;

use std::collections::BTreeMap;

use headcount_config::{Custom, Kind};
use headcount_core::spec::MAX_WORKERS_PER_POOL;
use headcount_core::{Control, Failure, Labels, Timestamp, Worker, WorkerState};

use crate::FleetBackend;
use crate::failures::short;
use crate::kinds::kind;

/// A new kind is its module, a line here, and a feature in Cargo.toml.
pub(crate) fn kinds() -> Vec<Kind<dyn FleetBackend>> {
    vec![
        kind!("asg", feature = "asg", headcount_ec2::asg::AsgFleet),
        kind!("spot-fleet", feature = "spot-fleet", headcount_ec2::spot_fleet::SpotFleetRequest),
        kind!("ecs", feature = "ecs", headcount_aws::ecs::EcsFleet),
        kind!("heroku", feature = "heroku", heroku::HerokuFleet),
        kind!("kubernetes", feature = "kubernetes", kubernetes::KubernetesFleet),
        kind!("docker", feature = "docker", docker::DockerFleet),
        kind!("swarm", feature = "docker", docker::SwarmFleet),
        kind!("marathon", feature = "marathon", marathon::MarathonFleet),
        kind!("processes", feature = "processes", processes::ProcessFleet),
        kind!("command", feature = "command", command::CommandFleet),
        Kind::of::<Custom>("custom"),
    ]
}

/// The variables by which an agent finds its record.
const WORKER_ID: &str = "HEADCOUNT_WORKER_ID";
const POOL: &str = "HEADCOUNT_POOL";
const STATE: &str = "HEADCOUNT_STATE";

/// The most workers that a reading lists. A fleet may have more than its size while it replaces them.
const MAX_LISTED: usize = 5 * MAX_WORKERS_PER_POOL as usize;

/// Each worker takes far more memory than its entry in a reply.
fn check_listed(source: &str, workers: usize) -> Result<(), Failure> {
    match workers {
        0..=MAX_LISTED => Ok(()),
        _ => Err(Failure::uncertain(format!("{source} lists more than {MAX_LISTED} workers"))),
    }
}

/// A worker that node groups know by its id alone.
fn worker(id: &str, state: WorkerState, launched: Option<Timestamp>) -> Worker {
    tagged(id, state, launched, BTreeMap::new())
}

fn tagged(id: &str, state: WorkerState, launched: Option<Timestamp>, tags: BTreeMap<String, String>) -> Worker {
    let labels = Labels { name: Some(id.to_owned()), tags, ..Labels::default() };
    Worker { id: id.into(), state, launched, labels: Some(Box::new(labels)), ..Worker::default() }
}

/// Puts in order the workers of a fleet that numbers them from `first` and removes the highest first. One that is yet
/// to be listed is booting, so that the last is always the one that would go.
fn in_number_order(prefix: &str, first: u32, desired: u32, mut listed: Vec<Worker>) -> Vec<Worker> {
    // While a worker is replaced, two may have its id. The newer counts.
    listed.sort_by_key(|worker| worker.launched);
    let mut listed: BTreeMap<_, _> = listed.into_iter().map(|worker| (worker.id.clone(), worker)).collect();
    let ids = (0..desired.min(MAX_WORKERS_PER_POOL)).map(|index| format!("{prefix}{}", first.saturating_add(index)));
    let mut workers: Vec<Worker> = ids
        .map(|id| match listed.remove(id.as_str()) {
            Some(listed) if listed.is_live() => listed,
            _ => worker(&id, WorkerState::Booting, None),
        })
        .collect();
    workers.extend(listed.into_values().map(|worker| Worker { state: WorkerState::Out, ..worker }));
    workers
}

/// The owner that `control` sets, or `None` to remove the mark.
fn wanted_owner(control: &Control) -> Result<Option<&str>, Failure> {
    match control {
        Control::Owner(owner) => Ok(owner.as_deref()),
        _ => Err(Failure::refused("this fleet has no such setting")),
    }
}

/// Fails if somebody else has marked the fleet since it was read.
fn check_free(mark: Option<&str>, wanted: Option<&str>) -> Result<(), Failure> {
    match mark.zip(wanted) {
        Some((other, us)) if other != us => Err(Failure::refused(format!("{} has just taken the fleet", short(other)))),
        _ => Ok(()),
    }
}
