//! One tick's facts, digested once for the rules and the release.

use std::time::Duration;

use jiff::Timestamp;

use crate::census::Census;
use crate::config::Pool;
use crate::limits::Limits;
use crate::load::Load;
use crate::tally::Tally;
use crate::{AgeSource, FleetReading, Observation};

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
}

impl Situation<'_> {
    /// Workers that take jobs, are booting, or have been asked of the fleet.
    pub fn capacity(&self) -> u32 {
        self.census.capacity(self.fleet.desired)
    }

    /// Jobs running, by the queues' count or the agents' if that is higher.
    pub fn running(&self) -> u64 {
        self.load.running.max(self.census.reported_jobs)
    }

    /// Whether [`Self::running`] means anything: a Redis list, for one, cannot tell.
    pub fn sees_running(&self) -> bool {
        self.agents || self.observation.queues.iter().flatten().all(|queue| queue.running.is_some())
    }

    /// Workers that are up. A fleet that cannot list them is taken at its word.
    pub fn in_service(&self) -> u32 {
        let unlisted = self.fleet.workers.is_empty() && self.fleet.victims == crate::Victims::Any;
        if unlisted && self.fleet.launch_failure.is_none() { self.fleet.desired } else { self.census.ready }
    }

    /// What the pool's agents have reported, if it has any and they were read.
    pub fn tally(&self) -> Option<&Tally> {
        self.observation.work.as_ref()?.as_ref().ok().filter(|_| self.agents)
    }

    /// Whether all that bears on a release is known.
    pub fn is_complete(&self) -> bool {
        self.load.complete && self.agents == self.pool.has_agents()
    }
}
