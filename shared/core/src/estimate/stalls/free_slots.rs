//! Slots that stand free although jobs wait.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::{COUNTS_SETTLE, Progress, Stalled};
use crate::model::clock::true_for;
use crate::model::ewma::{Ewma, decay};
use crate::model::time::apart;
use crate::model::{Jobs, Stall, Workers};
use crate::observe::Facts;

/// Fetching and deleting a job takes a slot up to this many seconds, in which no count shows it as running.
const HANDLING_S: f64 = 1.0;
/// A queue that would be empty within this many seconds is no backlog.
const SHORTEST_BACKLOG_S: f64 = 5.0;
/// The peak of slots in use forgets over this many seconds.
const PEAK_MEMORY_S: f64 = 60.0;
/// How often the ceiling may rise for workers that may be hiding their jobs.
const REVIEW_EVERY: Duration = Duration::from_secs(900);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FreeSlots {
    blocked: bool,
    /// Since when the readings have said the opposite of `blocked`.
    doubted_since: Option<Timestamp>,
    /// The capacity when it became blocked.
    capacity: Workers,
    #[serde(skip_serializing_if = "Option::is_none")]
    review: Option<Review>,
    peak_in_use: Ewma,
    any_ran: bool,
    any_started: bool,
}

/// While no job has been seen to run: when `capacity` was last looked at, and the jobs that were waiting then.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Review {
    at: Timestamp,
    waiting: Jobs,
}

impl FreeSlots {
    pub fn has_seen_no_work(&self) -> bool {
        self.blocked && !self.any_ran && !self.any_started
    }

    pub fn observe(
        &mut self,
        facts: &Facts,
        boot_time: Duration,
        starts_per_s: f64,
        elapsed_s: f64,
        dead: Workers,
    ) -> Progress {
        let Facts { census, load, .. } = facts;
        // Neither a queue that cannot count its running jobs nor a profile's cap says anything about the workers.
        if !facts.is_complete() || load.usable.is_some() || !facts.sees_running() {
            return Progress { work_is_hidden: !facts.sees_running(), ..Progress::default() };
        }
        let running = facts.running();
        self.any_ran |= running.any();
        self.any_started |= starts_per_s > 0.0;
        let slots_in_use = running.as_f64() + starts_per_s * HANDLING_S;
        self.peak_in_use = Ewma::new(slots_in_use.max(self.peak_in_use.get() * decay(elapsed_s, PEAK_MEMORY_S)));
        let in_use = facts.workers_for(Jobs(self.peak_in_use.get().round() as u64));
        let workers = facts.in_service() - census.draining - dead;

        let is_backlog = load.waiting.as_f64() >= starts_per_s * SHORTEST_BACKLOG_S;
        let is_full = workers <= in_use;
        let is_half_idle = !is_full && workers >= in_use + in_use && is_backlog;
        // Without reports a worker is in service before it takes jobs. To lift the hold, new workers must fill too.
        let is_reported = facts.job_signal.is_reported();
        let patience = if is_reported && !self.blocked { COUNTS_SETTLE } else { COUNTS_SETTLE + boot_time };
        let is_doubted = if self.blocked { is_full } else { is_half_idle };
        if true_for(&mut self.doubted_since, is_doubted, facts.now) >= Some(patience) {
            self.doubted_since = None;
            self.blocked = !self.blocked;
            self.capacity = facts.capacity().max(workers);
        }
        if !self.blocked {
            return Progress::default();
        }

        // Some workers delete a message before they run it. One more worker shows whether they are at work.
        let work_is_hidden = !is_reported && !self.any_ran;
        let ceiling = if work_is_hidden {
            self.review(facts);
            (!self.any_started).then_some(self.capacity + Workers::ONE)
        } else if is_full {
            Some((workers + workers).max(Workers::ONE) + dead)
        } else {
            Some(in_use + Workers::ONE + dead)
        };
        let stall = Stall::IdleBesideBacklog { waiting: load.waiting, running, workers };
        Progress { stalled: ceiling.map(|ceiling| Stalled { stall, ceiling }), work_is_hidden, ..Progress::default() }
    }

    /// Hidden work shows only once it outruns the arrivals. So a backlog that goes on growing raises the ceiling.
    fn review(&mut self, facts: &Facts) {
        let present = Review { at: facts.now, waiting: facts.load.waiting };
        let last = *self.review.get_or_insert(present);
        if apart(last.at, present.at) >= REVIEW_EVERY {
            self.review = Some(present);
            if present.waiting > last.waiting {
                self.capacity = self.capacity.max(facts.capacity());
            }
        }
    }
}
