//! What shows that a worker has no job, where its agent does not say so.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ReleaseMemory;
use crate::situation::Situation;
use crate::spec::WorkerMode;
use crate::time::since;
use crate::{Obstacle, Proof, Worker};

/// SQS's counts can take over a minute to settle.
pub(super) const QUIET_TIME: Duration = Duration::from_secs(120);
const QUIET_READINGS: u32 = 3;
/// An idle machine stays well under this.
const BUSY_CPU_PERCENT: f64 = 10.0;
/// The mean of unexplained jobs forgets over this many seconds, and must be under this many jobs.
const UNEXPLAINED_MEMORY_S: f32 = 60.0;
const UNEXPLAINED_JOBS: f32 = 0.05;

/// An unbroken run of readings with nothing waiting, running or soon due.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Quiet {
    since: Timestamp,
    readings: u32,
}

impl Quiet {
    pub(super) fn extend(run: Option<Self>, now: Timestamp) -> Self {
        run.map_or(Self { since: now, readings: 1 }, |run| Self {
            since: run.since.min(now),
            readings: run.readings.saturating_add(1),
        })
    }
}

/// The proof that holds for every worker alike.
pub(super) fn for_fleet(situation: &Situation, memory: &ReleaseMemory) -> Result<Proof, Obstacle> {
    if situation.pool.workers == WorkerMode::Interruptible {
        return Ok(Proof::Interruptible);
    }
    if memory.quiet.is_some() && situation.load.hides_running && !situation.pool.fleet.abilities.lets_jobs_finish {
        return Err(Obstacle::RunningUnseen);
    }
    queues_are_quiet(situation, memory).map(|()| Proof::Quiet)
}

pub(super) fn queues_are_quiet(situation: &Situation, memory: &ReleaseMemory) -> Result<(), Obstacle> {
    let load = situation.load;
    match memory.quiet {
        _ if situation.census.reported_jobs > 0 => Err(Obstacle::Busy),
        Some(run) if run.readings >= QUIET_READINGS && since(run.since, situation.now) >= QUIET_TIME => Ok(()),
        Some(_) => Err(Obstacle::NotQuietForLong),
        None if load.waiting > 0 || load.running > 0 => Err(Obstacle::JobsAbout),
        None if load.may_be_busy => Err(Obstacle::MayBeBusy),
        None if load.due_soon > 0 => Err(Obstacle::DueSoon(load.due_soon)),
        None => Err(Obstacle::JobsAbout),
    }
}

/// Whether no agent has run in this life of the worker. One that starts now finds a drain before it takes a job.
///
/// A report from before the launch may be this life's, by a clock that is behind. So the fleet must agree.
pub(super) fn has_no_agent(situation: &Situation, worker: &Worker) -> bool {
    worker.agent.report.is_none() || (situation.liveness.own_report(worker).is_none() && worker.trouble.is_some())
}

/// Some workers delete a message before they run it, which leaves CPU use as the only sign of work.
pub(super) fn cpu_veto(worker: &Worker) -> Result<(), Obstacle> {
    worker.cpu.filter(|&percent| percent >= BUSY_CPU_PERCENT).map_or(Ok(()), |percent| Err(Obstacle::Cpu { percent }))
}

/// A worker whose agent never reported may be from an image with no agent, and at work all the same. It would show as
/// running jobs that no agent accounts for. Reports and counts are not taken at one instant, hence the mean.
pub(super) fn watch_for_unexplained_jobs(situation: &Situation, memory: &mut ReleaseMemory) {
    let suspects = situation.census.booting + situation.census.not_working();
    if !situation.agents || suspects == 0 {
        memory.unexplained = 0.0;
    } else if situation.load.complete {
        let elapsed = situation.last_tick.map_or(0.0, |at| since(at, situation.now).as_secs_f32());
        let weight = (elapsed / UNEXPLAINED_MEMORY_S).min(0.5);
        let unexplained = situation.load.running as f32 - situation.census.reported_jobs as f32;
        memory.unexplained += weight * (unexplained.clamp(-1.0, 1.0) - memory.unexplained);
    }
}

pub(super) fn jobs_are_explained(situation: &Situation, memory: &ReleaseMemory) -> Result<(), Obstacle> {
    let explained = !situation.may_have_unreported_jobs() && memory.unexplained < UNEXPLAINED_JOBS;
    if explained { Ok(()) } else { Err(Obstacle::UnexplainedJobs) }
}
