//! The slots that the waiting jobs need in order to start by their deadlines.

use super::costs::Costs;
use crate::estimate::{Cohort, Traffic};

/// Job times vary more than at random, and their mean is only an estimate: the variance for each ending counted on.
const ENDING_VARIANCE: f64 = 3.0;
/// A slot is launched ahead of the last chance only if this part of its later jobs are already waiting for it.
const EARLY_FILL: f64 = 0.25;
/// A shortfall of this part of a job is let go.
const NEGLIGIBLE: f64 = 0.2;
/// The standard deviations of bad luck to cover at the last chance: for the target at most, and for the limit.
const MOST_MARGIN: f64 = 3.0;
const LIMIT_MARGIN: f64 = 1.0;
/// The margin for the target grows with the logarithm of what a slot saves over this many times its cost.
const BREAK_EVEN: f64 = 2.8;
const MARGIN_SLOPE: f64 = 1.5;
/// All the slots launched may cost this part of the price of all the jobs that they could save.
const PAYBACK: f64 = 0.8;
/// How hard to catch up with a queue that is already late.
const CATCH_UP: f64 = 2.5;

/// How far the fleet falls short of starting some jobs by a deadline.
struct Gap {
    jobs: f64,
    /// The standard deviation of `jobs`.
    spread: f64,
    /// The jobs that a slot would start by then, if it were launched now.
    per_slot: f64,
    /// A launch at the next tick would be too late.
    is_last_chance: bool,
    /// A slot for each job that has none booting for it.
    most: f64,
}

impl Gap {
    fn new(jobs: f64, due_in: f64, traffic: &Traffic) -> Self {
        let Traffic { timing, job_times, slots, .. } = traffic;
        let time = due_in.max(timing.boot);
        // Slots that stand free take their first jobs at once.
        let first_jobs = slots.all() - slots.busy();
        let on_ready_slots = job_times.endings(slots.ready - slots.old, slots.old, time);
        let on_booting_slots = job_times.endings(slots.booting, 0.0, time - slots.ready_in);
        let endings = on_ready_slots + on_booting_slots;
        let short = jobs - first_jobs - endings;
        let per_slot = 1.0 + job_times.endings(1.0, 0.0, time - timing.boot);
        let endings_counted_on = endings + short.max(0.0) * (1.0 - 1.0 / per_slot);
        Self {
            jobs: short,
            spread: (ENDING_VARIANCE * endings_counted_on.max(0.0)).sqrt(),
            per_slot,
            is_last_chance: due_in < timing.boot + timing.tick,
            most: (jobs - first_jobs - NEGLIGIBLE).ceil(),
        }
    }

    /// The slots that close the gap even with this many standard deviations of bad luck.
    fn slots(&self, margin: f64) -> f64 {
        ((self.jobs + margin * self.spread - NEGLIGIBLE) / self.per_slot).ceil().min(self.most)
    }

    /// The slots to launch now. Early ones serve more jobs each, but waiting may show that they are not needed.
    fn slots_now(&self, last_margin: f64) -> f64 {
        if self.is_last_chance {
            return self.slots(last_margin);
        }
        let sure_jobs = self.jobs - NEGLIGIBLE - EARLY_FILL * (self.per_slot - 1.0);
        (sure_jobs / self.per_slot).ceil().min(self.most)
    }
}

/// The slots to have in all, with the present ones. It is zero if nothing waits.
pub(super) fn slots_for_backlog(traffic: &Traffic, costs: &Costs, price: f64) -> f64 {
    let Traffic { backlog, slots, .. } = traffic;
    let Some(youngest) = backlog.cohorts().last() else { return 0.0 };
    // The launches that one job on target is worth.
    let worth = price / costs.launch;
    let launches = launches_for_deadlines(traffic, youngest, worth);
    let for_deadlines = if launches > 0.0 {
        slots.all() + launches
    } else {
        // Slots that stand free beside waiting jobs are not all needed.
        let with_a_job = (slots.busy() + backlog.jobs() - NEGLIGIBLE).ceil();
        slots.all().min(with_a_job.max(slots.booting + slots.busy()))
    };
    for_deadlines.max(slots_to_catch_up(traffic, worth))
}

/// Each cohort must start within the limit, and within the target where that is worth its cost.
fn launches_for_deadlines(traffic: &Traffic, youngest: Cohort, worth: f64) -> f64 {
    let Traffic { backlog, timing, .. } = traffic;
    // Slots that the limit will call for anyway cost nothing more now.
    let whole = Gap::new(backlog.jobs(), timing.limit - youngest.age_s, traffic);
    let unavoidable = (whole.jobs / whole.per_slot).floor();

    let mut launches = 0.0f64;
    let mut jobs_so_far = 0.0;
    let mut savable = 0.0;
    for Cohort { age_s, jobs } in backlog.cohorts() {
        jobs_so_far += jobs;
        launches = launches.max(Gap::new(jobs_so_far, timing.limit - age_s, traffic).slots_now(LIMIT_MARGIN));
        let due_in = timing.target - age_s;
        if due_in < timing.boot - timing.tick / 2.0 {
            continue;
        }
        savable += jobs;
        let gap = Gap::new(jobs_so_far, due_in, traffic);
        let needed = gap.slots_now(MOST_MARGIN);
        if needed > launches {
            let margin = MARGIN_SLOPE * (worth * gap.per_slot / BREAK_EVEN).ln();
            let worthwhile = gap.slots(margin).min((PAYBACK * savable * worth).ceil());
            launches = launches.max(needed.min(worthwhile.max(unavoidable)));
        }
    }
    launches
}

/// Where a boot is longer than the target no launch can save a waiting job, but those that join behind are late until
/// the excess is worked off. More slots shorten that in proportion and cost in proportion, so the best number is a
/// square root.
fn slots_to_catch_up(traffic: &Traffic, worth: f64) -> f64 {
    let Traffic { backlog, timing, slots, job_times, arrivals, .. } = traffic;
    if timing.boots_in_time() {
        return 0.0;
    }
    let waiting_after_boot = Gap::new(backlog.jobs() + arrivals.rate * timing.boot, timing.boot, traffic).jobs;
    let excess = waiting_after_boot - (slots.all() - slots.old) * timing.target / job_times.young;
    if excess <= 0.0 {
        return 0.0;
    }
    let load = arrivals.rate * job_times.young;
    let for_all_at_once = excess * job_times.young / (job_times.young + timing.target);
    let extra = (CATCH_UP * load * excess * worth).sqrt().min(for_all_at_once);
    ((load + slots.old).min(slots.all()) + extra).round()
}
