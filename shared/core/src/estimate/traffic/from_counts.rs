//! Where no agent reports jobs, works out starts and the job time from a queue's counts and its late per-minute rates.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::job_times::{ENOUGH_JOBS, JobTimeLearner};
use super::occupancy::Occupancy;
use super::timing::Timing;
use crate::model::MinuteRates;
use crate::model::ewma::{Ewma, decay};
use crate::observe::Facts;

/// Rates that come later than this are not used.
const MINUTES_KEPT: usize = 8;
/// The bounds on the job time forget over this many seconds of work.
const MEMORY: f64 = 1800.0;
/// When this many jobs end in a tick, arrivals are taken to hide half of them.
const HIDING: f64 = 3.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FromCounts {
    busy: Ewma,
    /// The last change in waiting plus running jobs.
    change: Ewma,
    /// The busy time in each minute that has no rates yet, ending with `minute`.
    minutes: Vec<Ewma>,
    minute: i64,
    /// Over the same recent time: busy time, the falls in the count, its jitter, and the minutes that had rates.
    busy_time: Ewma,
    falls: Ewma,
    jitter: Ewma,
    rated: Ewma,
    worked: Ewma,
}

impl FromCounts {
    /// The jobs that started since the last tick, in which the number waiting rose by `rise`.
    pub fn starts(
        &mut self,
        facts: &Facts,
        timing: &Timing,
        slots: &Occupancy,
        rise: f64,
        job_times: &mut JobTimeLearner,
    ) -> f64 {
        let busy = slots.busy() + slots.finishing;
        let before = self.busy.get();
        self.busy = Ewma::new(busy);
        if timing.elapsed == 0.0 {
            return 0.0;
        }
        let busy_time = (before + busy) / 2.0 * timing.elapsed;
        let change = rise + busy - before;
        let fall = (-change).max(0.0);
        let expected = busy_time / self.bound(job_times.estimate(timing).young);

        // Where jobs come and go at random, the count's change varies by as much as the number that end.
        let jitter = ((change - self.change.get()).powi(2) / 4.0).min(4.0 * (expected + fall));
        self.change = Ewma::new(change);
        if busy_time + fall > 0.0 {
            let decay = decay(timing.elapsed, MEMORY);
            self.busy_time.update(decay, busy_time);
            self.falls.update(decay, fall);
            self.jitter.update(decay, jitter);
            self.worked.update(decay, timing.elapsed);
            self.rated.update(decay, 0.0);
        }
        self.match_rates(facts, timing, busy_time, job_times);

        // An arrival hides an ending in the same tick. That is rare while few end, and the rule once many do.
        let ended = fall.max(expected.powi(3) / (expected.powi(2) + HIDING.powi(2)));
        (ended + busy - before).max(0.0)
    }

    /// Teaches `job_times` from each minute whose deletions have come in, and the busy time of that same minute.
    fn match_rates(&mut self, facts: &Facts, timing: &Timing, busy_time: f64, job_times: &mut JobTimeLearner) {
        let minute_of = |at: Timestamp| at.as_second().div_euclid(60);
        let minute = minute_of(facts.now);
        let begun = usize::try_from(minute.saturating_sub(self.minute)).unwrap_or(usize::MAX).min(MINUTES_KEPT);
        self.minute = minute;
        self.minutes.resize((self.minutes.len() + begun).max(1), Ewma::default());
        self.minutes.drain(..self.minutes.len().saturating_sub(MINUTES_KEPT));
        if let Some(current) = self.minutes.last_mut() {
            current.add(busy_time);
        }

        let latest = facts.queues().filter_map(|queue| queue.rates.last());
        let Some(known_to) = latest.map(|rates| minute_of(rates.start)).min() else { return };
        for oldest in minute + 1 - self.minutes.len() as i64..minute.min(known_to + 1) {
            let busy_time = self.minutes.remove(0).get();
            let of_that_minute = |rates: &&MinuteRates| minute_of(rates.start) == oldest;
            let rates = facts.queues().filter_map(|queue| queue.rates.iter().rfind(of_that_minute));
            let deleted = rates.map(|rates| rates.deleted).reduce(|sum, deleted| sum + deleted);
            // Hidden work shows deletions with no busy time.
            if let Some(deleted) = deleted.filter(|_| busy_time > 0.0) {
                job_times.learn(busy_time, deleted, busy_time / 60.0, 60.0, timing);
                self.rated.add(1.0);
            }
        }
    }

    /// At least as many jobs ended as the count fell by. With no rates to go by, not many more did than it jittered by.
    pub fn bound(&self, job_time: f64) -> f64 {
        let busy_time = self.busy_time.get();
        let falls = self.falls.get();
        let longest = (busy_time + ENOUGH_JOBS * job_time) / (falls + ENOUGH_JOBS);
        let shortest =
            if self.rated.get() < 0.5 { busy_time / (2.0 * self.jitter.get().max(falls) + ENOUGH_JOBS) } else { 0.0 };
        job_time.min(longest).max(shortest)
    }

    pub fn has_seen_work(&self) -> bool {
        self.falls.get() >= ENOUGH_JOBS || self.worked.get() >= 60.0
    }
}
