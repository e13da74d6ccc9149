//! One tick's facts, digested once for the rules and the release.

use std::time::Duration;

use headcount_protocol::Tally;
use jiff::Timestamp;

use crate::census::{Census, Judge};
use crate::doubt::Doubts;
use crate::limits::Limits;
use crate::liveness::Liveness;
use crate::load::Load;
use crate::spec::Pool;
use crate::{AgeSource, FleetReading, Memory, Observation, OldestAge};

pub(crate) struct Situation<'a> {
    pub pool: &'a Pool,
    pub observation: &'a Observation,
    pub fleet: &'a FleetReading,
    pub now: Timestamp,
    /// The tick before this one.
    pub last_tick: Option<Timestamp>,
    pub load: &'a Load,
    pub age: Duration,
    pub age_source: AgeSource,
    pub census: Census,
    pub limits: Limits,
    /// The time from a launch to the first job, as learned.
    pub boot_time: Duration,
    /// The pool has agents, and their records were read.
    pub agents: bool,
    /// Some of its agents are guards, so their counts of jobs are not the pool's.
    pub guarded: bool,
    /// Messages that the queues count as running and that no agent holds.
    pub unheld: u64,
    pub liveness: &'a Liveness,
    pub doubts: Doubts,
}

impl Situation<'_> {
    pub fn judge<'a>(&'a self, memory: &'a Memory) -> Judge<'a> {
        let &Self { pool, load, liveness, agents, now, .. } = self;
        Judge { pool, load, memory, liveness, agents, now }
    }

    /// Workers that take jobs, are booting, or have been asked of the fleet.
    pub fn capacity(&self) -> u32 {
        self.census.capacity(self.fleet.desired)
    }

    /// Jobs running: those that agents report, and those that they may have yet to.
    pub fn running(&self) -> u64 {
        self.load.running.saturating_sub(self.unheld).max(self.census.reported_jobs)
    }

    /// Whether the pool's agents run the jobs and count them, even if their records cannot be read just now.
    pub fn has_counting_agents(&self) -> bool {
        self.pool.has_agents() && !self.guarded
    }

    /// Whether agents run the jobs and count them, and their records were read.
    pub fn agents_count_jobs(&self) -> bool {
        self.agents && !self.guarded
    }

    /// Whether [`Self::running`] means anything: a Redis list, for one, cannot tell.
    pub fn sees_running(&self) -> bool {
        self.agents_count_jobs() || !self.load.hides_running
    }

    /// Whether jobs wait for want of slots. A guard's worker may be busy whatever the counts say.
    pub fn lacks_slots(&self) -> bool {
        let slots = u64::from(self.census.ready.saturating_sub(1)) * u64::from(self.load.slots);
        self.load.waiting > 0 && (self.guarded || self.running().saturating_add(self.load.waiting) > slots)
    }

    /// Whether a job may be running on a worker that does not report it. That may have taken an unheld message, too.
    pub fn may_have_unreported_jobs(&self) -> bool {
        !self.load.complete || self.load.may_be_busy || self.load.running > self.census.reported_jobs
    }

    /// Whether `age` is a queue's own word on its oldest waiting job, and not just a bound.
    pub fn has_exact_age(&self) -> bool {
        self.observation.queues.iter().flatten().any(|queue| queue.age == Some(OldestAge::Exact(self.age)))
    }

    /// Workers that are up. A fleet that cannot list them is taken at its word.
    pub fn in_service(&self) -> u32 {
        let unlisted = self.fleet.workers.is_empty() && self.fleet.victims == crate::Victims::Any;
        if unlisted && self.fleet.launch_failure.is_none() { self.fleet.desired } else { self.census.ready }
    }

    /// The work that the pool's agents have counted. A guard's zeros are no count.
    pub fn tally(&self) -> Option<&Tally> {
        self.observation.work.as_ref()?.as_ref().ok().filter(|_| self.agents_count_jobs())
    }

    /// Whether all that bears on a release is known.
    pub fn is_complete(&self) -> bool {
        self.load.complete && self.agents == self.pool.has_agents()
    }
}
