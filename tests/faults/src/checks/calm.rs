//! Checks for when the faults have stopped: no job starves, and every fleet settles.

use std::time::Duration;

use headcount_core::spec::{Pool, Rule};
use headcount_store::{AgentBook, agent_key};
use tokio::time::Instant;

use crate::Promise;
use crate::cloud::{Cloud, World};
use crate::worker::Instance;

/// Time for a worker to be found dead, for another to boot, and for a few ticks between.
const LONGEST_WAIT: Duration = Duration::from_secs(20 * 60);

/// Under any rule, a job does not wait long for a fleet that runs nothing. Under the default rule, it does not wait
/// long for a fleet that may grow.
pub fn no_job_starves(cloud: &mut Cloud, calm_since: Instant) {
    let scenario = cloud.scenario.clone();
    for pool in scenario.config.pools.values() {
        let oldest = pool.queues.iter().filter_map(|queue| cloud.queues[&queue.name].oldest()).min();
        let Some(since) = oldest.map(|oldest| oldest.max(calm_since).max(cloud.troubled_until)) else { continue };
        let total: u32 = cloud.fleets.values().map(|fleet| fleet.desired).sum();
        let fleet = &cloud.fleets[&pool.name];
        let has_room = fleet.desired < pool.max.0.min(scenario.largest_size)
            && pool.budget.as_ref().is_none_or(|budget| total < scenario.config.budgets[budget].0);
        let since = since.max(fleet.watch.full_at.unwrap_or(since));
        let has_worked = |it: &Instance| !it.jobs.is_empty() || it.worked_at.is_some_and(|at| at > since);
        let heeds_age = matches!(pool.rule, Rule::QueueSize(_)) && !pool.has_profiles();
        let all_are_full = fleet.live().all(|instance| instance.jobs.len() as u64 == pool.slots.0);
        let is_neglected = !fleet.instances.iter().any(has_worked) || (heeds_age && all_are_full);
        if !has_room {
            cloud.fleet(&pool.name).watch.full_at = Some(Instant::now());
        } else if since.elapsed() > LONGEST_WAIT && is_neglected {
            let what = format!("a job of {} has waited 20 minutes, with {} workers desired", pool.name, fleet.desired);
            cloud.violation(Promise::NoStarving, what);
        }
    }
}

/// Why the run has not converged: every job done, every fleet at its min, and nobody left drained.
pub async fn unsettled(world: &World) -> Option<String> {
    let mut keys = Vec::new();
    {
        let cloud = world.lock();
        if let Some((name, queue)) = cloud.queues.iter().find(|(_, queue)| queue.left() > 0) {
            return Some(format!("queue {name} has {} jobs that are not done", queue.left()));
        }
        for pool in world.scenario.config.pools.values() {
            if let Some(why) = unsettled_fleet(&cloud, pool) {
                return Some(why);
            }
            let instances = &cloud.fleets[&pool.name].instances;
            keys.extend(instances.iter().map(|instance| agent_key(&pool.name, None, &instance.worker.id)));
        }
    }
    let records = AgentBook(world.store.clone()).read(&keys).await.expect("the store itself never fails");
    keys.iter().zip(records).find(|(_, record)| record.drain.is_some()).map(|(key, _)| format!("{key} is left drained"))
}

fn unsettled_fleet(cloud: &Cloud, pool: &Pool) -> Option<String> {
    let (scenario, fleet) = (&cloud.scenario, &cloud.fleets[&pool.name]);
    // With no agent and no job, nothing shows that a worker is dead.
    let is_sound = |it: &&Instance| {
        let takes_jobs = it.is_at_work() && it.intake.is_open();
        (takes_jobs && it.jobs.is_empty()) || (it.never_comes_up() && !scenario.has_reports())
    };
    let sound = fleet.instances.iter().filter(is_sound).count() as u32;
    let needs_worker = cloud.queues[&pool.queues[0].name].counts(scenario.broker_needs_worker).needs_worker;
    let least = pool.min.0.max(needs_worker.into());
    // A wait target that is shorter than a boot keeps one spare for hours after the last job.
    let most = least.max(matches!(pool.rule, Rule::WaitTarget(_)).into());
    let (name, desired, all) = (&pool.name, fleet.desired, fleet.instances.len() as u32);
    let is_settled = (least..=most).contains(&desired) && all == desired && sound == desired;
    (!is_settled).then(|| format!("pool {name} desires {desired} and has {all}, {sound} idle, for a need of {least}"))
}
