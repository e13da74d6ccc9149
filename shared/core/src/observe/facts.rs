//! What is so of one pool at one tick.

use jiff::Timestamp;

use super::age::Age;
use super::census::Census;
use super::load::Load;
use super::member::Member;
use super::quiet::Quiet;
use super::signals::{IdleProof, JobSignal, Records};
use super::slot_scale::SlotScale;
use crate::model::spec::Pool;
use crate::model::{FleetReading, Jobs, Observation, Obstacle, QueueReading, Reason, RuleTraits, Victims, Workers};

pub(crate) struct Facts<'a> {
    pub pool: &'a Pool,
    pub rule: RuleTraits<'a>,
    pub observation: &'a Observation,
    pub fleet: &'a FleetReading,
    pub now: Timestamp,
    pub last_tick: Option<Timestamp>,
    pub load: Load,
    pub age: Age,
    pub quiet: Option<Quiet>,
    /// In the order of the fleet's workers.
    pub members: Vec<Member<'a>>,
    pub census: Census,
    pub slots: SlotScale,
    pub records: Records,
    pub idle_proof: IdleProof,
    /// Why a stopped worker cannot be trusted to finish its jobs.
    pub grace_too_short: Option<Obstacle>,
    /// Since when the pool's workers have been expected to report.
    pub reports_since: Option<Timestamp>,
    pub job_signal: JobSignal<'a>,
    /// The agents have just turned out to be guards, so their zeros were no count of jobs.
    pub found_guards: bool,
    /// Messages that the queues count as running and that no agent holds.
    pub unheld: Jobs,
    /// Those, and the others that the queues count as running although they take no live worker's slot.
    pub not_on_live_workers: Jobs,
    /// Why the fleet's size and settings must be left alone.
    pub hands_off: Option<Reason>,
}

impl<'a> Facts<'a> {
    /// The queues that could be read.
    pub fn queues(&self) -> impl Iterator<Item = &'a QueueReading> + use<'a> {
        self.observation.queues.iter().flatten()
    }

    pub fn live_members(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| member.worker.is_live())
    }

    /// The size that the fleet is trying to have.
    pub fn desired(&self) -> Workers {
        Workers(self.fleet.desired)
    }

    /// Workers that take jobs, are booting, or have been asked of the fleet.
    pub fn capacity(&self) -> Workers {
        self.census.capacity(self.desired())
    }

    /// The workers of a fleet that cannot list them, which is taken at its word.
    pub fn unlisted(&self) -> Workers {
        let cannot_list = self.fleet.workers.is_empty() && self.fleet.victims == Victims::Any;
        if cannot_list { self.desired() } else { Workers::ZERO }
    }

    /// Workers that are up.
    pub fn in_service(&self) -> Workers {
        if self.fleet.launch_failure.is_none() { self.census.ready + self.unlisted() } else { self.census.ready }
    }

    /// Whether the fleet has more workers than it desires, and will not end them by itself.
    pub fn holds_excess(&self) -> bool {
        let is_protected = || self.fleet.workers.iter().any(|worker| worker.protected == Some(true));
        self.census.live > self.desired()
            && self.fleet.victims == Victims::Named
            && (self.pool.fleet.abilities.keeps_excess || is_protected())
    }

    /// Jobs running: those that agents report, and those that they may have yet to.
    pub fn running(&self) -> Jobs {
        (self.load.running - self.not_on_live_workers).max(self.census.reported_jobs)
    }

    /// The workers that run this many jobs at once.
    pub fn workers_for(&self, jobs: Jobs) -> Workers {
        self.slots.workers_for(jobs.slots())
    }

    /// Whether [`Self::running`] means anything.
    pub fn sees_running(&self) -> bool {
        self.knows_who_is_busy() || !self.load.hides_running
    }

    /// Whether each worker's report says how many jobs it has.
    pub fn knows_who_is_busy(&self) -> bool {
        self.records == Records::Read && self.idle_proof != IdleProof::StopSignal
    }

    /// Whether a job may be running on a worker that does not report it. That may have taken an unheld message, too.
    pub fn may_have_unreported_jobs(&self) -> bool {
        !self.load.is_complete
            || self.load.may_be_busy
            || self.observation.framework.unmatched_may_be_busy
            || self.load.running > self.census.reported_jobs
    }

    /// Whether a drain can be asked for, and its answer read, in this tick.
    pub fn can_drain(&self) -> bool {
        self.records == Records::Read
    }

    /// Whether all that bears on a release is known.
    pub fn is_complete(&self) -> bool {
        self.load.is_complete && self.records != Records::Unreadable
    }

    /// With no count at all, a rule has nothing to say and nothing can be learned.
    pub fn is_blind(&self) -> bool {
        !self.load.is_complete && self.load.waiting.is_zero()
    }
}
