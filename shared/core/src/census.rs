//! Counts a fleet's workers by whether they can be relied on for jobs.

use jiff::Timestamp;

use crate::liveness::Liveness;
use crate::load::Load;
use crate::spec::Pool;
use crate::time::since;
use crate::{FleetReading, Memory, Reason, Worker, WorkerState};

/// How a live worker stands. All but the first two are in the fleet's desired size without being capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It takes jobs, or would once its drain was cancelled.
    Ready,
    Booting,
    NeverCameUp,
    /// Its fleet or its agent says that it cannot work.
    Troubled,
    Silent,
    Stopping,
    /// It is draining to be replaced, which demand does not cancel.
    BeingReplaced,
    /// A call to end it may yet take effect.
    Unsettled,
    /// It is in no node group that has jobs.
    Outsider,
}

impl Standing {
    pub fn is_not_working(self) -> bool {
        matches!(self, Self::NeverCameUp | Self::Troubled)
    }
}

/// What it takes to judge a worker.
#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    pub pool: &'a Pool,
    pub load: &'a Load,
    pub memory: &'a Memory,
    pub liveness: &'a Liveness,
    /// The pool has agents, and their records were read.
    pub agents: bool,
    pub now: Timestamp,
}

impl Judge<'_> {
    #[inline]
    pub fn standing(&self, worker: &Worker) -> Standing {
        if self.memory.is_unsettled(worker, self.now) {
            return Standing::Unsettled;
        }
        let report = self.liveness.own_report(worker);
        let is_up = self.liveness.is_up(worker, self.agents);
        if report.is_some() && worker.trouble.is_none() && self.liveness.is_silent(worker, self.now) {
            Standing::Silent
        } else if !is_up && self.is_overdue(worker) {
            Standing::NeverCameUp
        } else if self.trouble(worker).is_some() {
            Standing::Troubled
        } else if report.is_some_and(|report| report.stopping) {
            Standing::Stopping
        } else if report.is_some() && worker.outdated && worker.agent.drain.is_some() {
            Standing::BeingReplaced
        } else if self.load.is_outsider(self.pool, worker) && worker.labels.is_some() {
            Standing::Outsider
        } else if is_up {
            Standing::Ready
        } else {
            Standing::Booting
        }
    }

    fn trouble<'w>(&self, worker: &'w Worker) -> Option<&'w String> {
        worker.trouble.as_ref().or_else(|| self.liveness.own_report(worker)?.trouble.as_ref())
    }

    fn is_overdue(&self, worker: &Worker) -> bool {
        let Some(down_since) = self.liveness.down_since(worker) else { return false };
        let start = self.memory.agents_since.map_or(down_since, |since| since.max(down_since));
        since(start, self.now) > self.pool.boot_deadline
    }
}

#[derive(Debug, Default)]
pub(crate) struct Census {
    /// Booting or in service.
    pub live: u32,
    pub ready: u32,
    pub booting: u32,
    pub never_came_up: u32,
    pub troubled: u32,
    pub silent: u32,
    pub stopping: u32,
    pub being_replaced: u32,
    pub unsettled: u32,
    pub outsiders: u32,

    /// Of the troubled, those that are still booting, such as pods that wait for a node.
    stuck_booting: u32,
    /// Live workers that have a drain, are outdated, or are without protection that they could have.
    pub draining: u32,
    pub outdated: u32,
    pub unprotected: u32,
    pub leaving: u32,
    /// By agents' word: ready workers with no job, and jobs running on any worker.
    pub idle: u32,
    pub reported_jobs: u64,
    /// Workers that may have jobs and do not say how many.
    pub uncounted: u32,
    /// Of those, the ones whose agent is a guard.
    pub guards: u32,
    /// Workers whose agent has run a job itself, and so is no guard.
    pub runners: u32,
    /// Why each of the workers that cannot work cannot.
    troubles: Vec<String>,
}

impl Census {
    pub fn take(fleet: &FleetReading, judge: Judge) -> Self {
        let mut census = Self::default();
        for worker in fleet.workers.iter().filter(|worker| worker.state != WorkerState::Out) {
            let report = judge.liveness.fresh_report(worker, judge.now);
            let busy = report.and_then(|report| report.busy);
            census.reported_jobs += u64::from(busy.unwrap_or(0));
            census.uncounted += u32::from(busy.is_none());
            census.guards += u32::from(report.is_some() && busy.is_none());
            census.runners += u32::from(report.is_some_and(|report| report.tally.started > 0) || busy > Some(0));
            if worker.state == WorkerState::Leaving {
                census.leaving += 1;
                continue;
            }
            let standing = judge.standing(worker);
            *census.count_of(standing) += 1;
            census.live += 1;
            census.stuck_booting += u32::from(standing == Standing::Troubled && worker.state == WorkerState::Booting);
            census.draining += u32::from(worker.agent.drain.is_some());
            census.outdated += u32::from(worker.outdated);
            census.unprotected += u32::from(worker.protected == Some(false));
            census.idle += u32::from(standing == Standing::Ready && busy == Some(0));
            if standing.is_not_working() {
                census.troubles.extend(judge.trouble(worker).cloned());
            }
        }
        census
    }

    fn count_of(&mut self, standing: Standing) -> &mut u32 {
        match standing {
            Standing::Ready => &mut self.ready,
            Standing::Booting => &mut self.booting,
            Standing::NeverCameUp => &mut self.never_came_up,
            Standing::Troubled => &mut self.troubled,
            Standing::Silent => &mut self.silent,
            Standing::Stopping => &mut self.stopping,
            Standing::BeingReplaced => &mut self.being_replaced,
            Standing::Unsettled => &mut self.unsettled,
            Standing::Outsider => &mut self.outsiders,
        }
    }

    pub fn not_working(&self) -> u32 {
        self.never_came_up + self.troubled
    }

    /// Of the workers that do not work, those in a desired size of `size`. A fleet that is above that size has launched
    /// their replacements by itself.
    pub fn not_working_within(&self, size: u32) -> u32 {
        self.not_working().saturating_sub(self.live.saturating_sub(size))
    }

    /// Workers that are out of action, and will come back or be replaced.
    fn absent(&self) -> u32 {
        self.silent + self.stopping + self.being_replaced
    }

    /// What a desired size of `size` comes to in workers that take jobs or soon will.
    pub fn capacity(&self, size: u32) -> u32 {
        size.saturating_sub(self.absent() + self.not_working_within(size) + self.outsiders)
    }

    /// The workers to have beyond `need`, in place of those that are out of action. A stand-in for a worker that does
    /// not work may well fail alike, so there is one at first, and then as many as have come up. One that is stuck in
    /// its boot has until its deadline, as another would only queue behind it.
    pub fn stand_ins(&self, need: u32, size: u32) -> u32 {
        let broken = self.not_working_within(size).saturating_sub(self.stuck_booting);
        (self.absent() + broken.min(self.ready.max(1))).min(need)
    }

    pub fn explain(&self, pool: &Pool, fleet: &FleetReading, reasons: &mut Vec<Reason>) {
        if let Some(cause) = self.troubles.first() {
            reasons.push(Reason::CannotWork { workers: self.troubles.len() as u32, cause: cause.clone() });
        }
        if self.never_came_up > 0 {
            reasons.push(Reason::NeverCameUp { workers: self.never_came_up, deadline: pool.boot_deadline });
        }
        if self.silent > 0 {
            reasons.push(Reason::Silent { workers: self.silent });
        }
        if self.stopping > 0 {
            reasons.push(Reason::Stopping { workers: self.stopping });
        }
        if let Some(cause) = fleet.launch_failure.as_ref().filter(|_| fleet.desired > self.live) {
            reasons.push(Reason::LaunchFailed { missing: fleet.desired - self.live, cause: cause.clone() });
        }
    }
}
