//! The slots that the waiting jobs need in order to start by their deadlines.

use super::job_time::Pace;
use super::slots::Slots;
use super::terms::Terms;
use crate::rules::backlog::Backlog;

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
    fn new(jobs: f64, due_in: f64, terms: &Terms, pace: &Pace, slots: &Slots) -> Self {
        let time = due_in.max(terms.boot);
        // Slots that stand free take their first jobs at once.
        let first_jobs = slots.all() - slots.busy();
        let endings =
            pace.ends(slots.ready - slots.old, slots.old, time) + pace.ends(slots.booting, 0.0, time - slots.ready_in);
        let (short, per_slot) = (jobs - first_jobs - endings, 1.0 + pace.ends(1.0, 0.0, time - terms.boot));
        let counted_on = endings + short.max(0.0) * (1.0 - 1.0 / per_slot);
        Self {
            jobs: short,
            spread: (ENDING_VARIANCE * counted_on.max(0.0)).sqrt(),
            per_slot,
            is_last_chance: due_in < terms.boot + terms.tick,
            most: (jobs - first_jobs - NEGLIGIBLE).ceil(),
        }
    }

    /// The slots that close the gap even with this many standard deviations of bad luck.
    fn slots(&self, margin: f64) -> f64 {
        ((self.jobs + margin * self.spread - NEGLIGIBLE) / self.per_slot).ceil().min(self.most)
    }

    /// The slots to launch now. Early ones serve more jobs each, but waiting may show that they are not needed.
    fn slots_now(&self, last_margin: f64) -> f64 {
        match self.is_last_chance {
            true => self.slots(last_margin),
            false => {
                ((self.jobs - NEGLIGIBLE - EARLY_FILL * (self.per_slot - 1.0)) / self.per_slot).ceil().min(self.most)
            }
        }
    }
}

/// The slots to have in all, with the present ones. It is zero if nothing waits.
pub(super) fn slots_for(backlog: &Backlog, terms: &Terms, pace: &Pace, slots: &Slots, rate: f64, price: f64) -> f64 {
    let Some((youngest, _)) = backlog.cohorts().last() else { return 0.0 };
    let gap = |jobs, due_in| Gap::new(jobs, due_in, terms, pace, slots);
    let (waiting, worth) = (backlog.jobs(), price / terms.launch_cost());

    // Slots that the limit will call for anyway cost nothing more now.
    let all = gap(waiting, terms.limit - youngest);
    let unavoidable = (all.jobs / all.per_slot).floor();

    let (mut launch, mut ahead, mut savable) = (0.0f64, 0.0, 0.0);
    for (age, jobs) in backlog.cohorts() {
        ahead += jobs;
        launch = launch.max(gap(ahead, terms.limit - age).slots_now(LIMIT_MARGIN));
        if terms.target - age >= terms.boot - terms.tick / 2.0 {
            savable += jobs;
            let gap = gap(ahead, terms.target - age);
            let needed = gap.slots_now(MOST_MARGIN);
            if needed > launch {
                let margin = MARGIN_SLOPE * (worth * gap.per_slot / BREAK_EVEN).ln();
                let worthwhile = gap.slots(margin).min((PAYBACK * savable * worth).ceil());
                launch = launch.max(needed.min(worthwhile.max(unavoidable)));
            }
        }
    }

    // Slots that stand free beside waiting jobs are not all needed.
    let at_present = slots.all().min((slots.busy() + waiting - NEGLIGIBLE).ceil().max(slots.booting + slots.busy()));
    let for_deadlines = if launch > 0.0 { slots.all() + launch } else { at_present };
    if terms.boots_in_time() {
        return for_deadlines;
    }

    // No launch can save a waiting job, but those that join behind are late until the excess is worked off. More slots
    // shorten that in proportion and cost in proportion, so the best number is a square root.
    let at_boot = gap(waiting + rate * terms.boot, terms.boot).jobs;
    let excess = at_boot - (slots.all() - slots.old) * terms.target / pace.young;
    if excess <= 0.0 {
        return for_deadlines;
    }
    let load = rate * pace.young;
    let extra = (CATCH_UP * load * excess * worth).sqrt().min(excess * pace.young / (pace.young + terms.target));
    for_deadlines.max(((load + slots.old).min(slots.all()) + extra).round())
}
