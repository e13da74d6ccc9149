//! Counts a fleet's workers by whether they can be relied on for jobs.

use jiff::Timestamp;

use crate::config::Pool;
use crate::load::Load;
use crate::time::since;
use crate::{FleetReading, Memory, Reason, Worker, WorkerState};

/// How a live worker stands. All but the first two are in the fleet's desired size without being capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It takes jobs, or would once its drain was cancelled.
    Ready,
    Booting,
    NeverCameUp,
    Silent,
    Stopping,
    /// It is draining to be replaced, which demand does not cancel.
    BeingReplaced,
    /// A call to end it may yet take effect.
    Unsettled,
    /// It is in no node group that has jobs.
    Outsider,
}

/// What it takes to judge a worker.
#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    pub pool: &'a Pool,
    pub load: &'a Load,
    pub memory: &'a Memory,
    /// The pool has agents, and their records were read.
    pub agents: bool,
    pub now: Timestamp,
}

impl Judge<'_> {
    #[inline]
    pub fn standing(&self, worker: &Worker) -> Standing {
        let (record, now) = (&worker.agent, self.now);
        if record.drain.is_some_and(|drain| drain.is_unsettled(now)) || self.memory.release.was_sent(&worker.id) {
            return Standing::Unsettled;
        }
        let is_up = match &record.report {
            // A worker that is back from a warm pool has a report from its last life.
            Some(report) if worker.launched.is_none_or(|launched| launched <= report.at || !report.is_silent(now)) => {
                if report.is_silent(now) {
                    return Standing::Silent;
                } else if report.stopping {
                    return Standing::Stopping;
                } else if worker.outdated && record.drain.is_some() {
                    return Standing::BeingReplaced;
                }
                worker.state == WorkerState::InService
            }
            _ => !self.agents && worker.state == WorkerState::InService,
        };
        if !is_up && self.is_overdue(worker) {
            Standing::NeverCameUp
        } else if self.load.is_outsider(self.pool, worker) && worker.labels.is_some() {
            Standing::Outsider
        } else if is_up {
            Standing::Ready
        } else {
            Standing::Booting
        }
    }

    fn is_overdue(&self, worker: &Worker) -> bool {
        let start =
            worker.launched.map(|launched| self.memory.agents_since.map_or(launched, |since| since.max(launched)));
        start.is_some_and(|start| since(start, self.now) > self.pool.boot_deadline.0)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Census {
    /// Booting or in service.
    pub live: u32,
    pub ready: u32,
    pub booting: u32,
    pub never_came_up: u32,
    pub silent: u32,
    pub stopping: u32,
    pub being_replaced: u32,
    pub unsettled: u32,
    pub outsiders: u32,

    /// Live workers that have a drain, are outdated, or are without protection that they could have.
    pub draining: u32,
    pub outdated: u32,
    pub unprotected: u32,
    pub leaving: u32,
    /// By agents' word: ready workers with no job, and jobs running on any worker.
    pub idle: u32,
    pub reported_jobs: u64,
}

impl Census {
    pub fn take(fleet: &FleetReading, judge: Judge) -> Self {
        let mut census = Self::default();
        for worker in &fleet.workers {
            census.leaving += u32::from(worker.state == WorkerState::Leaving);
            let report = worker.agent.report.as_ref();
            if !worker.is_live() {
                let finishing =
                    report.filter(|report| worker.state == WorkerState::Leaving && !report.is_silent(judge.now));
                census.reported_jobs += u64::from(finishing.and_then(|report| report.busy).unwrap_or(0));
                continue;
            }
            let (standing, busy) = (judge.standing(worker), report.and_then(|report| report.busy));
            *match standing {
                Standing::Ready => &mut census.ready,
                Standing::Booting => &mut census.booting,
                Standing::NeverCameUp => &mut census.never_came_up,
                Standing::Silent => &mut census.silent,
                Standing::Stopping => &mut census.stopping,
                Standing::BeingReplaced => &mut census.being_replaced,
                Standing::Unsettled => &mut census.unsettled,
                Standing::Outsider => &mut census.outsiders,
            } += 1;
            census.live += 1;
            census.draining += u32::from(worker.agent.drain.is_some());
            census.outdated += u32::from(worker.outdated);
            census.unprotected += u32::from(worker.protected == Some(false));
            census.idle += u32::from(standing == Standing::Ready && busy == Some(0));
            if !matches!(standing, Standing::Silent | Standing::Booting | Standing::NeverCameUp) {
                census.reported_jobs += u64::from(busy.unwrap_or(0));
            }
        }
        census
    }

    /// Workers that are out of action but may be replaced, or come back.
    pub fn ailing(&self) -> u32 {
        self.never_came_up + self.silent + self.stopping + self.being_replaced
    }

    /// What a desired size of `size` comes to in workers that take jobs or soon will.
    pub fn capacity(&self, size: u32) -> u32 {
        size.saturating_sub(self.ailing() + self.outsiders)
    }

    pub fn explain(&self, pool: &Pool, fleet: &FleetReading, reasons: &mut Vec<Reason>) {
        if self.never_came_up > 0 {
            reasons.push(Reason::NeverCameUp { workers: self.never_came_up, deadline: pool.boot_deadline.0 });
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
