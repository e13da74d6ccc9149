//! Counts a fleet's workers by whether they can be relied on for jobs.

use super::member::{Member, Status};
use crate::model::{Jobs, WorkerState, Workers};

#[derive(Debug, Default)]
pub(crate) struct Census {
    /// Booting or in service. Each of them is in one of the next nine counts, by its [`Status`].
    pub live: Workers,
    pub ready: Workers,
    pub booting: Workers,
    pub never_came_up: Workers,
    pub troubled: Workers,
    pub silent: Workers,
    pub stopping: Workers,
    pub being_replaced: Workers,
    pub ending: Workers,
    pub ineligible: Workers,
    pub leaving: Workers,

    /// Of the troubled, those that are still booting, such as pods that wait for a node.
    stuck_booting: Workers,
    /// Live workers that have a drain, are outdated, or are without protection that they could have.
    pub draining: Workers,
    pub outdated: Workers,
    pub unprotected: Workers,
    /// By agents' word: ready workers with no job, and jobs running on any worker.
    pub idle: Workers,
    pub reported_jobs: Jobs,
    /// Workers that may have jobs and do not say how many.
    pub uncounted: Workers,
    /// Of those, the ones whose agent is a guard.
    pub guards: Workers,
    /// Workers whose agent has run a job itself, and so is no guard.
    pub runners: Workers,
}

impl Census {
    pub(super) fn take(members: &[Member]) -> Self {
        let mut census = Self::default();
        for member in members {
            let Some(count) = census.count_of(member.status) else { continue };
            *count += Workers::ONE;

            let Member { worker, status, .. } = *member;
            let report = member.fresh_report();
            let busy = report.and_then(|report| report.busy);
            let has_run_a_job = busy > Some(0) || report.is_some_and(|report| report.tally.started > 0);
            census.reported_jobs += Jobs(busy.unwrap_or(0).into());
            census.uncounted += Workers::one_if(busy.is_none());
            census.guards += Workers::one_if(report.is_some() && busy.is_none());
            census.runners += Workers::one_if(has_run_a_job);
            if worker.is_live() {
                census.live += Workers::ONE;
                census.stuck_booting +=
                    Workers::one_if(status == Status::Troubled && worker.state == WorkerState::Booting);
                census.draining += Workers::one_if(member.drain().is_some());
                census.outdated += Workers::one_if(worker.outdated);
                census.unprotected += Workers::one_if(worker.protected == Some(false));
                census.idle += Workers::one_if(status == Status::Ready && busy == Some(0));
            }
        }
        census
    }

    fn count_of(&mut self, status: Status) -> Option<&mut Workers> {
        Some(match status {
            Status::Ready => &mut self.ready,
            Status::Booting => &mut self.booting,
            Status::NeverCameUp => &mut self.never_came_up,
            Status::Troubled => &mut self.troubled,
            Status::Silent => &mut self.silent,
            Status::Stopping => &mut self.stopping,
            Status::BeingReplaced => &mut self.being_replaced,
            Status::Ending => &mut self.ending,
            Status::Ineligible => &mut self.ineligible,
            Status::Leaving => &mut self.leaving,
            Status::Out => return None,
        })
    }

    pub fn not_working(&self) -> Workers {
        self.never_came_up + self.troubled
    }

    /// Of the workers that do not work, those in a desired size of `size`. A fleet that is above that size has launched
    /// their replacements by itself.
    pub fn not_working_within(&self, size: Workers) -> Workers {
        self.not_working() - (self.live - size)
    }

    /// Workers that are out of action, and will come back or be replaced.
    fn absent(&self) -> Workers {
        self.silent + self.stopping + self.being_replaced
    }

    /// What a desired size of `size` comes to in workers that take jobs or soon will.
    pub fn capacity(&self, size: Workers) -> Workers {
        size - self.absent() - self.not_working_within(size) - self.ineligible
    }

    /// The workers to have beyond `need`, in place of those that are out of action.
    pub fn stand_ins(&self, need: Workers, size: Workers) -> Workers {
        // One that is stuck in its boot has until its deadline, as another would only queue behind it.
        let broken = self.not_working_within(size) - self.stuck_booting;
        // A stand-in for a broken worker may well fail alike. So there is one at first, and then as many as have come up.
        let for_broken = broken.min(self.ready.max(Workers::ONE));
        (self.absent() + for_broken).min(need)
    }
}
