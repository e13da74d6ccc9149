//! How each worker of a fleet stands.

use headcount_protocol::{Drain, Report};
use jiff::Timestamp;

use super::liveness::Liveness;
use super::load::Load;
use super::signals::Records;
use crate::model::spec::Pool;
use crate::model::time::since;
use crate::model::{InFlight, Slots, Worker, WorkerState};

/// Only the first two are capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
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
    Ending,
    /// It is in no node group that has jobs.
    Ineligible,
    /// The drain hook is holding back its termination. It is no longer in the desired size.
    Leaving,
    Out,
}

impl Status {
    pub fn is_not_working(self) -> bool {
        matches!(self, Self::NeverCameUp | Self::Troubled)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Member<'a> {
    pub worker: &'a Worker,
    pub status: Status,
    /// Its agent's report, unless an earlier worker with its id left that.
    pub report: Option<&'a Report>,
    /// The report in its record has not changed for too long.
    pub is_silent: bool,
}

impl<'a> Member<'a> {
    /// The report of an agent that is alive on this worker now.
    pub fn fresh_report(&self) -> Option<&'a Report> {
        self.report.filter(|_| !self.is_silent)
    }

    pub fn drain(&self) -> Option<Drain> {
        self.worker.agent.drain
    }

    /// Why it cannot work.
    pub fn trouble(&self) -> Option<&'a String> {
        self.worker.trouble.as_ref().or_else(|| self.report?.trouble.as_ref())
    }

    /// A guard does not know how many jobs its worker runs at once.
    pub(super) fn reported_slots(&self) -> Option<Slots> {
        let report = self.report.filter(|report| report.busy.is_some() && report.slots > 0)?;
        Some(Slots(report.slots.into()))
    }
}

/// What it takes to tell a worker's status.
pub(super) struct Classifier<'a> {
    pub pool: &'a Pool,
    pub load: &'a Load,
    pub in_flight: &'a InFlight,
    pub liveness: &'a Liveness,
    pub agents_since: Option<Timestamp>,
    pub records: Records,
    pub now: Timestamp,
    /// Now, or the last tick if the clock may have jumped ahead since.
    pub surely_past: Timestamp,
}

impl Classifier<'_> {
    #[inline]
    pub fn member<'w>(&self, worker: &'w Worker) -> Member<'w> {
        let report = self.liveness.own_report(worker);
        let is_silent = self.liveness.is_silent(worker, self.now);
        let member = Member { worker, status: Status::Out, report, is_silent };
        Member { status: self.status(&member), ..member }
    }

    #[inline]
    fn status(&self, member: &Member) -> Status {
        let Member { worker, report, is_silent, .. } = *member;
        let is_up = worker.state == WorkerState::InService && (report.is_some() || self.records != Records::Read);
        match worker.state {
            WorkerState::Out => Status::Out,
            WorkerState::Leaving => Status::Leaving,
            _ if self.in_flight.may_end(worker, self.now) => Status::Ending,
            _ if report.is_some() && is_silent && worker.trouble.is_none() => Status::Silent,
            _ if !is_up && self.is_past_boot_deadline(worker) => Status::NeverCameUp,
            _ if member.trouble().is_some() => Status::Troubled,
            _ if report.is_some_and(|report| report.stopping) => Status::Stopping,
            _ if report.is_some() && worker.outdated && member.drain().is_some() => Status::BeingReplaced,
            _ if worker.labels.is_some() && self.load.has_nothing_for(self.pool, worker) => Status::Ineligible,
            _ if is_up && !report.is_some_and(|report| report.loading) => Status::Ready,
            _ => Status::Booting,
        }
    }

    fn is_past_boot_deadline(&self, worker: &Worker) -> bool {
        let Some(down_since) = self.liveness.down_since(worker) else { return false };
        let start = self.agents_since.map_or(down_since, |since| since.max(down_since));
        since(start, self.surely_past) > self.pool.boot_deadline
    }
}
