//! What the fleet's slots are doing now.

use super::terms::Terms;
use crate::liveness::NEAR;
use crate::situation::Situation;
use crate::time::{apart, since};

/// A queue's counts may not yet show a job that started within this many seconds.
const COUNTS_LATE: f64 = 75.0;

#[derive(Debug, Default)]
pub(super) struct Slots {
    /// On workers that take jobs, busy or not.
    pub ready: f64,
    pub booting: f64,
    /// The mean time until those are ready.
    pub ready_in: f64,
    /// Running jobs, by age. Without agents all count as young.
    pub young: f64,
    pub old: f64,
    /// Of the old ones, those that were young at the last tick.
    pub just_aged: f64,
    /// Running jobs that the queue may still count as waiting.
    pub just_started: f64,
}

impl Slots {
    pub fn count(situation: &Situation, terms: &Terms, work_is_hidden: bool) -> Self {
        let &Situation { fleet, ref census, load, now, agents, liveness, .. } = situation;
        let (mut slots, old_age) = (Self::default(), terms.old_age());
        let (mut ready, mut booting, mut boot_left) = (f64::from(situation.in_service()), 0.0, 0.0);
        for worker in fleet.workers.iter().filter(|worker| worker.is_live()) {
            if let Some(report) = liveness.own_report(worker).filter(|_| agents) {
                // Its jobs' starts are by its own clock, which may be far from ours.
                let its_now = if apart(report.at, now) <= NEAR { now } else { report.at };
                for &start in &report.job_starts {
                    let age = since(start, its_now).as_secs_f64();
                    slots.old += f64::from(age >= old_age);
                    slots.just_aged += f64::from(age >= old_age && age < old_age + terms.elapsed);
                    slots.just_started += f64::from(age < COUNTS_LATE);
                }
            } else if let Some(left) = worker.launched.map(|at| terms.boot - since(at, now).as_secs_f64())
                && left > 0.0
            {
                (booting, boot_left) = (booting + 1.0, boot_left + left);
            }
        }
        // Without agents a worker is in service before it takes jobs, so its age decides.
        let running = situation.running() as f64;
        let per_worker = f64::from(load.slots);
        let early = (booting - f64::from(census.booting)).min(ready - (running / per_worker).ceil()).max(0.0);
        let unlaunched = match fleet.launch_failure {
            Some(_) => 0.0,
            None => (f64::from(situation.capacity()) - ready - f64::from(census.booting)).max(0.0),
        };
        ready -= early;
        let booting = f64::from(census.booting) + early + unlaunched;

        (slots.ready, slots.booting) = (ready * per_worker, booting * per_worker);
        slots.ready_in = ((boot_left + unlaunched * terms.boot) / booting.max(1.0)).min(terms.boot);
        // Messages in flight beyond the slots are waiting for a retry, or on workers that are leaving.
        let busy = if work_is_hidden { slots.ready } else { running.min(slots.ready) };
        slots.old = slots.old.min(busy);
        slots.young = busy - slots.old;
        slots
    }

    pub fn busy(&self) -> f64 {
        self.young + self.old
    }

    pub fn all(&self) -> f64 {
        self.ready + self.booting
    }
}
