//! Estimates how many of the waiting jobs have waited for `max_wait`.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::backlog::{Backlog, Cohort};
use super::meter::Meter;
use crate::model::time::since;
use crate::model::{AgeSource, Jobs, OldestAge};
use crate::observe::Facts;

/// A fleet that has only just begun to run jobs has this long to show that they are short.
const FIRST_JOBS: Duration = Duration::from_secs(60);
/// Reading the queues and the fleet takes no longer than this.
const READING_TIME: Duration = Duration::from_secs(12);
/// Where jobs come and go at random, the count swings by about the square root of the number that start. The smaller
/// of two opposite swings, squared, is about a third of that number.
const STARTS_PER_SQUARED_SWING: f64 = 3.0;
/// Two swings the same way may be long jobs piling up. From this size on they are taken for heavy traffic.
const LARGE_SWING: i64 = 5;

/// It is kept only while jobs wait.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Overdue {
    at: Timestamp,
    backlog: Backlog,
    meter: Meter,
    /// The last change in the number waiting.
    swing: i64,
    /// The last reading at which no job was running.
    idle_at: Option<Timestamp>,
}

/// The jobs that every source agrees have waited for `max_wait`.
pub(super) fn observe(facts: &Facts, work_is_hidden: bool, memory: &mut Option<Overdue>) -> Jobs {
    let Some(max_wait) = facts.rule.max_wait.filter(|_| facts.load.waiting.any()) else {
        *memory = None;
        return Jobs::ZERO;
    };
    let overdue = memory.get_or_insert_with(|| Overdue { at: facts.now, ..Overdue::default() });
    overdue.follow_counts(facts);
    let is_idle = facts.running().is_zero() && !work_is_hidden;
    overdue.idle_at = if is_idle { Some(facts.now) } else { overdue.idle_at.map(|at| at.min(facts.now)) };

    // Agents' counts are fresher than the queue's rate.
    let rate = if facts.job_signal.is_reported() { 0.0 } else { facts.observation.deletions_per_s(facts.now) };
    let by_rate = facts.load.waiting.as_f64() - rate * max_wait.as_secs_f64();
    let by_counts = overdue.backlog.jobs_aged(|age_s| age_s >= max_wait.as_secs_f64());
    if by_rate <= 0.0 || (by_counts > 0.0 && all_are_younger(facts, max_wait)) {
        // The queue's own figures overrule the counts, which start afresh.
        overdue.backlog = Backlog::default();
        overdue.backlog.join(Cohort { age_s: 0.0, jobs: facts.load.waiting.as_f64() });
        return Jobs::ZERO;
    }
    let has_just_begun = overdue.idle_at.is_some_and(|at| since(at, facts.now) < FIRST_JOBS.min(max_wait / 4));
    if has_just_begun { Jobs::ZERO } else { Jobs(by_counts.min(by_rate).round() as u64) }
}

/// Whether the age is a queue's own word on its oldest waiting job, and not just a bound.
fn has_exact_age(facts: &Facts) -> bool {
    facts.queues().any(|queue| queue.age == Some(OldestAge::Exact(facts.age.oldest)))
}

fn all_are_younger(facts: &Facts, max_wait: Duration) -> bool {
    let delay = if has_exact_age(facts) { Duration::ZERO } else { OldestAge::DELAY };
    facts.age.source != AgeSource::Waiting && facts.age.oldest + delay < max_wait
}

impl Overdue {
    /// Whether the counts will now show a job as overdue, which the queue's own figures should confirm.
    pub fn may_show(&self, max_wait: Duration, now: Timestamp) -> bool {
        // The decision comes a moment after the reading.
        let ahead_s = (since(self.at, now) + READING_TIME).as_secs_f64();
        self.backlog.cohorts().next().is_some_and(|oldest| oldest.age_s + ahead_s >= max_wait.as_secs_f64())
    }

    fn follow_counts(&mut self, facts: &Facts) {
        let waiting = facts.load.waiting.as_f64();
        let before = self.backlog.jobs();
        let rise = waiting - before;
        let started = match self.meter.read(facts.job_signal, facts.running()) {
            Some(delta) => delta.started,
            None if before == 0.0 => 0.0,
            None => self.starts_from_swings(rise.round() as i64),
        };
        self.backlog.age_by(since(self.at, facts.now).as_secs_f64());
        self.at = facts.now;
        // Each job counts from the reading that first showed it, so no wait is overstated.
        self.backlog.join(Cohort { age_s: 0.0, jobs: rise + started });
        self.backlog.shrink_to(waiting, |_| {});
        if has_exact_age(facts) {
            self.backlog.age_oldest_to(facts.age.oldest.as_secs_f64());
        }
    }

    /// A queue of short jobs is never empty, and yet none waits long. Its count shows that by swinging up and down.
    pub fn starts_from_swings(&mut self, rise: i64) -> f64 {
        let has_turned = rise.signum() * self.swing.signum() < 0;
        let smaller = rise.saturating_abs().min(self.swing.saturating_abs());
        let smaller = if has_turned || smaller >= LARGE_SWING { smaller as f64 } else { 0.0 };
        if rise != 0 {
            self.swing = rise;
        }
        let fall = rise.saturating_neg().max(0) as f64;
        // One job in and one out is no sign of others.
        fall + STARTS_PER_SQUARED_SWING * smaller * (smaller - 1.0).max(0.0)
    }
}
