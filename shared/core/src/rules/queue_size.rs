//! The default rule: a worker for so many waiting jobs, and workers of their own for jobs that have waited too long.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Demand;
use super::backlog::Backlog;
use crate::load::workers_for;
use crate::meter::Meter;
use crate::progress::{Verdict, deletions_per_s};
use crate::situation::Situation;
use crate::spec::QueueSize;
use crate::time::since;
use crate::{AgeSource, Reason};

/// A fleet that has only just begun to run jobs has this long to show that they are short.
const FIRST_JOBS: Duration = Duration::from_secs(60);
/// An age that is only a bound comes from a metric, which may be this old.
const AGE_METRIC_DELAY: Duration = Duration::from_secs(240);
/// Reading the queues and the fleet takes no longer than this.
const READING_TIME: Duration = Duration::from_secs(12);
/// Where jobs come and go at random, the count swings by about the square root of the number that start. The smaller
/// of two opposite swings, squared, is about a third of that number.
const STARTS_PER_SQUARED_SWING: f64 = 3.0;
/// Two swings the same way may be long jobs piling up. From this size on they are taken for heavy traffic.
const LARGE_SWING: i64 = 5;

/// How long the waiting jobs have waited. It is kept only while some wait.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Waits {
    at: Timestamp,
    backlog: Backlog,
    meter: Meter,
    /// The last change in the number waiting.
    swing: i64,
    /// The last reading at which no job was running.
    idle_at: Option<Timestamp>,
}

pub(super) fn demand(
    rule: &QueueSize,
    situation: &Situation,
    verdict: &Verdict,
    waits: &mut Option<Waits>,
    reasons: &mut Vec<Reason>,
) -> Demand {
    let (waiting, running, per_worker) = (situation.load.waiting, situation.running(), rule.items_per_instance);
    let jobs = if rule.count_running { waiting.saturating_add(running) } else { waiting };
    let by_depth = workers_for(jobs, per_worker);
    reasons.push(match jobs {
        0 => Reason::NothingWaiting { running },
        _ if rule.count_running => Reason::BacklogAndRunning { jobs, per_worker, need: by_depth },
        _ => Reason::Backlog { waiting, per_worker, need: by_depth },
    });

    let Some(max_wait) = rule.max_wait.0.map(|span| span.0).filter(|_| waiting > 0) else {
        *waits = None;
        return Demand::exactly(by_depth);
    };
    let waits = waits.get_or_insert_with(|| Waits { at: situation.now, ..Waits::default() });
    waits.observe(situation, verdict);
    waits.correct(situation, max_wait);
    let overdue = waits.overdue(situation, max_wait);
    let Some(busy) = busy_slots(situation, verdict).filter(|_| overdue > 0) else { return Demand::exactly(by_depth) };
    let by_age = workers_for(busy.saturating_add(overdue), situation.load.slots).saturating_add(verdict.dead_workers);
    if by_age > by_depth {
        reasons.push(Reason::Overdue { jobs: overdue, max_wait, need: by_age });
    }
    Demand::exactly(by_depth.max(by_age))
}

/// The slots at work, if none is free. Beside a free slot, more workers would not start a job any sooner.
fn busy_slots(situation: &Situation, verdict: &Verdict) -> Option<u64> {
    let Situation { census, load, .. } = situation;
    let slots_of = |workers: u32| u64::from(workers.saturating_sub(verdict.dead_workers)) * u64::from(load.slots);
    if verdict.work_is_hidden {
        // Every worker has a job, unless nothing has been seen to start at all.
        let are_all_busy = census.booting == 0 && situation.in_service() > 0 && verdict.stalled.is_none();
        return are_all_busy.then(|| slots_of(situation.in_service()));
    }
    let slots = slots_of(situation.in_service().saturating_sub(census.draining));
    let running = situation.running();
    (running >= slots.max(1)).then(|| running.min(slots_of(census.live.max(situation.in_service()))))
}

impl Waits {
    /// Whether the counts will now show a job as overdue, which the queue's own figures should confirm.
    pub fn may_be_overdue(&self, rule: &QueueSize, now: Timestamp) -> bool {
        let oldest = self.backlog.cohorts().next().map(|(age, _)| age + since(self.at, now).as_secs_f64());
        // The decision comes a moment after the reading.
        let oldest = oldest.map(|age| age + READING_TIME.as_secs_f64());
        rule.max_wait.0.zip(oldest).is_some_and(|(max_wait, oldest)| oldest >= max_wait.0.as_secs_f64())
    }

    fn observe(&mut self, situation: &Situation, verdict: &Verdict) {
        let (now, waiting) = (situation.now, situation.load.waiting as f64);
        let elapsed = since(std::mem::replace(&mut self.at, now), now).as_secs_f64();
        let is_first = self.backlog.jobs() == 0.0;
        let rise = waiting - self.backlog.jobs();
        let started = match self.meter.read(situation.tally()) {
            Some(gain) => gain.started,
            None if is_first => 0.0,
            None => self.starts_from_counts(rise.round() as i64),
        };
        // Each job counts from the reading that first showed it, so no wait is overstated.
        self.backlog.join(elapsed, (rise + started).max(0.0), 0.0);
        self.backlog.leave(waiting, |_, _| {});
        if situation.has_exact_age() {
            self.backlog.age_oldest_to(situation.age.as_secs_f64());
        }
        let is_idle = situation.running() == 0 && !verdict.work_is_hidden;
        self.idle_at = if is_idle { Some(now) } else { self.idle_at.map(|at| at.min(now)) };
    }

    /// A queue of short jobs is never empty, and yet none waits long. Its count shows that by swinging up and down.
    fn starts_from_counts(&mut self, rise: i64) -> f64 {
        let has_turned = rise.signum() * self.swing.signum() < 0;
        let smaller = rise.saturating_abs().min(self.swing.saturating_abs());
        let smaller = if has_turned || smaller >= LARGE_SWING { smaller as f64 } else { 0.0 };
        if rise != 0 {
            self.swing = rise;
        }
        // One job in and one out is no sign of others.
        rise.saturating_neg().max(0) as f64 + STARTS_PER_SQUARED_SWING * smaller * (smaller - 1.0).max(0.0)
    }

    /// Starts the count of waits afresh if the queue's own figures say that no job can have waited for `max_wait`.
    fn correct(&mut self, situation: &Situation, max_wait: Duration) {
        let age = if situation.has_exact_age() { situation.age } else { situation.age + AGE_METRIC_DELAY };
        let is_too_young = situation.age_source != AgeSource::Waiting && age < max_wait;
        if (is_too_young && self.by_counts(max_wait) > 0.0) || by_rate(situation, max_wait) <= 0.0 {
            self.backlog.leave(0.0, |_, _| {});
            self.backlog.join(0.0, situation.load.waiting as f64, 0.0);
        }
    }

    fn by_counts(&self, max_wait: Duration) -> f64 {
        self.backlog.cohorts().filter(|&(age, _)| age >= max_wait.as_secs_f64()).map(|(_, jobs)| jobs).sum()
    }

    /// The jobs that every source agrees have waited for `max_wait`.
    fn overdue(&self, situation: &Situation, max_wait: Duration) -> u64 {
        let has_just_begun = self.idle_at.is_some_and(|at| since(at, situation.now) < FIRST_JOBS.min(max_wait / 4));
        if has_just_begun { 0 } else { self.by_counts(max_wait).min(by_rate(situation, max_wait)).round() as u64 }
    }
}

/// The waiting jobs beyond those that the queue says it gets through in `max_wait`. Agents' counts are fresher.
fn by_rate(situation: &Situation, max_wait: Duration) -> f64 {
    let rate = if situation.agents_count_jobs() { 0.0 } else { deletions_per_s(situation) };
    situation.load.waiting as f64 - rate * max_wait.as_secs_f64()
}
