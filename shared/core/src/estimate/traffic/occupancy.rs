//! What the fleet's slots are doing now.

use headcount_protocol::Report;
use jiff::Timestamp;

use super::timing::Timing;
use crate::model::Workers;
use crate::model::clock::NEAR;
use crate::model::time::{apart, since};
use crate::observe::{Facts, IdleProof, Records};

/// A queue's counts may not yet show a job that started within this many seconds.
const COUNTS_LATE: f64 = 75.0;

#[derive(Debug, Default)]
pub(crate) struct Occupancy {
    /// On workers that take jobs, busy or not.
    pub ready: f64,
    pub booting: f64,
    /// The mean time until those are ready.
    pub ready_in: f64,
    /// Running jobs, by age. Without agents all count as young.
    pub young: f64,
    pub old: f64,
    /// Jobs that released workers are finishing. They take no slot of the fleet's, but show how long jobs run.
    pub finishing: f64,
    /// Of the old ones, those that were young at the last tick.
    pub just_aged: f64,
    /// Running jobs that the queue may still count as waiting.
    pub just_started: f64,
}

impl Occupancy {
    pub(super) fn count(facts: &Facts, timing: &Timing, work_is_hidden: bool) -> Self {
        let Facts { fleet, census, now, .. } = facts;
        let mut slots = Self::default();
        // Workers with no report that were launched less than a boot time ago, and the time that they still need.
        let mut young_workers = Workers::ZERO;
        let mut boot_left = 0.0;
        for member in facts.live_members() {
            if let Some(report) = member.report.filter(|_| facts.records == Records::Read) {
                slots.count_jobs(report, timing, *now);
            } else if let Some(launched) = member.worker.launched {
                let left = timing.boot - since(launched, *now).as_secs_f64();
                young_workers += Workers::one_if(left > 0.0);
                boot_left += left.max(0.0);
            }
        }

        // Without agents a worker is in service before it takes jobs, so its age decides, unless the jobs need it.
        let in_service = facts.in_service();
        let not_yet_ready = (young_workers - census.booting).min(in_service - facts.workers_for(facts.running()));
        let unlaunched = match fleet.launch_failure {
            Some(_) => Workers::ZERO,
            None => facts.capacity() - in_service - census.booting,
        };
        let ready = in_service - not_yet_ready;
        let booting = census.booting + not_yet_ready + unlaunched;
        slots.ready = facts.slots.of(ready).as_f64();
        slots.booting = facts.slots.of(ready + booting).as_f64() - slots.ready;
        slots.ready_in = ((boot_left + unlaunched.as_f64() * timing.boot) / booting.as_f64().max(1.0)).min(timing.boot);

        // Messages in flight beyond the slots are waiting for a retry, or on workers that are leaving.
        let busy = if work_is_hidden { slots.ready } else { facts.running().as_f64().min(slots.ready) };
        slots.old = slots.old.min(busy);
        slots.young = busy - slots.old;
        if facts.idle_proof == IdleProof::Graceful {
            let going = Workers::count(facts.members.iter()) - census.live;
            slots.finishing = (facts.load.running.as_f64() - busy).clamp(0.0, (facts.slots.each * going).as_f64());
        }
        slots
    }

    fn count_jobs(&mut self, report: &Report, timing: &Timing, now: Timestamp) {
        // Its jobs' starts are by its own clock, which may be far from ours.
        let its_now = if apart(report.at, now) <= NEAR { now } else { report.at };
        let old_age = timing.old_age();
        for &start in &report.job_starts {
            let age = since(start, its_now).as_secs_f64();
            self.old += f64::from(age >= old_age);
            self.just_aged += f64::from(age >= old_age && age < old_age + timing.elapsed);
            self.just_started += f64::from(age < COUNTS_LATE);
        }
    }

    pub fn busy(&self) -> f64 {
        self.young + self.old
    }

    pub fn all(&self) -> f64 {
        self.ready + self.booting
    }
}
