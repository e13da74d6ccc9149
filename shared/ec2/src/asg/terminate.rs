//! Ends a group's instances.
//!
//! Terminating with a decrement is not safe to repeat, so a batch that failed could not be tried in any other way.
//! A batch therefore lowers the desired capacity first, and then terminates with no decrement, which is safe to repeat.
//! That takes a group that has no instance to end by itself in between.

use futures::future::join_all;
use headcount_aws::call::not_yet_if;
use headcount_aws::{call, lock};
use headcount_core::{Failure, FailureKind, FleetReading, WorkerId, WorkerState};
use headcount_engine::{Fleet, FleetExtras};

use super::{Asg, BUSY, TERMINATE};

/// Up to this many take only seconds one at a time, and each then has its own look at the queues and its own outcome.
const MAX_UNBATCHED: usize = 10;
/// Half of what AWS takes, so that ending them singly instead still fits in the time of one call.
const BATCH_SIZE: usize = 50;
const MAX_CONCURRENT_CALLS: usize = 10;

pub(super) async fn one(asg: &Asg, worker: &str, decrement: bool) -> Result<(), Failure> {
    let request = asg.ec2.aws.autoscaling_client_once().terminate_instance_in_auto_scaling_group().instance_id(worker);
    let reply = call(TERMINATE, worker, request.should_decrement_desired_capacity(decrement).send()).await;
    reply.map(drop).map_err(|failure| not_yet_if(BUSY, failure))
}

pub(super) fn batch_size(asg: &Asg, workers: usize) -> usize {
    if workers > MAX_UNBATCHED && lock(&asg.group.watch).all_protected { BATCH_SIZE } else { 1 }
}

/// Whether a lower desired capacity would end none of its instances. Protection applies only once one is in service.
pub(super) fn is_all_protected(fleet: &FleetReading) -> bool {
    let mut live = fleet.workers.iter().filter(|worker| worker.is_live());
    live.all(|worker| worker.state == WorkerState::InService && worker.protected == Some(true))
}

pub(super) async fn batch(asg: &Asg, workers: &[WorkerId], shrink: bool) -> Result<(), Failure> {
    if !shrink {
        return without_decrement(asg, workers).await;
    }
    let fleet = asg.observe(FleetExtras::default()).await.map_err(Failure::unsent)?;
    let is_member = |id: &WorkerId| fleet.workers.iter().any(|worker| worker.id == *id && worker.is_live());
    let may_lower = is_all_protected(&fleet) && workers.iter().all(is_member);
    let Some(lowered) = fleet.desired.checked_sub(workers.len() as u32).filter(|_| may_lower) else {
        return Err(Failure::not_yet(format!("{} has changed since the decision", asg.group)));
    };
    asg.resize(lowered).await?;
    // Any that are left running are above the desired capacity, and a later tick ends them.
    let ended = without_decrement(asg, workers).await;
    ended.map_err(|failure| Failure::uncertain(format!("the desired capacity was lowered, but {failure}")))
}

async fn without_decrement(asg: &Asg, workers: &[WorkerId]) -> Result<(), Failure> {
    let request = (asg.ec2.aws.autoscaling_client_once().terminate_instance_in_auto_scaling_group())
        .auto_scaling_group_name(&asg.group.name)
        .set_instance_ids(Some(workers.iter().map(ToString::to_string).collect()))
        .should_decrement_desired_capacity(false);
    match call(TERMINATE, &asg.group, request.send()).await {
        Ok(_) => return Ok(()),
        Err(failure) if matches!(failure.kind, FailureKind::Denied | FailureKind::Throttled) => return Err(failure),
        // One instance may have spoiled the call, and not every endpoint takes a list.
        Err(failure) => tracing::debug!(%failure, "ending the instances singly"),
    }
    let mut results = Vec::new();
    for some in workers.chunks(MAX_CONCURRENT_CALLS) {
        results.extend(join_all(some.iter().map(|worker| one(asg, worker, false))).await);
    }
    let left = results.into_iter().filter_map(Result::err).find(|failure| failure.kind != FailureKind::Missing);
    left.map_or(Ok(()), |failure| Err(Failure::uncertain(failure)))
}
