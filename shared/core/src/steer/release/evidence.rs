//! What shows that a worker has no job, where its agent does not say so.

use super::memory::ReleaseMemory;
use crate::model::time::since;
use crate::model::{Obstacle, Proof, Worker};
use crate::observe::{Facts, IdleProof, Member};

/// An idle machine stays well under this.
const BUSY_CPU_PERCENT: f64 = 10.0;
/// The average of unexplained jobs forgets over this many seconds, and must be under this many jobs.
const UNEXPLAINED_MEMORY_S: f32 = 60.0;
const UNEXPLAINED_JOBS: f32 = 0.05;

/// The proof that holds for every worker alike.
pub(crate) fn proof_for_all(facts: &Facts) -> Result<Proof, Obstacle> {
    if facts.idle_proof == IdleProof::NotNeeded {
        return Ok(Proof::Interruptible);
    }
    if facts.idle_proof == IdleProof::Graceful {
        let Some(obstacle) = facts.grace_too_short else { return Ok(Proof::Graceful) };
        return proof_by_quiet(facts).or(Err(obstacle));
    }
    proof_by_quiet(facts)
}

fn proof_by_quiet(facts: &Facts) -> Result<Proof, Obstacle> {
    if facts.quiet.is_some() && facts.load.hides_running && !facts.pool.fleet.abilities.lets_jobs_finish {
        return Err(Obstacle::RunningUnseen);
    }
    queues_are_quiet(facts)?;
    Ok(Proof::Quiet)
}

pub(super) fn queues_are_quiet(facts: &Facts) -> Result<(), Obstacle> {
    let load = &facts.load;
    match facts.quiet {
        _ if facts.census.reported_jobs.any() => Err(Obstacle::Busy),
        _ if facts.observation.framework.unmatched_may_be_busy => Err(Obstacle::MayBeBusy),
        Some(quiet) if quiet.is_long_enough(facts.now) => Ok(()),
        Some(_) => Err(Obstacle::NotQuietForLong),
        None if load.waiting.any() || load.running.any() => Err(Obstacle::QueueNotQuiet),
        None if load.may_be_busy => Err(Obstacle::MayBeBusy),
        None if load.due_soon.any() => Err(Obstacle::DueSoon(load.due_soon)),
        None => Err(Obstacle::QueueNotQuiet),
    }
}

/// Whether no agent has run in this life of the worker. One that starts now finds a drain before it takes a job.
///
/// A report from before the launch may be this life's, by a clock that is behind. So the fleet must agree.
pub(super) fn has_no_agent(member: &Member) -> bool {
    member.worker.agent.report.is_none() || (member.report.is_none() && member.worker.trouble.is_some())
}

/// Some workers delete a message before they run it, which leaves CPU use as the only sign of work.
pub(super) fn cpu_is_idle(worker: &Worker) -> Result<(), Obstacle> {
    match worker.cpu {
        Some(percent) if percent >= BUSY_CPU_PERCENT => Err(Obstacle::Cpu { percent }),
        _ => Ok(()),
    }
}

/// A worker whose agent never reported may be from an image with no agent, and at work all the same. It would show as
/// running jobs that no agent accounts for. Reports and counts are not taken at one instant, hence the average.
pub(super) fn watch_for_unexplained_jobs(facts: &Facts, memory: &mut ReleaseMemory) {
    let suspects = facts.census.booting + facts.census.not_working();
    if !facts.can_drain() || suspects.is_zero() {
        memory.unexplained = 0.0;
    } else if facts.load.is_complete {
        let elapsed_s = facts.last_tick.map_or(0.0, |at| since(at, facts.now).as_secs_f32());
        let weight = (elapsed_s / UNEXPLAINED_MEMORY_S).min(0.5);
        let unexplained = facts.load.running.0 as f32 - facts.census.reported_jobs.0 as f32;
        memory.unexplained += weight * (unexplained.clamp(-1.0, 1.0) - memory.unexplained);
    }
}

pub(super) fn jobs_are_explained(facts: &Facts, memory: &ReleaseMemory) -> bool {
    !facts.may_have_unreported_jobs() && memory.unexplained < UNEXPLAINED_JOBS
}
