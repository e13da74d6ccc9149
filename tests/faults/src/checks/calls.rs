//! Checks on each call as it lands, and on each job as it starts.

use std::time::Duration;

use headcount_core::spec::Pool;
use tokio::time::Instant;

use crate::Promise;
use crate::cloud::Cloud;
use crate::scenario::Mode;
use crate::worker::{CLOCK_SKEW, HeldJob, Instance};

/// A job can miss the last reading before a call if it came this long before the call was sent: the counts may be a
/// minute old, and a tick's calls take some seconds.
const UNSEEN: Duration = Duration::from_secs(75);

/// A framework's process that starts after the last look has taken jobs that nobody could know of. That look is at most
/// this long before the call.
const AFTER_LAST_LOOK: Duration = Duration::from_secs(5);

/// From here on, the instance's end is our doing.
pub fn we_end(cloud: &mut Cloud, pool: &str, id: &str, sent: Instant) {
    let Some(instance) = cloud.fleet(pool).instance(id) else { return };
    let sent = *instance.ended_by_us.get_or_insert(sent);
    for job in instance.jobs.clone() {
        job_is_cut_off(cloud, pool, id, &job, sent, format!("we ended a busy worker, {pool}/{id}"));
    }
}

/// Holds each mode to its row of the table in `docs/workers.md`.
fn job_is_cut_off(cloud: &mut Cloud, pool: &str, id: &str, job: &HeldJob, sent: Instant, what: String) {
    let was_unseen = job.shown_since + UNSEEN > sent;
    let fleet = cloud.fleet(pool);
    let is_forewarned = fleet.watch.long_job_seen_at.is_some_and(|at| at + UNSEEN < sent);
    let is_new = |instance: &mut Instance| {
        // One that has never been in touch shows itself no sooner than one that starts.
        let back_in_touch = instance.cut_off_until.filter(|_| instance.intake.is_open() && job.started > sent);
        instance.started.max(back_in_touch).is_some_and(|at| at + AFTER_LAST_LOOK > sent)
    };
    let has_just_started = fleet.instance(id).is_some_and(is_new);
    let is_allowed = match cloud.scenario.mode {
        Mode::Run | Mode::Guard | Mode::Proxy | Mode::SelfProtecting => false,
        Mode::Sidekiq | Mode::Celery | Mode::Rq => has_just_started || (cloud.scenario.hosts_differ && was_unseen),
        Mode::Graceful if !is_forewarned => return cloud.count("busy worker stopped, with its grace period"),
        Mode::Unknown | Mode::Graceful => was_unseen,
        Mode::Interruptible => true,
    };
    if is_allowed { cloud.count("job cut off, as its mode allows") } else { cloud.violation(Promise::BusyWorker, what) }
}

pub fn job_may_start(cloud: &mut Cloud, pool: &str, id: &str, job: &HeldJob) {
    if let Some(sent) = cloud.fleet(pool).instance(id).and_then(|instance| instance.ended_by_us) {
        job_is_cut_off(
            cloud,
            pool,
            id,
            job,
            sent,
            format!("we ended a busy worker: {pool}/{id} took a job after our call"),
        );
    }
    let scenario = cloud.scenario.clone();
    profile_allows(cloud, &scenario.config.pools[pool], id, &job.queue);
}

fn profile_allows(cloud: &mut Cloud, pool: &Pool, id: &str, queue: &str) {
    let lane = pool.lanes.iter().find(|lane| lane.queues.iter().any(|&index| pool.queues[index].name == queue));
    let Some(profile) = lane.and_then(|lane| lane.profile.as_ref()) else { return };
    // `docs/agent.md` has this limit: nothing shows the job of a proxied worker that deletes first and is out of touch.
    let hides_jobs = cloud.scenario.mode == Mode::Proxy && cloud.scenario.acknowledges_first;
    let (now, fleet) = (cloud.now(), cloud.fleet(&pool.name));
    let of_queue = |instance: &Instance| instance.jobs.iter().filter(|job| job.queue == queue).count() as u32;
    let everywhere: u32 = fleet.instances.iter().map(of_queue).sum();
    let any_was_cut_off = fleet.instances.iter().any(|instance| instance.cut_off_until.is_some());
    let Some(instance) = fleet.instance(id) else { return };
    // A period's edge is only as sharp as the clocks.
    let allowed = [now - CLOCK_SKEW, now + CLOCK_SKEW].map(|at| profile.at(at)).iter().any(|opening| {
        opening.open
            && opening.max_node_threads.is_none_or(|cap| of_queue(instance) <= cap)
            && opening.max_cluster_threads.is_none_or(|cap| everywhere <= cap || (hides_jobs && any_was_cut_off))
    });
    if !allowed || !profile.runs_on(&instance.worker) {
        let what = format!("{id} started a job that its profile forbids, with {everywhere} running");
        cloud.violation(Promise::Limits, what);
    }
    cloud.count("job under a profile");
}

/// A call of ours has just changed the pool's size.
pub fn size_is_within_limits(cloud: &mut Cloud, pool: &str, from: u32, sent: Instant) {
    let scenario = cloud.scenario.clone();
    let (limits, fleet) = (&scenario.config.pools[pool], &cloud.fleets[pool]);
    let (to, removed) = (fleet.desired, fleet.operations.removed(sent));

    // The size that our call knew of may be the one before a person lowered it, or one that a person has just set.
    let too_many = to > limits.max.0 && to > from + removed + fleet.operations.added(sent);
    // In a budget, a min may have to wait for another pool to drain.
    let too_few = to + removed < limits.min.0 && (to < from || limits.budget.is_none());
    let launches = to > (from + removed).max(fleet.live().count() as u32);
    if too_many || too_few {
        cloud.violation(Promise::Limits, format!("we resized {pool} from {from} to {to}, out of its bounds"));
    }
    let Some(budget) = &limits.budget else { return };
    let others = cloud.fleets.iter().filter(|(name, _)| *name != pool);
    let others: u32 = others.map(|(_, other)| other.desired.saturating_sub(other.operations.added(sent))).sum();
    if launches && to + others > scenario.config.budgets[budget].0 {
        cloud.violation(Promise::Limits, format!("we grew {pool} to {to}, beside {others} others in its budget"));
    }
}
